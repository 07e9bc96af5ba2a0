"""The shell that starts first in a sandbox. It says that all is ready, and becomes the work."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from treadle.contracts.workspaces import Program

# A session's leader gets the first terminal that it opens, and with it job control and Ctrl-C.
TAKE_TERMINAL = "exec 0<>/dev/fd/0; "
_READY = 'printf "\\0" >&2 || exit; '
# Where no PID namespace does it, this ends the process group when the control socket closes.
_WATCHDOG = '( (trap "" TERM INT HUP; read -r _ <&2; kill -s KILL 0) >/dev/null & ); '
_PORT = re.compile(r"\{port:([^{}]+)\}")


class Entry(NamedTuple):
    """Each piece of shell is on one line, so that messages give a script's own line numbers."""

    before: str
    work: str
    arguments: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    terminal: bool = False

    def text(self, *, watchdog: bool = False) -> str:
        return self.before + _WATCHDOG * watchdog + _READY + self.work

    def argv(self, bash: str | None, *, own_processes: bool) -> list[str]:
        # With a socket for a standard stream, bash may take itself for a remote login.
        shell = [bash, "--norc"] if bash else ["/bin/sh"]
        text = TAKE_TERMINAL * (self.terminal and not own_processes)
        text += self.text(watchdog=not own_processes)
        return [*shell, "-c", text, "bash" if bash else "sh", *self.arguments]


def of_script(bash: str | None) -> Entry:
    """The script comes on stdin, so that no limit on arguments applies."""
    read = 'IFS= read -rd "" treadle_script; ' if bash else "treadle_script=$(command -p cat); "
    return Entry(read, 'exec </dev/null 2>&1; eval "$treadle_script"')


def of_program(program: Program, ports: Mapping[str, int], stderr: int | None) -> Entry:
    """With no `stderr` to move to, an unmerged one stays where the first process has it."""

    def filled(text: str) -> str:
        return _PORT.sub(lambda found: str(ports.get(found[1], found[0])), text)

    # Under other names until they are inside: LD_PRELOAD must not act on the sandbox's program.
    variables = {
        f"treadle_{number}": f"{name}={filled(value)}"
        for number, (name, value) in enumerate(program.variables.items())
    }
    terminal = program.terminal is not None
    work = f"exec 2>/dev/fd/{stderr}; " if stderr else "exec 2>&1; " * (program.merged or terminal)
    work += "".join(f'export "${name}"; unset {name}; ' for name in variables)
    if isinstance(program.command, str):
        return Entry("", work + 'eval "shift; $1"', (program.command,), variables, terminal)
    return Entry("", work + 'exec "$@"', tuple(map(filled, program.command)), variables, terminal)
