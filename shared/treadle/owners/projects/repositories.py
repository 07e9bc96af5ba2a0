"""A repository that one project works in is closed to the owners of others, in every worktree."""

import hashlib
from collections.abc import Awaitable, Callable

from treadle.contracts.access import UNUSABLE_FOLDER, Sites
from treadle.contracts.api import Caller
from treadle.contracts.errors import BadInput
from treadle.contracts.store import Put, Store
from treadle.owners.projects.documents import Mark
from treadle.owners.projects.roles import RANK, Roles


class Claims:
    """A claim is a pointer, and holds only while its project's configuration names the folder."""

    def __init__(
        self,
        store: Store,
        roles: Roles,
        sites: Sites,
        named_by: Callable[[str], Awaitable[str | None]],
    ) -> None:
        self._store, self._roles, self._sites, self._named_by = store, roles, sites, named_by

    async def add(self, project: str, folder: str) -> None:
        for name in await self._names(folder):
            await self._store.commit(_partition(name), [Put(project, Mark())])

    async def require_open(self, caller: Caller, folder: str) -> None:
        """To share a repository, the caller must own each project that has it."""
        for name in await self._names(folder):
            for claim in await self._store.scan(_partition(name), "", Mark):
                if RANK[await self._roles.of(caller, claim.id)] < RANK["owner"]:
                    theirs = await self._named_by(claim.id)
                    if theirs and name in await self._names(theirs):
                        raise BadInput(UNUSABLE_FOLDER)

    async def _names(self, folder: str) -> set[str]:
        return {folder, await self._sites.git_folder(folder)}


def _partition(folder: str) -> str:
    return f"repository:{hashlib.sha256(folder.encode(errors='replace')).hexdigest()}"
