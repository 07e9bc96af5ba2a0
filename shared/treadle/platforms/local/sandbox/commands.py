"""Puts one command together: its folders, view, variables and network, under one mechanism."""

import asyncio
import os
import shlex
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from functools import cache
from pathlib import Path
from typing import NamedTuple

from treadle.contracts.errors import BadInput, WorkFailed
from treadle.contracts.records import changed
from treadle.contracts.settings import SandboxSettings
from treadle.contracts.workspaces import CommandResult, Place, Process, Program
from treadle.platforms.local.sandbox import bubblewrap, entry, environment, seatbelt
from treadle.platforms.local.sandbox.entry import Entry
from treadle.platforms.local.sandbox.folders import Folders, seed
from treadle.platforms.local.sandbox.network import Network
from treadle.platforms.local.sandbox.output import Output
from treadle.platforms.local.sandbox.package_tools import discover
from treadle.platforms.local.sandbox.probe import Mechanism, find_program, not_installed
from treadle.platforms.local.sandbox.process import Child, Ends, Launch, spawned
from treadle.platforms.local.sandbox.streams import Running, collected, reading, writing
from treadle.platforms.local.sandbox.survey import Survey
from treadle.platforms.local.sandbox.view import View, within

_PROBE_SECONDS = 60
_NO_EXTRAS = Program(())


class _Scene(NamedTuple):
    place: Place
    survey: Survey
    folders: Folders
    network: Network
    variables: dict[str, str]
    writable: Sequence[str]  # beyond the Place's own


class Commands:
    def __init__(
        self,
        mechanism: Mechanism,
        environ: Mapping[str, str],
        settings: SandboxSettings,
        home: Path,
    ) -> None:
        self._mechanism = mechanism
        self._environ = environ
        self._home = str(home)
        self._bwrap = find_program("bwrap", environ)
        self._survey = cache(lambda hidden: Survey(environ, settings, [self._home, *hidden]))
        self._all_indexes = cache(lambda: discover(environ))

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
                scene = await self._scene(stack, place, allow_hosts, is_setup=package_indexes)
                output = stack.enter_context(closing(Output(scene.folders.given)))
                ends = Ends(stack=stack.enter_context(ExitStack()))
                file = ends.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                file.write(script.encode(errors="replace"))
                file.seek(0)
                ends.stdin = file.fileno()
                ends.stdout, _ = stack.enter_context(collected(output.add, ends.stack))
                child = await self._spawn(stack, scene, entry.of_script(scene.survey.bash), ends)
            in_time, _ = await asyncio.wait([child.exited], timeout=seconds)
            if in_time:
                await child.begun()
        exit_code = child.exited.result() if in_time else None
        text = scene.network.annotated(output.text(), failed=exit_code != 0)
        return CommandResult(exit_code, text, time.monotonic() - began)

    @asynccontextmanager
    async def start(
        self, place: Place, program: Program, allow_hosts: Sequence[str]
    ) -> AsyncIterator[Process]:
        async with AsyncExitStack() as stack:
            with _starting():
                place = changed(place, readable=place.readable + program.readable)
                scene = await self._scene(stack, place, allow_hosts, program=program)
                errors, collector = stack.enter_context(closing(Output(scene.folders.given))), None
                ends = Ends(stack=stack.enter_context(ExitStack()))
                ends.stdin, pipe = os.pipe()
                ends.stack.callback(os.close, ends.stdin)
                stdin = await stack.enter_async_context(writing(pipe))
                pipe, ends.stdout = os.pipe()
                ends.stack.callback(os.close, ends.stdout)
                stdout = await stack.enter_async_context(reading(pipe))
                if not program.merged:
                    ends.stderr, collector = stack.enter_context(collected(errors.add, ends.stack))
                ports = scene.network.named_ports
                first = entry.of_program(program, ports, ends.stderr)
                child = await self._spawn(stack, scene, first, ends)
                await child.begun()

            def complaints() -> str:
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
        with tempfile.TemporaryDirectory() as scratch:
            place = Place(f"{scratch}/root", f"{scratch}/private", f"{scratch}/cache")
            os.mkdir(place.root)
            try:
                result = await self.run(
                    place, f"{{ :\n{script}}} | command -p head -n 20", _PROBE_SECONDS
                )
            except WorkFailed as error:
                raise BadInput(str(error)) from error
        if result.exit_code != 0:
            raise BadInput(f"The sandbox could not look for programs: {result.output}")
        if missing := [repr(names[int(number)][:80]) for number in result.output.split()]:
            raise BadInput(
                f"Commands in the sandbox cannot find {', '.join(missing)}. Install each on PATH. "
                "An active virtualenv does not count: let `setup` install what it holds."
            )

    async def _scene(
        self,
        stack: AsyncExitStack,
        place: Place,
        allow_hosts: Sequence[str],
        *,
        is_setup: bool = False,
        program: Program = _NO_EXTRAS,
    ) -> _Scene:
        survey = self._survey(place.hidden)
        indexes = await asyncio.to_thread(self._all_indexes) if is_setup else survey.indexes
        network = Network(self._mechanism, self._environ, allow_hosts, indexes, is_setup=is_setup)
        stack.push_async_callback(network.proxy.aclose)
        folders = self._furnish(place, survey, afresh=is_setup)
        variables = survey.variables | environment.of_place(folders)
        if self._mechanism == "bubblewrap":
            variables["TMPDIR"] = "/tmp"  # the same folder, by a name short enough for sockets
        variables |= survey.passed | await network.trust(folders) | network.open(program.sockets)
        return _Scene(place, survey, folders, network, variables, program.writable)

    async def _spawn(self, stack: AsyncExitStack, scene: _Scene, first: Entry, ends: Ends) -> Child:
        process = spawned(
            stack.enter_context(self._confine(scene, first)),
            ends,
            folder=scene.folders.root,
            variables={**scene.variables, **first.variables},
            serve=scene.network.proxy.serve,
        )
        return await stack.enter_async_context(process)

    def _furnish(self, place: Place, survey: Survey, *, afresh: bool) -> Folders:
        folders = Folders(place)
        folders.make()
        home_files = environment.home_files(folders, self._environ) | survey.indexes.home_files
        for top, files in ((folders.home, home_files), (folders.cache, survey.indexes.cache_files)):
            for path, text in files.items():
                seed(top, path, text, replace=afresh)
        return folders

    def _confine(self, scene: _Scene, first: Entry) -> AbstractContextManager[Launch]:
        place, survey, folders = scene.place, scene.survey, scene.folders
        argv = first.argv(survey.bash, watchdog=self._mechanism != "bubblewrap")
        if self._mechanism == "none":
            return nullcontext(Launch(argv))
        view = View(survey.view)
        view.set("hide", [self._home, *place.hidden])
        # One inside a writable folder is visible already, and may be a link that a command made.
        writable = [path for path in scene.writable if not within(path, *folders.writable)]
        writable += folders.writable
        view.set("read", [path for path in place.readable if not within(path, *writable)])
        view.set("read", [folders.given])
        view.set("write", writable)
        if self._mechanism == "sandbox-exec":
            return nullcontext(seatbelt.confine(view, argv))
        if self._bwrap is None:
            raise WorkFailed(not_installed(self._environ))
        return bubblewrap.confine(self._bwrap, view, folders, scene.network.ports, argv)


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, BadInput) as error:
        raise WorkFailed(f"The sandbox could not start: {error}") from error
