"""A remote repository, worked on through a local mirror. It needs nothing of any sandbox.

The remote is the truth: each call fetches first, and pushes what it moved by compare and swap.
No file is ever checked out, so none of the repository's code, hooks or filters can run.
"""

import asyncio
import fcntl
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from treadle.contracts.errors import BadInput, StorageFailed
from treadle.contracts.records import changed
from treadle.contracts.source import RepositoryFacts
from treadle.platforms.local.git.command import run_git
from treadle.platforms.local.git.source_control import LocalGit
from treadle.platforms.local.settings import FILE_NAME
from treadle.platforms.remote.git.wire import Wire

T = TypeVar("T")
TRIES = 5
ADVICE = 'Set the project\'s secret "git", with the purpose git, to a token that may push.'


class Mirror:
    def __init__(self, folder: Path, url: str, credential: str | None) -> None:
        """`credential` is a token, or USER:TOKEN. An outage of the remote is StorageFailed."""
        self.path, self._url = str(folder), url
        protocols = {
            "protocol.allow": "never",
            "protocol.https.allow": "always",
            "protocol.http.allow": "always" if urlsplit(url).hostname == "127.0.0.1" else "never",
        }
        self._wire = Wire(self.path, url, credential, ADVICE, protocols)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Hold this around every use."""
        Path(self.path).mkdir(parents=True, exist_ok=True)
        with open(f"{self.path}.lock", "ab") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            if not Path(self.path, ".git/HEAD").exists():
                await self.git("init", "--quiet", "--template=", "--initial-branch=treadle/none")
            yield

    async def synced(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do some of LocalGit's work on `path`. It is done again if the remote moves meanwhile."""
        for _ in range(TRIES):
            refs = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
            await self._wire.git(
                "fetch", "--quiet", "--prune", "--update-head-ok", self._url, *refs
            )
            before = await self._branches()
            result = await work()
            if await self._push(before, await self._branches()):
                return result
        raise StorageFailed("Others keep moving the remote's branch.")

    async def follow_default(self) -> str | None:
        """Within `synced`: put HEAD at the remote's default branch. Returns its name."""
        listed = await self._wire.git("ls-remote", "--symref", self._url, "HEAD")
        if not (found := re.match(r"ref: refs/heads/(\S+)\tHEAD", listed)):
            return None
        await self.git("update-ref", "--no-deref", "HEAD", f"refs/heads/{found[1]}")
        return found[1]

    async def inspect(self) -> RepositoryFacts:
        """Within `synced`."""
        if not (branch := await self.follow_default()):
            raise BadInput("The repository has no default branch with a commit. Push one first.")
        uses = "grep", "-l", "-E", r"^[^#]*filter=lfs|^\[submodule", "HEAD", "--"
        if await self.git(*uses, ":(glob)**/.gitattributes", ".gitmodules", ok=(0, 1)):
            raise BadInput(
                "The repository uses Git LFS or submodules, which cannot be fetched for a URL yet. "
                "Run Treadle in a clone of it instead."
            )
        settings = await self.git("cat-file", "blob", f"HEAD:{FILE_NAME}", ok=(0, 128))
        Path(self.path, FILE_NAME).write_text(settings, errors="surrogateescape")
        return changed(await LocalGit().inspect(self.path), branch=branch)

    async def git(self, *args: str, ok: tuple[int, ...] = (0,)) -> str:
        return await asyncio.to_thread(run_git, self.path, *args, ok=ok)

    async def _branches(self) -> dict[str, str]:
        listed = await self.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
        return dict(line.split(" ") for line in listed.split("\n") if line)

    async def _push(self, before: dict[str, str], after: dict[str, str]) -> bool:
        """False if the remote has moved. A call moves one branch, so it needs no atomic push."""
        moved = [ref for ref in before | after if before.get(ref) != after.get(ref)]
        return not moved or await self._wire.push(
            {ref: (before.get(ref), after.get(ref)) for ref in moved}
        )
