"""A pseudo-terminal between a sandbox and the user's own terminal, which the sandbox never holds.

So it cannot type there (TIOCSTI), and nor can it make the terminal type for it.
"""

import asyncio
import codecs
import os
import re
import select
import signal
import sys
import termios
import time
import tty
from contextlib import suppress
from typing import Self

from treadle.interfaces.cli.output import show_exactly

_CHUNK = 64 * 1024
_QUIET_SECONDS, _LONGEST_DRAIN_SECONDS = 0.2, 2
_LONGEST_SEQUENCE = 4_096
# What draws: CSI, other than the window operations and settings reports, whose answers hold text;
# the choice of a character set; and the short forms that move the cursor or set the keypad.
_DRAWS = r"\x1b(?:\[[0-?]*(?:[@-su-z`]| q|!p)|[()][0AB]|[78=>DEMc])"
_OTHER = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[]P_^Xk][^\x07\x1b]*(?:\x07|\x1b\\)|[\x05\x1b\x80-\x9f]"
_SEQUENCE = re.compile(f"({_DRAWS})|{_OTHER}")
_UNFINISHED = re.compile(r"\x1b(?:\[[ -?]*|[()]|[]P_^Xk][^\x07\x1b]*\x1b?)?\Z")
# Mouse, focus and paste reports and other key codes off; the cursor and plain text on.
_RESET = (
    b"\x1b[?9;1000;1002;1003;1004;1006;2004;2031;2048l\x1b[?1l\x1b>\x1b[<99u\x1b[>4m"
    b"\x1b[?25h\x1b[0m\x1b(B\x0f"
)


class Screen:
    """Lets through text and drawing. Titles, the clipboard and what tmux passes on stay shut."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._held = ""

    def allowed(self, data: bytes) -> bytes:
        text, self._held = self._held + self._decode(data), ""
        if unfinished := _UNFINISHED.search(text, max(len(text) - _LONGEST_SEQUENCE, 0)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        return _SEQUENCE.sub(r"\1", text).encode()


class Terminal:
    def __enter__(self) -> Self:
        self._loop, self._screen = asyncio.get_running_loop(), Screen()
        self._keys = sys.stdin.fileno()
        self._modes = termios.tcgetattr(self._keys)
        self._master, self.slave = os.openpty()
        os.set_blocking(self._master, False)
        termios.tcsetattr(self.slave, termios.TCSANOW, self._modes)
        self._resize()
        self._loop.add_signal_handler(signal.SIGWINCH, self._resize)
        self._typing: asyncio.Task[None] | None = None
        return self

    def connect(self) -> None:
        tty.setraw(self._keys, termios.TCSANOW)
        self._loop.add_reader(self._master, self._draw)
        self._typing = asyncio.create_task(self._type())

    def __exit__(self, *_: object) -> None:
        """Only once all in the sandbox has ended."""
        self._loop.remove_signal_handler(signal.SIGWINCH)
        self._loop.remove_reader(self._master)
        try:
            if self._typing:
                self._typing.cancel()
                while self._draw():
                    pass
                show_exactly(_RESET)
                self._drop_answers()
        finally:
            with suppress(termios.error):  # it has hung up
                termios.tcsetattr(self._keys, termios.TCSAFLUSH, self._modes)
            os.close(self._master)
            os.close(self.slave)

    def _resize(self) -> None:
        termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._keys))

    def _draw(self) -> bool:
        with suppress(BlockingIOError):
            if data := os.read(self._master, _CHUNK):
                show_exactly(self._screen.allowed(data))
                return True
        return False

    async def _type(self) -> None:
        # Not the loop's reader: that would make the user's terminal non-blocking.
        typed = b""
        while True:
            if not typed:
                if not await asyncio.to_thread(self._has_keys, _QUIET_SECONDS):
                    continue
                if not (typed := os.read(self._keys, _CHUNK)):
                    return
            try:
                typed = typed[os.write(self._master, typed) :]
            except BlockingIOError:
                await asyncio.sleep(0.01)

    def _has_keys(self, seconds: float) -> bool:
        return bool(select.select([self._keys], [], [], seconds)[0])

    def _drop_answers(self) -> None:
        """To a last question, such as where the cursor is. The user's shell would read them."""
        deadline = time.monotonic() + _LONGEST_DRAIN_SECONDS
        while time.monotonic() < deadline and self._has_keys(_QUIET_SECONDS):
            if not os.read(self._keys, _CHUNK):
                return
