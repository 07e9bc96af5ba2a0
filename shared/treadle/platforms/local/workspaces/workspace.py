"""A place, with the sandbox and the redaction that its commands get."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from treadle.contracts.errors import WorkFailed
from treadle.contracts.records import changed
from treadle.contracts.workspaces import (
    CheckResult,
    CommandResult,
    Place,
    Process,
    Program,
    Sandbox,
    SandboxKind,
    WorkspaceSpec,
)
from treadle.platforms.local.workspaces.redaction import Redactor

Sandboxes = Callable[[SandboxKind], Sandbox]

_NO_SPACE = re.compile("no space left on device|ENOSPC|disk is full", re.IGNORECASE)
_FULL, _NEARLY_FULL = 2**20, 2**30  # free bytes


class LocalWorkspace:
    __slots__ = ("_redactor", "_sandboxes", "_spec", "place")

    def __init__(
        self, place: Place, spec: WorkspaceSpec, sandboxes: Sandboxes, redactor: Redactor
    ) -> None:
        self.place = place
        self._spec = spec
        self._sandboxes = sandboxes
        self._redactor = redactor

    def redact(self, text: str) -> str:
        return self._redactor(text)

    async def run(self, script: str, seconds: float, *, indexes: bool = False) -> CommandResult:
        result = await self._sandboxes(self._spec.sandbox).run(
            self.place,
            script,
            seconds=seconds,
            allow_hosts=self._spec.site.allow_hosts,
            package_indexes=indexes,
        )
        if result.exit_code != 0 and self._ran_out_of_disk(result.output):
            # It is not the work's fault, so this stops the run and spends no attempt.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.place.root)
        return changed(result, output=self.redact(result.output))

    def start(self, program: Program) -> AbstractAsyncContextManager[Process]:
        sandbox = self._sandboxes(self._spec.sandbox)
        return sandbox.start(self.place, program, allow_hosts=self._spec.site.allow_hosts)

    def _ran_out_of_disk(self, output: str) -> bool:
        """Words alone prove nothing, but a program that ran out often deletes what it wrote."""
        least = _NEARLY_FULL if _NO_SPACE.search(output) else _FULL
        folders = filter(os.path.isdir, (self.place.root, self.place.cache))
        disks = map(shutil.disk_usage, folders)
        return any(it.total and it.free < least for it in disks)  # some mounts report no size

    async def set_up(self, command: str) -> CheckResult:
        seconds = self._spec.site.command_seconds
        return CheckResult(command, await self.run(command, seconds, indexes=True))

    async def check(self, commands: Sequence[str]) -> list[CheckResult]:
        results = []
        for command in commands:
            results.append(
                CheckResult(command, await self.run(command, self._spec.site.command_seconds))
            )
            if not results[-1].passed:
                break
        return results


def setup_failure(setup: CheckResult) -> WorkFailed:
    return WorkFailed(f"setup `{setup.command}` {setup.result.ending}:\n{setup.result.output}")
