"""`environment: {type: tmux}`: a window for each agent, in which `treadle attach` follows it."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from treadle.contracts.journal import Event
from treadle.interfaces.cli.connection import named_project
from treadle.interfaces.cli.output import tell

DEFAULT_SESSION = "treadle"

_ANSWER_SECONDS = 10
# A tmux server has the variables of whoever started it, and those may name another home or server.
_PASSED = re.compile(
    r"(?i)TREADLE_(HOME|URL|TOKEN|PROJECT|ALLOW_HTTP)"
    r"|HOME|XDG_\w+|PYTHONPATH|SSL_CERT_\w+|\w+_PROXY"
)
_START = 'unset TREADLE_HOME TREADLE_URL TREADLE_PROJECT XDG_DATA_HOME; . "$0"; rm -f "$0"; '
_KEEP = 'tmux set-option -w -t "$TMUX_PANE" remain-on-exit on; '


class Panes:
    """They are only a view, so a run goes on without them."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._environ = {**os.environ, "TREADLE_PROJECT": named_project() or ""}
        self._announced: set[str] = set()
        self._is_broken = False

    async def open(self, started: Event) -> None:
        """For a turn that has started, unless its agent has one."""
        if self._is_broken:
            return
        agent = started.data["session"] if started.data["review"] else started.task
        pane = started.data["pane"]
        try:
            session = await asyncio.to_thread(self._open, str(agent), pane["session"], pane["keep"])
        except (OSError, subprocess.SubprocessError) as error:
            self._is_broken = True
            cause = _cause(error)
            tell(f"No pane can be opened. {cause}. To follow an agent: treadle attach {agent}")
            return
        if session not in self._announced:
            self._announced.add(session)
            tell(f"To watch the agents: tmux attach -t {shlex.quote(session)}")

    def _open(self, agent: str, asked: str | None, keep: bool) -> str:
        # tmux runs a `#(command)` in a name, and takes `:` and `.` as parts of an address.
        session = re.sub(r"[^\w -]", "_", asked[:100]) if asked else self._own_session()
        window = f"{agent} {self._run[:6]}"
        try:
            panes = self._tmux("list-panes", "-s", "-t", f"={session}:", "-F", "#{pane_dead}#W")
            where = ["new-window", "-t", f"={session}:"]
        except subprocess.CalledProcessError:
            panes, where = "", ["new-session", "-s", session]
        if f"0{window}" not in panes.splitlines():
            # With -P, a folder called treadle in the repository is not imported.
            attach = [sys.executable, "-P", "-m", "treadle", "attach", agent, "--run", self._run]
            variables = _saved(self._environ)
            script = _START + _KEEP * keep + 'exec "$@"'
            try:
                self._tmux(*where, "-d", "-n", window, "/bin/sh", "-c", script, variables, *attach)
            except (OSError, subprocess.SubprocessError):
                os.unlink(variables)
                raise
        return session

    def _own_session(self) -> str:
        pane = self._environ.get("TMUX_PANE")
        return self._tmux("display-message", "-p", "-t", pane, "#S") if pane else DEFAULT_SESSION

    def _tmux(self, *arguments: str) -> str:
        return subprocess.run(
            ["tmux", "-u", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=True,
        ).stdout.rstrip("\n")


def _saved(environ: Mapping[str, str]) -> str:
    """A private file, which the pane deletes: every user can read a command line."""
    passed = [f"{name}={value}" for name, value in environ.items() if _PASSED.fullmatch(name)]
    with tempfile.NamedTemporaryFile(prefix="treadle-pane-", delete=False) as file:
        file.write(os.fsencode(f"export {shlex.join(passed)}\n"))
    return file.name


def _cause(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return f"tmux said: {error.stderr.strip()}"
    return "Install tmux" if isinstance(error, FileNotFoundError) else "tmux did not answer"
