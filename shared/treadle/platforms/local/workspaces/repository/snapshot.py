"""Committing a tree's files."""

import hashlib
import os
import stat
from collections.abc import Set

import pygit2
from pygit2.enums import FileMode

from treadle.contracts.errors import PartlyCommitted
from treadle.platforms.local.git.refs import Branch
from treadle.platforms.local.git.repository import (
    git_errors,
    open_repository,
    set_branch,
    signature,
    write_commit,
)
from treadle.platforms.local.git.trees import Entry, edit, tree_of
from treadle.platforms.local.workspaces import disk
from treadle.platforms.local.workspaces.disk import Stamp
from treadle.platforms.local.workspaces.repository import lfs
from treadle.platforms.local.workspaces.repository.host_git import attribute_files
from treadle.platforms.local.workspaces.repository.leaks import Leaks
from treadle.platforms.local.workspaces.repository.listing import (
    COPY,
    MOST_FILE_BYTES,
    parsed,
    shown_path,
)
from treadle.platforms.local.workspaces.repository.survey import DEEPEST, copy_out, survey
from treadle.platforms.local.workspaces.repository.tree import Tree

_MOST_NAMED = 20


def commit_tree(tree: Tree, base: str, branch: str, message: str, credentials: Set[str]) -> str:
    """If some change cannot be committed, the others still are, and then this fails."""
    refused: dict[bytes, str] = {}
    edits = _edits(tree, base, Leaks(tree.git.origin, base, credentials), refused)
    with git_errors():
        repo = open_repository(tree.git.origin.path)
        files = edit(repo, tree_of(repo, tree.contents.commit), edits)
        commit = _keep(repo, files, base, branch, message)
    if refused:
        named = [f"- {shown_path(path)} {why}" for path, why in sorted(refused.items())]
        if len(named) > _MOST_NAMED:
            named[_MOST_NAMED:] = [f"- and {len(named) - _MOST_NAMED:,} more"]
        rest = [f"The other changes are on the branch {branch}."] if commit != base else []
        lines = ["Some changes cannot be committed:", *named, *rest]
        raise PartlyCommitted("\n".join(lines), commit)
    return commit


def _keep(repo: pygit2.Repository, files: str, base: str, branch: str, message: str) -> str:
    kept = Branch(repo, branch)
    head, tree_id = kept.head(), pygit2.Oid(hex=files)
    if repo[base].peel(pygit2.Commit).tree_id == tree_id:
        if head:
            kept.delete(head)
        return base
    earlier = repo[head].peel(pygit2.Commit) if head else None
    if earlier and earlier.tree_id == tree_id and [*map(str, earlier.parent_ids)] == [base]:
        return str(earlier.id)
    commit = write_commit(repo, signature(repo), message, files, [base])
    set_branch(repo, branch, commit)
    return commit


def _edits(
    tree: Tree, base: str, leaks: Leaks, refused: dict[bytes, str]
) -> dict[str, Entry | None]:
    """The paths that changed, with their blobs written."""
    changes, entries = survey(tree), tree.contents.entries
    refused |= dict.fromkeys(changes.too_deep, f"is more than {DEEPEST} folders deep.")
    edited = {path: now for path, now in changes.edited.items() if not _is_same(tree, path, now)}
    written = edited | changes.added
    submodules = set(tree.contents.submodules)
    holders = disk.folders_above(submodules)
    for path in (*written, *changes.deleted):
        if path in holders or not submodules.isdisjoint([path, *disk.parents(path)]):
            refused[path] = "is in a submodule. Change it in the submodule's own repository."
    deleted = set(changes.deleted) - refused.keys()
    edits: dict[str, Entry | None] = dict.fromkeys(map(os.fsdecode, deleted))
    if not (written := {path: now for path, now in written.items() if path not in refused}):
        return edits

    # All that git needs to convert a file: its old blob, and the attributes above it.
    stage, file = tree.new_stage(), tree.new_stage(b"draft") + b"/index"
    with git_errors():
        index = pygit2.Index(os.fsdecode(file))
        for path in {*written, *attribute_files(written)} - deleted:
            if not entries.get(path, COPY).startswith(COPY):
                mode, id = parsed(entries[path])
                index.add(pygit2.IndexEntry(os.fsdecode(path), pygit2.Oid(hex=id), FileMode(mode)))
        index.write()
    if staged := _stage(tree, written, base, file, stage, leaks, refused):
        # Git converts line endings here, and passes over the names that it forbids.
        arguments = ("update-index", "--add", "--replace", "-z", "--stdin")
        tree.git.run(*arguments, paths=staged, index=file, stage=stage)
        with git_errors():
            index.read()
        edits |= {os.fspath(it.path): Entry(it.mode, str(it.id)) for it in index}
    disk.remove(stage)
    return edits


def _stage(
    tree: Tree,
    written: dict[bytes, Stamp],
    base: str,
    index: bytes,
    stage: bytes,
    leaks: Leaks,
    refused: dict[bytes, str],
) -> list[bytes]:
    files = {path: now for path, now in written.items() if stat.S_ISREG(now[0])}
    staged = {
        path: copy_out(tree, path, now, stage)
        for path, now in files.items()
        if os.path.basename(path) == b".gitattributes" and now[1] <= MOST_FILE_BYTES
    }
    git, filters = tree.git, {}
    if staged or git.may_filter(files, base, tree.contents.commit):
        filters = git.filters(files, index, stage)
        # Taking a path out of .gitattributes must not be a way round its encryption.
        before = git.filters(files, git.index_of(base))
        filters |= {path: name for path, name in before.items() if name != lfs.FILTER}
    for path, now in written.items():
        name = filters.get(path)
        most = lfs.MOST_BYTES if name else MOST_FILE_BYTES
        if name and name != lfs.FILTER:
            refused[path] = (
                f'needs the git filter "{shown_path(name)}", and Treadle runs no filters. '
                "Make this change by hand."
            )
        elif now[1] > most:
            refused[path] = (
                f"has {now[1]:,} bytes, over the limit of {most >> 20:,} MiB. "
                f"Add it to .gitignore{'' if name else ', or track it with Git LFS'}."
            )
        else:
            staged[path] = staged.get(path) or copy_out(tree, path, now, stage)
            if path in files and leaks.found_in(staged[path]):
                refused[path] = (
                    "holds a secret value from a file in copy_files. "
                    "Read the value from that file at run time, or write a placeholder."
                )
            elif name and os.path.basename(path) != b".gitattributes":
                lfs.store(staged[path], tree.git.origin)
    return [path for path in staged if path not in refused]


def _is_same(tree: Tree, path: bytes, now: Stamp) -> bool:
    """Whether a touched file still stands for the very bytes of its blob."""
    before = tree.contents.stamps[path]
    if before[1] and not now[1]:
        # Emptied, yet no program has touched it: a power cut lost what the host wrote.
        found = os.lstat(tree.root + b"/" + path)
        return (found.st_ctime_ns, found.st_ino) == before[2:]
    if now[:2] != before[:2] or not stat.S_ISREG(now[0]):
        return False
    with open(tree.root + b"/" + path, "rb") as file:
        blob = hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % now[1]))
    return tree.contents.entries[path].endswith(blob.hexdigest().encode())
