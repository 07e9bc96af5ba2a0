"""Commands that run in the background, until their turn ends or is suspended."""

import asyncio
import time
from contextlib import suppress

from treadle.agent.files import ToolError
from treadle.agent.job_ports import reaching_jobs
from treadle.agent.tool import Answer
from treadle.agent.turn import Turn
from treadle.contracts.turns import Job
from treadle.contracts.workspaces import Process, Program, Workspace

MOST_RUNNING = 4
MOST_STARTED = 50  # since the turn started or went on
MOST_COMMAND_BYTES = 20_000  # quoted, it must fit one argument
MOST_UNREAD_BYTES = 16_000
MOST_PRINTED_BYTES = 256 * 2**20
FIRST_WAIT_SECONDS = 0.5  # so that a mistyped command fails in the call that starts it
QUIET_SECONDS = 0.25


class Background:
    """One command. Its own task holds its sandbox, and keeps the end of what it prints."""

    def __init__(self, workspace: Workspace, command: str, seconds: float | None) -> None:
        self.ending = "was stopped"
        self.failed = False
        self._unread = bytearray()
        self._printed = self._dropped = 0
        self._heard = 0.0
        self._complaints = ""
        self.task = asyncio.create_task(self._run(workspace, command, seconds))
        # A failure to start is raised by `check`, and is of no interest if that is never called.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())

    def stop(self) -> "asyncio.Task[None]":
        """Wait for the task that it returns."""
        if not self.task.cancelling():  # a second cancel would cut its clean-up short
            self.task.cancel()
        return self.task

    def news(self) -> str:
        """In whole lines where it can be, as half of a secret would not be redacted."""
        data, note = self._unread, ""
        busy = not self.task.done() and time.monotonic() - self._heard < QUIET_SECONDS
        end = data.rfind(b"\n") + 1 if busy else len(data)
        start = data.find(b"\n", 0, end - 1) + 1 if self._dropped and end else 0
        if self._dropped and end:
            note = f"[{self._dropped + start:,} bytes left out. Print to a file to keep it all.]\n"
            self._dropped = 0
        text = note + data[start:end].decode(errors="replace") + self._complaints
        self._complaints = ""
        del data[:end]
        return text

    async def _run(self, workspace: Workspace, command: str, seconds: float | None) -> None:
        async with workspace.start(Program(command, merged=True)) as process:
            process.stdin.close()
            reading = asyncio.create_task(self._read(process))
            try:
                async with asyncio.timeout(seconds):
                    status = await process.wait()
                self.ending, self.failed = f"ended with exit code {status}", status != 0
                with suppress(TimeoutError):  # with no sandbox, a daemon may hold the pipe open
                    await asyncio.wait_for(reading, QUIET_SECONDS)
            except TimeoutError:
                self.ending, self.failed = f"timed out after {seconds:g} seconds", True
            finally:
                reading.cancel()
                self._complaints = process.complaints() if self.failed else ""

    async def _read(self, process: Process) -> None:
        while chunk := await process.stdout.read(2**20):
            self._heard = time.monotonic()
            self._printed += len(chunk)
            self._dropped += max(len(self._unread) + len(chunk) - MOST_UNREAD_BYTES, 0)
            self._unread += chunk[-MOST_UNREAD_BYTES:]
            del self._unread[:-MOST_UNREAD_BYTES]
            if self._printed > MOST_PRINTED_BYTES:
                self.ending = f"was stopped, as it printed over {MOST_PRINTED_BYTES >> 20} MiB"
                self.failed = True
                self.stop()
                return


async def start(turn: Turn, command: str, seconds: float | None) -> Answer:
    if len(command.encode()) > MOST_COMMAND_BYTES:
        raise ToolError(f"A job's command is at most {MOST_COMMAND_BYTES:,} bytes. Use a file.")
    running = [str(number) for number, job in turn.jobs.items() if not job.task.done()]
    if len(running) >= MOST_RUNNING:
        raise ToolError(f"Jobs {', '.join(running)} are running, and no more can. Stop one first.")
    if len(turn.jobs) >= MOST_STARTED:
        raise ToolError(f"A turn can start {MOST_STARTED} jobs. Run this in the foreground.")
    number = max(turn.history.last_job, *turn.jobs, 0) + 1
    turn.jobs[number] = Background(turn.workspace, reaching_jobs(command, number), seconds)
    return await check(turn, number, FIRST_WAIT_SECONDS, stop=False)


async def check(turn: Turn, number: int, seconds: float, *, stop: bool) -> Answer:
    if not (job := turn.jobs.get(number)):
        if not 0 < number <= turn.history.last_job:
            raise ToolError(f"There is no job {number}. Start one with exec and background.")
        text = f"Job {number} is not running: your turn has ended or been suspended since it began."
        return Answer(text, is_error=not stop, job=Job(number, running=False))
    await asyncio.wait([job.task], timeout=min(seconds, turn.agent.command_seconds))
    if stop:
        await asyncio.wait([job.stop()])
    running = not job.task.done()
    if not (running or job.task.cancelled()):
        job.task.result()  # a sandbox that cannot start is no tool error
    status = f"Job {number} {'is running' if running else job.ending}."
    text = f"{status}\n{job.news() or '(no new output)'}".rstrip()
    return Answer(text, is_error=job.failed and not running, job=Job(number, running))
