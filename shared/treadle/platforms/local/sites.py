"""The folders on this machine where projects may work."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from treadle.contracts.access import UNUSABLE_FOLDER
from treadle.contracts.errors import BadInput, WorkFailed
from treadle.platforms.local.git.command import run_git
from treadle.platforms.local.settings import FILE_NAME

NOT_ALLOWED = "This folder is not allowed. Name one under the operator's server.repositories."
NEEDS_ADMIN = (
    "Only a platform admin can name a folder, until the operator lists some in server.repositories."
)


class LocalSites:
    storage = "sqlite"

    def __init__(self, home: Path, repositories: Sequence[str]) -> None:
        self._home = os.path.realpath(home)
        self._listed = bool(repositories)
        self._roots = [os.path.expanduser(it) for it in repositories if it.startswith(("/", "~/"))]

    def remote(self, project: str, url: str) -> str:
        raise BadInput(
            "This server cannot run on a repository URL yet. Clone it under one of the folders in "
            "server.repositories, and name that folder."
        )

    def folder(self, project: str, run: str) -> str:
        return f"{self._home}/projects/{project}/{run}"

    async def repository(self, path: str, *, vouched: bool) -> str:
        if not (self._listed or vouched):
            raise BadInput(NEEDS_ADMIN)
        if not (os.path.isabs(path) and path.isprintable()):
            raise BadInput('Give a full path, which starts with "/", or a URL.')
        return await asyncio.to_thread(self._top_folder, os.path.normpath(path))

    async def git_folder(self, path: str) -> str:
        try:
            found = await asyncio.to_thread(run_git, path, "rev-parse", "--git-common-dir")
        except WorkFailed:
            return path
        return os.path.realpath(os.path.join(path, found))

    async def pin(self, repository: str) -> str:
        """Its git folder, and a commit that an unrelated repository in its place would lack."""
        head = await asyncio.to_thread(run_git, repository, "rev-parse", "HEAD")
        return f"{head} {(await asyncio.to_thread(_folders, repository))[-1]}"

    async def holds(self, repository: str, pin: str) -> bool:
        commit, _, git_folder = pin.partition(" ")
        try:
            folders = await asyncio.to_thread(_folders, repository, f"{commit}^{{commit}}")
        except WorkFailed:
            return False
        return (folders[0], folders[-1]) == (repository, git_folder)

    def _top_folder(self, path: str) -> str:
        # The text alone is judged first, so a refusal cannot depend on what exists elsewhere.
        if not self._allows(path):
            raise BadInput(NOT_ALLOWED)
        # From here on there is one answer, so a link tells nothing of where it leads.
        try:
            if self._allows(real := os.path.realpath(path), real=True):
                folders = _folders(real)
                if all(self._allows(folder, real=True) for folder in folders):
                    return folders[0]
        except (WorkFailed, OSError):
            pass
        raise BadInput(UNUSABLE_FOLDER)

    def _allows(self, path: str, *, real: bool = False) -> bool:
        roots = [os.path.realpath(root) for root in self._roots]
        roots += [] if real else map(os.path.normpath, self._roots)
        under_root = not self._listed or any(map(Path(path).is_relative_to, roots))
        return under_root and not Path(path).is_relative_to(self._home)


def _folders(path: str, *must_resolve: str) -> list[str]:
    """The real paths of its top folder, its git folder, and the one that holds its objects."""
    questions = "--show-toplevel", "--git-dir", "--git-common-dir"
    lines = run_git(path, "rev-parse", *questions, *must_resolve).split("\n")
    if len(lines) != len(questions) + len(must_resolve):
        raise WorkFailed("a folder's name holds a line break")
    folders = [os.path.realpath(os.path.join(path, line)) for line in lines[: len(questions)]]
    # A member can merge such a link, and errors in reading it would tell of the file at its end.
    if not Path(os.path.realpath(Path(folders[0], FILE_NAME))).is_relative_to(folders[0]):
        raise WorkFailed(f"its {FILE_NAME} is a link to outside it")
    return folders
