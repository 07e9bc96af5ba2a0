"""Starts one process under any sandbox, and leaves none of it running.

The first process gets a control socket as stderr. On it come the sandbox's own complaints, any
listening sockets that it hands over, and a NUL byte just before the work starts. It closes if
Treadle dies.
"""

import asyncio
import os
import signal
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from treadle.contracts.errors import WorkFailed

_CHUNK = 64 * 1024
_MOST_LISTENERS = 250


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    pass_fds: Sequence[int] = ()
    stop: Callable[[int], None] = kill_group  # given the first process, while it still runs


@dataclass
class Ends:
    """The process's side of its streams. `stack` closes Treadle's copies once it has them."""

    stdin: int = subprocess.DEVNULL
    stdout: int = subprocess.DEVNULL
    stderr: int | None = None  # None: it goes to stdout
    stack: ExitStack = field(default_factory=ExitStack)


class Child:
    def __init__(self, exited: "asyncio.Future[int]", control: "_Control") -> None:
        self.exited = exited
        self._control = control

    async def begun(self) -> None:
        """Wait for the sandbox to be set up. WorkFailed if it never will be."""
        control = self._control
        either: list[asyncio.Future[int]] = [self.exited, control.started]
        if not control.started.done():
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            control.catch_up()
        if not control.started.done():
            complaint = control.said.decode(errors="replace").strip()
            raise WorkFailed(f"The sandbox could not start: {complaint or 'it gave no reason'}")


@asynccontextmanager
async def spawned(
    launch: Launch,
    ends: Ends,
    *,
    folder: str,
    variables: Mapping[str, str],
    serve: Callable[[socket.socket], None],
) -> AsyncIterator[Child]:
    ours, stderr = socket.socketpair()
    with ours:
        with stderr, ends.stack:
            # Not asyncio's: uvloop forks the whole engine, and a cancel can lose the child.
            process = subprocess.Popen(
                launch.argv,
                stdin=ends.stdin,
                stdout=ends.stdout,
                stderr=stderr.fileno(),
                cwd=folder,
                env=variables,
                pass_fds=[*launch.pass_fds, *filter(None, [ends.stderr])],
                start_new_session=True,
            )
        exited, control = _exit_of(process), _Control(ours, serve)
        try:
            yield Child(exited, control)
        finally:
            control.close()
            if not exited.done():
                launch.stop(process.pid)
                await asyncio.shield(exited)


def _exit_of(process: "subprocess.Popen[bytes]") -> "asyncio.Future[int]":
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[int] = loop.create_future()

    def wait() -> None:
        status = process.wait()
        kill_group(process.pid)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(exited.set_result, status if status >= 0 else 128 - status)

    # A thread of its own, as long commands would use up the loop's pool.
    threading.Thread(target=wait, daemon=True).start()
    return exited


class _Control:
    def __init__(self, channel: socket.socket, serve: Callable[[socket.socket], None]) -> None:
        channel.setblocking(False)
        self._channel = channel
        self._serve = serve
        self._loop = asyncio.get_running_loop()
        self.said = b""
        self.started: asyncio.Future[int] = self._loop.create_future()
        self._loop.add_reader(channel.fileno(), self._read)

    def catch_up(self) -> None:
        while self._read():
            pass

    def close(self) -> None:
        self.catch_up()
        self._loop.remove_reader(self._channel.fileno())
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)  # work that has not started never will

    def _read(self) -> bool:
        """Whether there may be more. Nothing that comes after the work starts is believed."""
        if self.started.done():
            return False
        try:
            data, listeners, _, _ = socket.recv_fds(self._channel, _CHUNK, _MOST_LISTENERS)
        except BlockingIOError:
            return False
        for listener in listeners:
            os.set_inheritable(listener, False)
            self._serve(socket.socket(fileno=listener))
        self.said += data
        if b"\0" in data:
            self.started.set_result(0)
        if self.started.done() or not data:
            self._loop.remove_reader(self._channel.fileno())
        return bool(data)
