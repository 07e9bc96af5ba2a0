"""How Treadle speaks to a harness's program. There is one driver for each protocol."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from treadle.agent.harnesses.overseer import Overseer
from treadle.contracts.workspaces import Process


class Driver(Protocol):
    """Each method raises Fault for whatever is the harness's fault."""

    async def open(self, conversation: str | None) -> str:
        """Returns the id of `conversation`, or of a new one if it cannot be restored."""

    async def prompt(self, text: str) -> None:
        """Until the harness ends its turn."""

    async def interrupt(self) -> None: ...

    async def close(self) -> None:
        """After this, all of the conversation is in the harness's files."""


class DriverModule(Protocol):
    def arguments(self, overseer: Overseer) -> tuple[str, ...]:
        """For the end of the command."""

    def connect(
        self, process: Process, overseer: Overseer, url: str
    ) -> AbstractAsyncContextManager[Driver]:
        """`url` is where the harness reaches Treadle."""
