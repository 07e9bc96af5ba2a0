"""How Treadle speaks to a harness's program. There is one driver for each protocol."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from treadle.agent.harnesses.overseer import Overseer
from treadle.contracts.workspaces import Process


class Driver(Protocol):
    """Each method raises Fault for whatever is the harness's fault."""

    async def open(self, conversation: str | None) -> tuple[str, bool]:
        """Restore it, or else begin a new one. Returns its id, and whether it was restored."""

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
