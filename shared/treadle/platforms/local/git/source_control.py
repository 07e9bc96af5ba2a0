"""The SourceControl port, on a repository on this machine."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import pygit2

from treadle.contracts.errors import BadInput, WorkFailed
from treadle.contracts.source import Candidate, Cut, MoveResult, Proposal, RepositoryFacts
from treadle.platforms.local.git import candidates, changes, history, inspection, moving
from treadle.platforms.local.git.refs import Branch
from treadle.platforms.local.git.repository import git_errors, open_repository

T = TypeVar("T")


async def _in_thread(repo: str, work: Callable[[pygit2.Repository], T]) -> T:
    def run() -> T:
        with git_errors():
            return work(open_repository(repo))

    return await asyncio.to_thread(run)


class LocalGit:
    """Holds no state. Importing this module loads pygit2."""

    async def top_folder(self, folder: str) -> str:
        return await asyncio.to_thread(inspection.top_folder, folder)

    async def inspect(self, folder: str) -> RepositoryFacts:
        return await asyncio.to_thread(inspection.inspect, folder)

    async def resolve(self, repo: str, revision: str) -> str | None:
        return await _in_thread(repo, lambda r: history.resolve(r, revision))

    async def check_new_branch(self, repo: str, branch: str) -> None:
        def check(r: pygit2.Repository) -> None:
            wanted = Branch(r, branch)
            if wanted.head():
                raise BadInput(f'The branch "{branch}" already exists. Choose another name.')
            wanted.check_room()

        try:
            await _in_thread(repo, check)
        except WorkFailed as error:
            raise BadInput(str(error)) from error

    async def cut(self, repo: str, branch: str, start: str, include: Sequence[str]) -> Cut:
        return await _in_thread(repo, lambda r: candidates.cut(r, branch, start, include))

    async def integrate(
        self,
        repo: str,
        branch: str,
        *,
        base: str,
        work: str,
        include: Sequence[str],
        unresolved: Sequence[str],
        message: str,
    ) -> Candidate:
        args = branch, base, work, include, unresolved, message
        return await _in_thread(repo, lambda r: candidates.integrate(r, *args))

    async def propose(
        self, repo: str, branch: str, target: str, start: str, onto: str | None = None
    ) -> Proposal:
        return await _in_thread(repo, lambda r: candidates.propose(r, branch, target, start, onto))

    async def move(self, repo: str, branch: str, old: str | None, new: str) -> MoveResult:
        return await _in_thread(repo, lambda r: moving.move(r, branch, old, new))

    async def delete_branch(self, repo: str, branch: str, only_at: str | None = None) -> None:
        await _in_thread(repo, lambda r: moving.delete_branch(r, branch, only_at))

    async def changed_paths(self, repo: str, old: str, new: str) -> list[str]:
        return await _in_thread(repo, lambda r: changes.paths(r, old, new))

    async def diff(self, repo: str, old: str, new: str, most_bytes: int) -> str:
        def patch(r: pygit2.Repository) -> str:
            return changes.patch(r, history.require(r, old), history.require(r, new), most_bytes)

        return await _in_thread(repo, patch)
