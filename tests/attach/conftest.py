import threading

import pexpect
import pytest

from tests.support.cli import COMMAND
from tests.support.model_server import call, say


@pytest.fixture
def at_terminal(treadle):
    opened = []

    def spawn(*arguments, command=COMMAND, **environ):
        opened.append(
            pexpect.spawn(
                command[0],
                [*command[1:], *map(str, arguments)],
                cwd=treadle.repo,
                env=treadle.environ | {"TERM": "xterm", "LANG": "C.UTF-8"} | environ,
                encoding="utf-8",
                timeout=90,
            )
        )
        return opened[-1]

    yield spawn
    for terminal in opened:
        terminal.close(force=True)


class HeldAgent:
    """It writes a file, and its second reply waits until it is let go."""

    def __init__(self):
        self.waiting, self.go = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.replies == 0:
            return say("Starting\x1b]0;title\x07.") + call("write_file", path="a.txt", content="A")
        if request.replies == 1:
            self.waiting.set()
            assert self.go.wait(120)
            return call("exec", command="echo second-step")
        return say("All done.")


@pytest.fixture
def agent(treadle):
    treadle.model.respond = held = HeldAgent()
    yield held
    held.go.set()
