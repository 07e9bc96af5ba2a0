"""Knowledge and the library. A run whose project has neither pays two reads, and loads no more."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from treadle.contracts.api import LOCAL_PROJECT, Binding
from treadle.contracts.errors import BadInput, WorkFailed
from treadle.contracts.library import MemoryProposed, Provisions, Recalled, Shelf, library_partition
from treadle.contracts.records import Record, changed
from treadle.contracts.store import Route
from treadle.contracts.text import counted
from treadle.contracts.workspaces import Site

if TYPE_CHECKING:
    from treadle.bootstrap.engine import Ports
    from treadle.owners.knowledge.service import Knowledge
    from treadle.owners.projects.service import Projects

KNOWLEDGE, PROJECTS = "knowledge", "projects"


class Provisioning:
    """Implements Provisioner."""

    def __init__(self, ports: "Ports") -> None:
        self._ports = ports
        self._local = ports.machines is None  # else agents and git run in remote sandboxes
        self.routes = [
            Route(KNOWLEDGE, MemoryProposed, lambda it: self.knowledge.take_proposal(it))
        ]

    @cached_property
    def knowledge(self) -> "Knowledge":
        from treadle.owners.knowledge.service import Knowledge

        return Knowledge(self._ports.store(KNOWLEDGE), self._first_commit, self._ports.clock)

    async def pin(self, project: str, site: Site) -> tuple[Provisions, Sequence[str]]:
        store, provisions, notes = self._ports.store, Provisions(), list[str]()
        shelf = Shelf(project, site.path if site.git and project == LOCAL_PROJECT else None)
        if await store(PROJECTS).get(library_partition(project), "head", Record):
            from treadle.owners.projects.library.pinning import pin_library

            provisions, notes = await pin_library(
                store(PROJECTS), self._ports.blobs, project, site.allow_hosts, hosts_mcp=self._local
            )
        if await store(KNOWLEDGE).get(shelf.partition, "head", Record):
            held = await self.knowledge.settings(shelf)
            recalls = bool(held.accepted and held.settings.context_tokens)
            plain = changed(provisions.plain, proposes=held.settings.agents_propose)
            provisions = changed(provisions, recalls=recalls, plain=plain)
            if held.proposed:
                waiting = counted(held.proposed, "proposal")
                notes.append(f"To review: {waiting} of what to remember. See: treadle memory")
        return changed(provisions, shelf=shelf), notes

    async def recall(self, shelf: Shelf, about: str) -> Recalled:
        return await self.knowledge.recall(shelf, about)

    def operations(self, projects: "Projects") -> list[Binding]:
        from treadle.agent.tools import TOOLS
        from treadle.owners.projects.library.service import Library, Offer

        ports, git = self._ports, None
        if self._local:
            from treadle.platforms.local.git.command import run_git

            git = run_git

        allowed = ports.settings.network.allow
        offer = Offer(TOOLS, ports.models.full_name, allowed, self._local, git, projects.locate)
        library = Library(ports.store(PROJECTS), ports.blobs, offer, ports.clock)
        return [*self.knowledge.operations, *library.operations]

    async def _first_commit(self, folder: str, known: Sequence[str]) -> str:
        """A URL stands for its repository alone."""
        return await asyncio.to_thread(_first_commit, folder, known) if self._local else ""


def _first_commit(folder: str, known: Sequence[str]) -> str:
    from treadle.platforms.local.git.command import run_git

    if "\0" not in folder and os.path.realpath(folder) == folder:
        with suppress(WorkFailed):
            if os.path.exists(f"{folder}/.git"):
                for commit in reversed(known):
                    if run_git(folder, "rev-parse", "-q", "--verify", f"{commit}^0", ok=(0, 1)):
                        return commit
                return run_git(
                    folder, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--"
                )
    raise BadInput(
        "repository: give the full path, with no link in it, of the top folder of a git "
        "repository that has a commit."
    )
