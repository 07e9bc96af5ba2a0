"""One SourceControl call, inside the git sandbox."""

import re
from pathlib import Path
from typing import Any

import msgspec

from treadle.contracts.callbacks import GitCallbacks, GitJob
from treadle.contracts.errors import BadInput, StorageFailed, WorkFailed
from treadle.contracts.records import changed
from treadle.contracts.source import Obstructed
from treadle.platforms.local.git.repository import open_repository, set_branch
from treadle.platforms.local.git.source_control import LocalGit
from treadle.platforms.remote.calls import arguments_of
from treadle.platforms.remote.git.bundles import Bundles, admit, preserve
from treadle.platforms.remote.git.mirror import Mirror
from treadle.platforms.remote.git.remote import GitPort
from treadle.platforms.remote.git.wire import Declined

COMMIT = re.compile(rb'"([0-9a-f]{40})"')
ADMITTING = ("top_folder", "inspect", "check_new_branch")  # these fail with BadInput


async def perform(job: GitJob, credential: str | None, callbacks: GitCallbacks, top: Path) -> Any:
    mirror = Mirror(top / "mirror", job.url, credential)
    bundles = Bundles(mirror.path, callbacks)
    arguments = arguments_of(GitPort, job.method, job.arguments)
    repo = arguments.pop(next(iter(arguments)))

    async def keep(
        branch: str, base: str, commit: str, bundle: tuple[str, ...], old: str | None
    ) -> str | None:
        if commit != base:
            await admit(bundles, callbacks, base, commit, bundle)
        if (head := await LocalGit().resolve(mirror.path, f"refs/heads/{branch}")) != old:
            return head
        if commit == base:
            await LocalGit().delete_branch(mirror.path, branch)
            return None
        set_branch(open_repository(mirror.path), branch, commit)
        return commit

    async def work() -> Any:
        for commit in _commits(arguments):
            await bundles.fetch(commit)
        result: Any = repo
        if job.method == "inspect":
            result = changed(await mirror.inspect(), path=repo)
        elif job.method == "keep":
            result = await keep(**arguments)
        elif job.method != "top_folder":
            if job.method == "resolve":
                await mirror.follow_default()
            result = await getattr(LocalGit(), job.method)(mirror.path, **arguments)
        for commit in _commits(result):
            if await bundles.has(commit):
                await preserve(bundles, callbacks, commit)
        return result

    try:
        async with mirror.alone():
            return await mirror.synced(work)
    except (WorkFailed, StorageFailed) as error:
        if job.method in ADMITTING:
            raise BadInput(f"{job.url} cannot be used. {error}") from None
        if isinstance(error, Declined) and job.method == "move":
            return Obstructed(str(error))
        if isinstance(error, Declined) and job.method == "delete_branch":
            return None  # the work has landed, and a branch that stays does no harm
        raise


def _commits(value: object) -> set[str]:
    """Every text in it that could be a commit's id."""
    return {found.decode() for found in COMMIT.findall(msgspec.json.encode(value))}
