"""What remote work needs of a cloud."""

from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from treadle.contracts.environment import Label, Machines
from treadle.contracts.errors import TreadleError
from treadle.contracts.store import ANY, Stored


class MachineGone(TreadleError):
    code = "machine_gone"


class Hosts(Machines, Protocol):
    """A passing failure is Unavailable, and a machine that is no more is MachineGone."""

    name: str
    storage: str

    async def create(self, label: Label, reach: Collection[str]) -> str:
        """A machine that can connect to these hosts alone. WorkFailed if none ever could be."""

    async def shared(self, name: str, reach: Collection[str]) -> str:
        """Find or make a machine that no lease records. It must hold nothing but a cache."""

    async def retire_shared(self) -> int:
        """Delete those that have gone idle."""

    async def exec(self, id: str, script: str) -> int:
        """Run a short script, at most once. Returns its exit status."""

    async def write(self, id: str, path: str, content: bytes) -> None: ...

    async def read(self, id: str, path: str) -> bytes: ...


class Shelf(Protocol):
    """Content by name, with "/" between folders. A failure is StorageFailed."""

    async def get(self, name: str) -> Stored[bytes] | None: ...

    async def put(self, name: str, content: bytes, if_match: str | None = ANY) -> str:
        """As for a Put. Returns the new etag, or raises StaleWrite."""

    async def delete(self, name: str) -> None: ...

    async def names(self, prefix: str, *, deep: bool = True) -> list[str]:
        """What follows the prefix. Unless `deep`, only up to the next "/"."""

    async def clear(
        self, prefix: str, unless: Callable[[], Awaitable[object]] | None = None
    ) -> int:
        """Returns the bytes freed. `unless` is asked once what would go has been listed."""
