"""Source control. Only commit ids and names cross this port."""

from collections.abc import Sequence
from typing import Protocol

from treadle.contracts.records import Record
from treadle.contracts.settings import RepositorySettings


class RepositoryFacts(Record, frozen=True):
    path: str  # its top folder
    branch: str | None  # None when HEAD is detached
    head: str
    settings: RepositorySettings  # its treadle.toml


class Cut(Record, frozen=True):
    """Where a task starts: a branch's head with other commits merged in."""

    commit: str  # holds conflict markers if there are conflicts
    included: tuple[str, ...] = ()  # the commits that had to be merged in
    conflicts: tuple[str, ...] = ()


class Candidate(Record, frozen=True):
    """A commit that could become a branch's head."""

    onto: str | None  # the branch's head now; None if it does not exist yet
    commit: str  # with conflicts, it holds their markers and must not land
    base: str  # `commit` without the work: where an agent that mends it starts from
    conflicts: tuple[str, ...] = ()


class Changes(Record, frozen=True):
    """Lists hold at most 200 paths."""

    files: int = 0
    insertions: int = 0
    deletions: int = 0
    paths: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()  # existing tests edited or deleted, and any CI or check set-up


class Proposal(Record, frozen=True):
    """What landing a workstream on its target would do."""

    head: str  # of the workstream's branch
    onto: str | None  # of the target; None if it does not exist yet
    commit: str  # `head` if the target has not moved, `onto` if it has all already, else a merge
    changes: Changes  # from the target to `commit`
    conflicts: tuple[str, ...] = ()


class Moved(Record, frozen=True, tag=True):
    pass


class Stale(Record, frozen=True, tag=True):
    """The branch is no longer where it was."""


class Obstructed(Record, frozen=True, tag=True):
    """The user's checkout is in the way. Nothing was changed."""

    reason: str  # names the files, or the operation in progress


MoveResult = Moved | Stale | Obstructed


class SourceControl(Protocol):
    """`repo` is a top folder. Branch names are short. Each call can be repeated after a crash.

    Every commit returned is on disk. Expected failures are WorkFailed.
    """

    async def top_folder(self, folder: str) -> str:
        """Of the repository around a folder. BadInput if there is none."""

    async def inspect(self, folder: str) -> RepositoryFacts:
        """The repository around a folder. BadInput if there is none, or it cannot be used."""

    async def resolve(self, repo: str, revision: str) -> str | None:
        """A revision's commit, or None."""

    async def check_new_branch(self, repo: str, branch: str) -> None:
        """BadInput unless a branch of this name could be made now."""

    async def cut(self, repo: str, branch: str, start: str, include: Sequence[str]) -> Cut:
        """Make `branch` at the revision `start` if it is missing. Never moves it.

        The revisions in `include` that it lacks are merged into the result.
        """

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
        """Apply the change from `base` to `work`, as one commit, to what `cut` would give now.

        A cut with conflicts never enters history: the commit takes its parents instead. A path
        in `unresolved` that still holds markers is a conflict. No change makes no commit.
        """

    async def propose(
        self, repo: str, branch: str, target: str, start: str, onto: str | None = None
    ) -> Proposal:
        """If `target` does not exist, changes are counted from the revision `start`.

        `onto` is the head of a target that is on a forge, and not in this repository.
        """

    async def move(self, repo: str, branch: str, old: str | None, new: str) -> MoveResult:
        """Compare and swap. Where the branch is checked out, its index and clean files follow.

        Moved also if an earlier call got there. `new` may be an ancestor of `old`.
        """

    async def delete_branch(self, repo: str, branch: str, only_at: str | None = None) -> None:
        """Does nothing if it is missing, checked out, or not at `only_at`."""

    async def changed_paths(self, repo: str, old: str, new: str) -> list[str]:
        """Every path that differs between two commits. A renamed file has both its names."""

    async def diff(self, repo: str, old: str, new: str, most_bytes: int) -> str:
        """The patch from the merge base of two revisions to `new`, cut with a note if too long."""
