"""Runs a script to its end, or keeps a program running, on a Stage."""

import asyncio
import os
import shlex
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager

from treadle.contracts.errors import BadInput, WorkFailed
from treadle.contracts.workspaces import CommandResult, Place, Process, Program
from treadle.platforms.local.sandbox import entry, limits
from treadle.platforms.local.sandbox.output import Output
from treadle.platforms.local.sandbox.process import Ends
from treadle.platforms.local.sandbox.stage import Stage
from treadle.platforms.local.sandbox.streams import Running, collected, reading, writing

_PROBE_SECONDS = 60
_PATH_FIX = (
    "Install each on PATH. An active virtualenv does not count: let `setup` install what it holds."
)
_CONTAINER_FIX = (
    "\nThe runtime must run containers on this machine's own kernel, and the image needs /bin/sh. "
    "Or use `sandbox: native`, which needs no container."
)


class Commands:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._in_container = stage.mechanism == "oci"

    async def run(
        self,
        place: Place,
        script: str,
        seconds: float,
        allow_hosts: Sequence[str] = (),
        package_indexes: bool = False,
    ) -> CommandResult:
        if "\0" in script:
            return CommandResult(2, "The command holds a NUL character, which no shell can run.")
        began = time.monotonic()
        async with AsyncExitStack() as stack:
            with _starting():
                scene = await self._stage.scene(stack, place, allow_hosts, is_setup=package_indexes)
                output = stack.enter_context(closing(Output(scene.folders.given)))
                ends = Ends(relayed=output.add, stack=stack.enter_context(ExitStack()))
                file = ends.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.write(script.encode(errors="replace"))
                file.seek(0)
                ends.stdin = file.fileno()
                ends.stdout, _ = stack.enter_context(collected(output.add, ends.stack))
                child = await self._stage.spawn(
                    stack, scene, entry.of_script(scene.survey.bash), ends
                )
            in_time, _ = await asyncio.wait([child.exited], timeout=seconds)
            if in_time:
                await child.begun()
        exit_code = child.exited.result() if in_time else None
        notes = limits.notes(exit_code, self._stage.settings, in_container=self._in_container)
        text = scene.network.annotated(output.text(), *notes, failed=exit_code != 0)
        return CommandResult(exit_code, text, time.monotonic() - began)

    @asynccontextmanager
    async def start(
        self, place: Place, program: Program, allow_hosts: Sequence[str]
    ) -> AsyncIterator[Process]:
        async with AsyncExitStack() as stack:
            with _starting():
                hosts = (*allow_hosts, *program.allow_hosts)
                scene = await self._stage.scene(stack, place, hosts, program=program)
                errors, collector = stack.enter_context(closing(Output(scene.folders.given))), None
                ends = Ends(relayed=errors.add, stack=stack.enter_context(ExitStack()))
                ends.stdin, pipe = os.pipe()
                ends.stack.callback(os.close, ends.stdin)
                stdin = await stack.enter_async_context(writing(pipe))
                pipe, ends.stdout = os.pipe()
                ends.stack.callback(os.close, ends.stdout)
                stdout = await stack.enter_async_context(reading(pipe))
                if program.terminal is not None:
                    ends.stdin = ends.stdout = program.terminal
                elif not (program.merged or self._in_container):
                    ends.stderr, collector = stack.enter_context(collected(errors.add, ends.stack))
                ports = scene.network.named_ports
                first = entry.of_program(program, ports, ends.stderr)
                child = await self._stage.spawn(stack, scene, first, ends)
                # A container with a terminal has no stderr of its own to say that it is ready on.
                is_heard = not (first.terminal and self._in_container)
                if is_heard:
                    await child.begun()

            def complaints() -> str:
                child.catch_up()
                if not is_heard:
                    return child.said()
                if collector:
                    collector.catch_up()
                return scene.network.annotated(errors.text(), failed=True)

            yield Running(stdin, stdout, ports, child.exited, complaints)

    async def require(self, programs: Sequence[str]) -> None:
        """BadInput unless a command would find each of these."""
        names = list(dict.fromkeys(programs))
        script = "".join(
            f"command -v -- {shlex.quote(name)} >/dev/null 2>&1 || echo {number}\n"
            if name.isprintable()
            else f"echo {number}\n"
            for number, name in enumerate(names)
        )
        if self._in_container:
            await self._stage.runtime(afresh=True)
        with tempfile.TemporaryDirectory() as scratch:
            place = Place(f"{scratch}/root", f"{scratch}/private", f"{scratch}/cache")
            os.mkdir(place.root)
            try:
                result = await self.run(
                    place, f": >made; {{ :\n{script}}} | command -p head -n 20", _PROBE_SECONDS
                )
            except WorkFailed as error:
                raise BadInput(f"{error}{_CONTAINER_FIX * self._in_container}") from error
            if result.exit_code == 0 and os.stat(f"{place.root}/made").st_uid != os.geteuid():
                raise BadInput(f"Files made in the sandbox are not yours.{_CONTAINER_FIX}")
        if result.exit_code != 0:
            raise BadInput(f"The sandbox could not look for programs: {result.output}")
        if missing := [repr(names[int(number)][:80]) for number in result.output.split()]:
            fix = "Add each to the image." if self._in_container else _PATH_FIX
            raise BadInput(f"Commands in the sandbox cannot find {', '.join(missing)}. {fix}")


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, BadInput) as error:
        raise WorkFailed(f"The sandbox could not start: {error}") from error
