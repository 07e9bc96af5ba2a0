"""A conversation's workspace on the shelf: the layers that its sessions added, oldest first.

Several sessions may work at once, each in its own sandbox. For each file, the last to save it wins.
"""

import asyncio
import io
import posixpath
from collections.abc import Callable
from typing import Any

import msgspec

from treadle.contracts.callbacks import CHUNK_BYTES, Layer
from treadle.contracts.errors import NotFound, TooLarge, WorkFailed
from treadle.contracts.records import Record, changed
from treadle.contracts.store import until_committed
from treadle.contracts.workspaces import WorkspaceSpec
from treadle.platforms.remote import names
from treadle.platforms.remote.guards import read
from treadle.platforms.remote.ports import Shelf

MOST_UNMERGED = 5_000
MOST_FETCHES = 16  # of one layer's chunks, for its list of files and one file


class Pile(Record, frozen=True):
    layers: tuple[Layer, ...] = ()
    # Merged last time. A sandbox may still be fetching them, so they go at the next merge.
    retired: tuple[Layer, ...] = ()


class ConversationFiles:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    async def layers(self, conversation: str) -> tuple[Layer, ...]:
        return (await read(self._shelf, names.pile(conversation), Pile) or Pile()).layers

    async def add(self, conversation: str, layer: Layer) -> None:
        def rule(pile: Pile) -> Pile:
            if layer in (*pile.layers, *pile.retired):  # its answer was lost
                return pile
            if len(pile.layers) >= MOST_UNMERGED:
                raise TooLarge("The workspace has too many changes to save another.")
            return changed(pile, layers=(*pile.layers, layer))

        await self._change(conversation, rule)

    async def merge(self, conversation: str, whole: Layer, through: Layer) -> None:
        """`whole` takes the place of the layers up to `through`, unless another already has."""

        def rule(pile: Pile) -> Pile:
            if through not in pile.layers:
                return pile
            end = pile.layers.index(through) + 1
            return Pile((whole, *pile.layers[end:]), pile.layers[:end])

        before, after = await self._change(conversation, rule)
        unused = _chunks(whole, *before.retired) - _chunks(*after.layers, *after.retired)
        for name in sorted(unused):
            await self._shelf.delete(name)

    async def read_file(self, spec: WorkspaceSpec, path: str) -> bytes:
        """With no sandbox. It follows no link. Raises NotFound or TooLarge."""
        from treadle.platforms.remote import layers  # kept out of start-up

        root = f"{spec.site.path}/{spec.task}"
        inside = posixpath.relpath(posixpath.join(root, path), root)
        if inside.partition("/")[0] == "..":
            raise NotFound(f"{path} is outside the workspace. Use a path inside it.")
        loop = asyncio.get_running_loop()

        def fetch(name: str) -> bytes:
            if not (it := asyncio.run_coroutine_threadsafe(self._shelf.get(name), loop).result()):
                raise NotFound("The saved files have been deleted.")
            return it.value

        for layer in reversed(await self.layers(spec.run)):
            file = io.BufferedReader(_Fetched(layer.chunks, fetch))
            if (content := await asyncio.to_thread(layers.read, file, inside)) is not None:
                return content
        raise NotFound(f"{path}: No such file or directory.")

    async def _change(self, conversation: str, rule: Callable[[Pile], Pile]) -> tuple[Pile, Pile]:
        async def attempt() -> tuple[Pile, Pile]:
            stored = await self._shelf.get(name := names.pile(conversation))
            before = msgspec.json.decode(stored.value, type=Pile) if stored else Pile()
            if (after := rule(before)) != before:
                etag = stored.etag if stored else None
                await self._shelf.put(name, msgspec.json.encode(after), etag)
            return before, after

        return await until_committed(attempt)


def _chunks(*layers: Layer) -> set[str]:
    return {name for layer in layers for name in layer.chunks}


class _Fetched(io.RawIOBase):
    """Chunks as one file, each fetched when it is first read."""

    def __init__(self, chunks: tuple[str, ...], fetch: Callable[[str], bytes]) -> None:
        self._chunks, self._fetch = chunks, fetch
        self._have: dict[int, bytes] = {}
        self._at = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            last = len(self._chunks) - 1
            offset += last * CHUNK_BYTES + len(self._chunk(last))
        self._at = max(offset + (self._at if whence == io.SEEK_CUR else 0), 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        index, start = divmod(self._at, CHUNK_BYTES)
        part = self._chunk(index)[start : start + len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)

    def _chunk(self, index: int) -> bytes:
        if index not in self._have and 0 <= index < len(self._chunks):
            if len(self._have) >= MOST_FETCHES:
                raise WorkFailed("The workspace has too many files to look for one from here.")
            self._have[index] = self._fetch(self._chunks[index])
        return self._have.get(index, b"")
