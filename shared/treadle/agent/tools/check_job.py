from typing import Annotated

from msgspec import Meta

from treadle.agent.tool import Answer, Tool
from treadle.agent.turn import Turn


class CheckJob(Tool, frozen=True):
    description = "Get a background job's new output. It can first wait for its end, or stop it."
    for_reviewers = True
    parallel = True

    job: int
    wait_seconds: Annotated[float, Meta(ge=0)] = 0
    stop: bool = False

    async def run(self, turn: Turn, call_id: str) -> Answer:
        from treadle.agent.jobs import check

        return await check(turn, self.job, self.wait_seconds, stop=self.stop)
