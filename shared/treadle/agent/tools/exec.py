from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from treadle.agent.files import ToolError
from treadle.agent.tool import Answer, Tool
from treadle.agent.turn import Turn

MOST_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument


class Exec(Tool, frozen=True):
    description = (
        "Run a shell command in the workspace, with no input. Each starts afresh, and whatever it "
        "starts ends with it. Consecutive exec calls in one reply run at the same time: chain "
        "commands that depend on each other with && in one call. With background, it runs on as "
        "a job while you work, such as a server."
    )
    for_reviewers = True
    parallel = True
    has_effects = True

    command: str
    timeout_seconds: Annotated[float, Meta(gt=0)] | UnsetType = UNSET
    background: bool = False

    async def run(self, turn: Turn, call_id: str) -> Answer:
        if not self.command.strip() or "\0" in self.command:
            raise ToolError("command is empty, or holds a NUL.")
        if len(self.command.encode()) > MOST_COMMAND_BYTES:
            raise ToolError(f"command is over {MOST_COMMAND_BYTES:,} bytes. Put it in a file.")
        if self.background:
            from treadle.agent.jobs import start

            lifetime = None if self.timeout_seconds is UNSET else self.timeout_seconds
            return await start(turn, self.command, lifetime)
        limit = turn.agent.command_seconds
        seconds = limit if self.timeout_seconds is UNSET else min(self.timeout_seconds, limit)
        script = self.command
        if any(not job.task.done() for job in turn.jobs.values()):
            from treadle.agent.job_ports import reaching_jobs

            script = reaching_jobs(script)
        result = await turn.workspace.run(script, seconds)
        status = f"Exit code {result.exit_code}."
        if result.exit_code is None:
            status = f"Timed out after {seconds:g} seconds (at most {limit:g}), and was stopped."
        return Answer(f"{status}\n{result.output}".rstrip(), is_error=result.exit_code != 0)
