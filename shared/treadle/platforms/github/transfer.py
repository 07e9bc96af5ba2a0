"""Commits to and from GitHub."""

import re
from collections.abc import Awaitable
from contextlib import suppress
from typing import Protocol, TypeVar

from treadle.contracts.errors import StorageFailed, WorkFailed, is_disk_full
from treadle.contracts.forge import ForgeTrouble
from treadle.contracts.source import SourceControl
from treadle.platforms.github.api import Token
from treadle.platforms.remote.git.wire import Declined, Wire

T = TypeVar("T")
ATTRIBUTES = ":(glob)**/.gitattributes"


class Transfer(Protocol):
    """As Forge describes each."""

    async def fetch(self, *branches: str) -> list[str | None]: ...

    async def fetch_commit(self, commit: str) -> None: ...

    async def push(self, branch: str, old: str | None, new: str) -> bool: ...

    async def delete(self, branch: str, only_at: str) -> None: ...


async def _patiently(work: Awaitable[T]) -> T:
    """Whatever the remote says, the work is safe here, and can be sent later."""
    try:
        return await work
    except (WorkFailed, StorageFailed) as error:
        if is_disk_full(error):
            raise
        raise ForgeTrouble(str(error)) from None


class FromClone:
    """For a repository on this machine. None of its refs or remotes is changed."""

    def __init__(self, repo: str, url: str, reading: Token, writing: Token, advice: str) -> None:
        self._repo, self._url = repo, url
        self._reading, self._writing, self._advice = reading, writing, advice

    async def fetch(self, *branches: str) -> list[str | None]:
        wire, refs = await self._wire(self._reading), [f"refs/heads/{it}" for it in branches]
        listed = await _patiently(wire.git("ls-remote", self._url, *refs))
        found = {ref: commit for commit, ref in re.findall(r"(?m)^(\w{40})\t(.*)$", listed)}
        heads = [found.get(ref) for ref in refs]
        if commits := set(filter(None, heads)):
            await self.fetch_commit(*commits)
        return heads

    async def fetch_commit(self, *commits: str) -> None:
        wire = await self._wire(self._reading)
        # That a commit is here is not enough: a fetch that was killed may have left only it.
        with suppress(WorkFailed):
            await wire.git("rev-list", "--quiet", "--objects", *commits, "--not", "--all")
            return
        quietly = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"
        await _patiently(wire.git("fetch", *quietly, self._url, *commits))

    async def push(self, branch: str, old: str | None, new: str) -> bool:
        wire = await self._wire(self._writing)
        await _patiently(self._upload_large_files(wire, new))
        if await _patiently(wire.push({f"refs/heads/{branch}": (old, new)})):
            return True
        if await self.fetch(branch) == [old]:
            raise ForgeTrouble(
                f"GitHub could not write the branch {branch}. A branch that is named like one of "
                "its folders would be in the way."
            )
        return False

    async def delete(self, branch: str, only_at: str) -> None:
        async def deleting(wire: Wire) -> None:
            with suppress(Declined):
                await wire.push({f"refs/heads/{branch}": (only_at, None)})

        await _patiently(deleting(await self._wire(self._writing)))

    async def _upload_large_files(self, wire: Wire, commit: str) -> None:
        """What Git LFS's own hook would do, as no hook runs."""
        try:
            await wire.git("grep", "-qE", "^[^#]*filter=lfs", commit, "--", ATTRIBUTES)
        except WorkFailed:  # none matches
            return
        # Named here, so that a repository's .lfsconfig cannot send them elsewhere.
        there = "-c", f"lfs.pushurl={self._url}/info/lfs", "-c", "lfs.locksverify=false"
        await wire.git(*there, "lfs", "push", self._url, commit)

    async def _wire(self, token: Token) -> Wire:
        return Wire(self._repo, self._url, await token(), self._advice)


class InPlace:
    """For a repository that is a URL. There SourceControl's branches are GitHub's own."""

    def __init__(self, source: SourceControl, repo: str) -> None:
        self._source, self._repo = source, repo

    async def fetch(self, *branches: str) -> list[str | None]:
        refs = (f"refs/heads/{branch}" for branch in branches)
        return [await _patiently(self._source.resolve(self._repo, ref)) for ref in refs]

    async def fetch_commit(self, commit: str) -> None:
        await _patiently(self._source.resolve(self._repo, commit))

    async def push(self, branch: str, old: str | None, new: str) -> bool:
        return await self.fetch(branch) == [new]

    async def delete(self, branch: str, only_at: str) -> None:
        await _patiently(self._source.delete_branch(self._repo, branch, only_at))
