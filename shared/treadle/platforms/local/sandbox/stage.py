"""Puts one process together: its folders, view, variables and network, under one mechanism."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from treadle.contracts.errors import WorkFailed
from treadle.contracts.workspaces import Container, Place, Program, SandboxSettings
from treadle.platforms.local.sandbox import bubblewrap, environment, limits, seatbelt, system
from treadle.platforms.local.sandbox.entry import TAKE_TERMINAL, Entry
from treadle.platforms.local.sandbox.folders import Folders, seed
from treadle.platforms.local.sandbox.network import Network
from treadle.platforms.local.sandbox.package_tools import discover
from treadle.platforms.local.sandbox.probe import NAMESPACED, Mechanism, find_program, not_installed
from treadle.platforms.local.sandbox.process import Child, Ends, Launch, spawned
from treadle.platforms.local.sandbox.survey import Survey
from treadle.platforms.local.sandbox.view import View, within

if TYPE_CHECKING:
    from treadle.platforms.local.sandbox.oci.runtime import Runtime

_NO_EXTRAS = Program(())


class Scene(NamedTuple):
    place: Place
    program: Program
    survey: Survey
    folders: Folders
    network: Network
    variables: dict[str, str]


class Stage:
    def __init__(
        self,
        mechanism: Mechanism,
        container: Container | None,
        environ: Mapping[str, str],
        settings: SandboxSettings,
        home: Path,
    ) -> None:
        self.mechanism = mechanism
        self.settings = settings
        self._container = container
        self._runtime: Runtime | None = None
        self._environ = environ
        self._home = str(home)
        self._bwrap = find_program("bwrap", environ)
        in_image = container is not None
        self._survey = cache(
            lambda hidden: Survey(environ, settings, [self._home, *hidden], in_image=in_image)
        )
        self._all_indexes = cache(lambda: discover(environ))

    async def runtime(self, *, afresh: bool = False) -> "Runtime":
        from treadle.platforms.local.sandbox.oci.runtime import choose

        assert self._container
        if afresh or not self._runtime:
            terms = self._container, self.settings, self._environ
            self._runtime = await asyncio.to_thread(choose, *terms)
        return self._runtime

    async def scene(
        self,
        stack: AsyncExitStack,
        place: Place,
        allow_hosts: Sequence[str],
        *,
        is_setup: bool = False,
        program: Program = _NO_EXTRAS,
    ) -> Scene:
        survey = self._survey(place.hidden)
        indexes = await asyncio.to_thread(self._all_indexes) if is_setup else survey.indexes
        network = Network(self.mechanism, self._environ, allow_hosts, indexes, is_setup=is_setup)
        stack.push_async_callback(network.proxy.aclose)
        folders = self._furnish(place, survey, afresh=is_setup)
        variables = survey.variables | environment.of_place(folders)
        if self.mechanism in NAMESPACED:
            variables["TMPDIR"] = "/tmp"  # the same folder, by a name short enough for sockets
        variables |= survey.passed | await network.trust(folders) | network.open(program.sockets)
        return Scene(place, program, survey, folders, network, variables)

    async def spawn(self, stack: AsyncExitStack, scene: Scene, first: Entry, ends: Ends) -> Child:
        scene.variables.update(first.variables)
        process = spawned(
            await self._confine(stack, scene, first),
            ends,
            folder=scene.folders.root,
            variables=scene.variables,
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

    async def _confine(self, stack: AsyncExitStack, scene: Scene, first: Entry) -> Launch:
        folders, ports = scene.folders, scene.network.ports
        if self._container:
            from treadle.platforms.local.sandbox.oci.launch import confine

            container = confine(
                await self.runtime(),
                self._view(scene),
                folders,
                first,
                ports=ports,
                variables=scene.variables,
                serve=scene.network.proxy.serve,
                settings=self.settings,
                environ=self._environ,
            )
            return await stack.enter_async_context(container)
        argv = first.argv(scene.survey.bash, own_processes=self.mechanism in NAMESPACED)
        if self.mechanism == "none":
            return Launch(argv)
        view = self._view(scene)
        if self.mechanism == "sandbox-exec":
            return seatbelt.confine(view, argv)
        if (bwrap := self._bwrap) is None:
            raise WorkFailed(not_installed(self._environ))
        preamble = limits.in_namespaces(self.settings, bwrap) + TAKE_TERMINAL * first.terminal
        return stack.enter_context(bubblewrap.confine(bwrap, view, folders, ports, argv, preamble))

    def _view(self, scene: Scene) -> View:
        place, program, folders = scene.place, scene.program, scene.folders
        view = View(scene.survey.view)
        view.set("hide", [self._home, *place.hidden])
        # One inside a writable folder is visible already, and may be a link that a command made.
        writable = [path for path in program.writable if not within(path, *folders.writable)]
        writable += folders.writable
        readable = (*place.readable, *program.readable)
        view.set("read", [path for path in readable if not within(path, *writable)])
        view.set("read", [folders.given])
        view.set("write", writable)
        if self.mechanism in NAMESPACED:
            sockets = map(os.path.realpath, system.bound_sockets())
            view.set("hide", [path for path in sockets if view.access(path) == "read"])
        return view
