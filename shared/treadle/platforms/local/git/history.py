"""Reading and making commits."""

from collections.abc import Sequence

import pygit2

from treadle.contracts.errors import WorkFailed
from treadle.platforms.local.git.command import run_git
from treadle.platforms.local.git.merge import Merged, merge_trees
from treadle.platforms.local.git.refs import git_time
from treadle.platforms.local.git.repository import setting, signature, write_commit
from treadle.platforms.local.git.trees import tree_of


def resolve(repo: pygit2.Repository, revision: str) -> str | None:
    if "\0" in revision:  # libgit2 would read only as far as that
        return None
    try:
        return str(repo.revparse_single(revision).peel(pygit2.Commit).id)
    except (KeyError, ValueError, pygit2.GitError):
        return None


def require(repo: pygit2.Repository, revision: str) -> str:
    commit = resolve(repo, revision)
    if commit is None:
        raise WorkFailed(f"The repository has no branch or commit {revision[:300]!r}.")
    return commit


def contains(repo: pygit2.Repository, commit: str, ancestor: str) -> bool:
    return commit == ancestor or repo.descendant_of(commit, ancestor)


def merge_commits(repo: pygit2.Repository, ours: str, theirs: str) -> Merged:
    base = _ancestor_tree(repo, [ours], theirs)
    if base is None:
        raise WorkFailed(
            f"{ours[:12]} and {theirs[:12]} have no history in common, so they cannot be merged."
            + (" This clone is shallow: run `git fetch --unshallow`." if repo.is_shallow else "")
        )
    return merge_trees(repo, base, tree_of(repo, ours), tree_of(repo, theirs))


def _ancestor_tree(repo: pygit2.Repository, ours: Sequence[str], theirs: str) -> str | None:
    """After criss-cross merges there are several best ancestors, and their merge stands in."""
    bases = sorted(run_git(repo.path, "merge-base", "--all", theirs, *ours, ok=(0, 1)).split())
    if not bases:
        return None
    tree = tree_of(repo, bases[0])
    for count, base in enumerate(bases[1:], 1):
        older = _ancestor_tree(repo, bases[:count], base) or str(repo.TreeBuilder().write())
        tree = merge_trees(repo, older, tree, tree_of(repo, base)).tree
    return tree


def make_commit(
    repo: pygit2.Repository,
    tree: str,
    parents: Sequence[str],
    message: str,
    *,
    for_history: bool,
    repeatable: bool = False,
) -> str:
    """One `for_history` is signed if the user signs their commits.

    A `repeatable` one is dated like its newest parent, so that making it twice gives one commit.
    """
    who = signature(repo)
    if repeatable:
        newest = max((repo[p].peel(pygit2.Commit) for p in parents), key=lambda c: c.commit_time)
        who = pygit2.Signature(who.name, who.email, newest.commit_time, newest.commit_time_offset)
    text = (message.replace("\0", "").strip() or "Apply a change").encode(errors="replace") + b"\n"
    signs = ("config", "--type=bool", "--default=false", "commit.gpgsign")
    if not for_history or setting(repo, *signs) == "false":
        return write_commit(repo, who, text.decode(), tree, parents)
    identity = {"NAME": who.name, "EMAIL": who.email, "DATE": f"@{git_time(who)}"}
    env = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in identity.items()}
    command = ["commit-tree", "-S", tree, *(arg for parent in parents for arg in ("-p", parent))]
    try:
        return run_git(
            repo.workdir, "-c", "i18n.commitEncoding=UTF-8", *command, stdin=text, env=env
        )
    except WorkFailed as error:
        raise WorkFailed(
            "commit.gpgsign is on, but the commit could not be signed. Load the key into "
            f"ssh-agent or gpg-agent, or turn that setting off. {error}"
        ) from error
