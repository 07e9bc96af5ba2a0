"""The local sandboxes. See docs/sandbox.md.

Every run probes at start-up and many run no command, so all else is imported on first use.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.contracts.workspaces import (
    CommandResult,
    Container,
    Place,
    Process,
    Program,
    Sandbox,
    SandboxKind,
    SandboxSettings,
)
from treadle.platforms.local.sandbox.probe import Mechanism, try_out

if TYPE_CHECKING:
    from treadle.platforms.local.sandbox.commands import Commands


def open_sandbox(
    kind: SandboxKind, *, environ: Mapping[str, str], settings: SandboxSettings, home: Path
) -> Sandbox:
    """`home` is Treadle's own. Commands see only their Place's folders in it."""
    if isinstance(kind, Container):
        return LocalSandbox("oci", kind, environ, settings, home)
    native: Mechanism = "sandbox-exec" if sys.platform == "darwin" else "bubblewrap"
    return LocalSandbox("none" if kind == "none" else native, None, environ, settings, home)


class LocalSandbox:
    def __init__(
        self,
        mechanism: Mechanism,
        container: Container | None,
        environ: Mapping[str, str],
        settings: SandboxSettings,
        home: Path,
    ) -> None:
        self.name: str = mechanism
        self._mechanism: Mechanism = mechanism
        self._container = container
        self._environ = environ
        self._settings = settings
        self._home = home

    @cached_property
    def _commands(self) -> "Commands":
        from treadle.platforms.local.sandbox.commands import Commands
        from treadle.platforms.local.sandbox.stage import Stage

        terms = self._container, self._environ, self._settings, self._home
        return Commands(Stage(self._mechanism, *terms))

    async def probe(self, programs: Sequence[str] = ()) -> None:
        if not self._container:
            await try_out(self._mechanism, self._environ)
        if programs or self._container:
            await self._commands.require(programs)

    async def run(
        self,
        place: Place,
        script: str,
        *,
        seconds: float,
        allow_hosts: Sequence[str] = (),
        package_indexes: bool = False,
    ) -> CommandResult:
        return await self._commands.run(place, script, seconds, allow_hosts, package_indexes)

    def start(
        self, place: Place, program: Program, *, allow_hosts: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Process]:
        return self._commands.start(place, program, allow_hosts)
