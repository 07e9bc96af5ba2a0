"""How Treadle talks to what it starts: a script's output is collected, and a program has pipes."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from treadle.contracts.workspaces import MOST_LINE_BYTES

_CHUNK = 64 * 1024
_PIPE_CHUNKS = 16  # a pipe holds at most 1 MiB


class Collector:
    """Reads a pipe as it fills."""

    def __init__(self, pipe: int, add: Callable[[bytes], None]) -> None:
        self._pipe: int | None = pipe
        self._add = add
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    def catch_up(self) -> None:
        """Not to the pipe's end: outside a sandbox, a daemon may hold it open for ever."""
        for _chunk in range(_PIPE_CHUNKS):
            if not self._read():
                break

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None

    def _read(self) -> bool:
        with suppress(BlockingIOError):
            if self._pipe is not None and (data := os.read(self._pipe, _CHUNK)):
                self._add(data)
                return True
            self.close()
        return False


@contextmanager
def collected(add: Callable[[bytes], None], theirs: ExitStack) -> Iterator[tuple[int, Collector]]:
    """A pipe to write to, which `theirs` closes."""
    pipe, end = os.pipe()
    theirs.callback(os.close, end)
    collector = Collector(pipe, add)
    try:
        yield end, collector
    finally:
        collector.catch_up()
        collector.close()


@asynccontextmanager
async def reading(pipe: int) -> AsyncIterator[asyncio.StreamReader]:
    reader = asyncio.StreamReader(MOST_LINE_BYTES)
    with open(pipe, "rb", 0) as file:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), file
        )
        try:
            yield reader
        finally:
            transport.close()


@asynccontextmanager
async def writing(pipe: int) -> AsyncIterator[asyncio.StreamWriter]:
    loop = asyncio.get_running_loop()
    with open(pipe, "wb", 0) as file:
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), file
        )
        try:
            yield asyncio.StreamWriter(transport, protocol, None, loop)
        finally:
            if not transport.is_closing() or transport.get_write_buffer_size():
                transport.abort()


@dataclass(frozen=True)
class Running:
    """Implements Process."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    ports: Mapping[str, int]
    exited: "asyncio.Future[int]"
    complaints: Callable[[], str]

    async def wait(self) -> int:
        return await asyncio.shield(self.exited)
