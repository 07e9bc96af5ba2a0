"""What an agent has done to a tree's files."""

import os
import re
import shutil
import stat
from dataclasses import dataclass, field

from treadle.platforms.local.workspaces import disk
from treadle.platforms.local.workspaces.disk import MISSING, Stamp
from treadle.platforms.local.workspaces.repository.listing import COPY
from treadle.platforms.local.workspaces.repository.tree import Tree

DEEPEST = 64

_LITTER = re.compile(
    rb"(?i:\.git)|__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.tox|\.nox|\.coverage"
    rb"|\.ipynb_checkpoints|\.DS_Store|\.eslintcache|.*\.(pyc|pyo|egg-info)",
    re.DOTALL,
)
# A folder that holds one of these belongs to a tool.
_MARKS = (
    b"pyvenv.cfg",
    b"CACHEDIR.TAG",
    b".package-lock.json",
    b".modules.yaml",
    b".yarn-integrity",
)
_LONGEST_IGNORE_FILE = 2**22


@dataclass
class Survey:
    edited: dict[bytes, Stamp] = field(default_factory=dict)  # or merely touched
    added: dict[bytes, Stamp] = field(default_factory=dict)
    deleted: list[bytes] = field(default_factory=list)
    new_folders: list[bytes] = field(default_factory=list)  # parents first
    too_deep: list[bytes] = field(default_factory=list)


def survey(tree: Tree) -> Survey:
    contents, result = tree.contents, Survey()
    products = contents.setup.products

    def is_litter(path: bytes, found: Stamp) -> bool:
        name = os.path.basename(path)
        if _LITTER.fullmatch(name) or (name == b"node_modules" and path in products):
            return True
        inside = b"%b/%b/" % (tree.root, path)
        return disk.is_folder(found) and any(os.path.lexists(inside + mark) for mark in _MARKS)

    tree.scan(skip=lambda path: is_litter(path, products[path]))
    touched = tree.touched()
    for path, now in touched.items():
        if not contents.entries.get(path, COPY).startswith(COPY):
            if _is_content(now):
                result.edited[path] = now
            else:
                result.deleted.append(path)

    def is_new(path: bytes, now: Stamp) -> bool:
        before = contents.stamps.get(path) or products.get(path)
        return before is None or disk.is_folder(before) != disk.is_folder(now)

    # One level at a time, so that an ignored folder is never entered.
    rules = _IgnoreRules(tree)
    level = {path: now for path, now in touched.items() if now != MISSING and is_new(path, now)}
    while level := {path: now for path, now in level.items() if not is_litter(path, now)}:
        ignored = rules.ignored(level)
        below: dict[bytes, Stamp] = {}
        for path, now in level.items():
            if path in ignored:
                continue
            if _is_content(now):
                result.added[path] = now
            elif disk.is_folder(now) and path.count(b"/") >= DEEPEST:
                result.too_deep.append(path)
            elif disk.is_folder(now):
                result.new_folders.append(path)
                inside = disk.walk(tree.root + b"/" + path, lambda _: False)
                below |= {path + b"/" + name: each for name, each in inside.items()}
        level = below
    return result


def copy_out(tree: Tree, path: bytes, found: Stamp, stage: bytes) -> bytes:
    """Copy a file or a symlink that a survey found to a stage."""
    source, target = tree.root + b"/" + path, stage + b"/" + path
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if stat.S_ISLNK(found[0]):
        os.symlink(os.readlink(source), target)
        return target
    if not found[0] & stat.S_IRUSR:
        os.chmod(source, stat.S_IMODE(found[0]) | stat.S_IRUSR)
    shutil.copyfile(source, target)
    os.chmod(target, 0o700 if found[0] & stat.S_IXUSR else 0o600)
    return target


def _is_content(found: Stamp) -> bool:
    return stat.S_ISREG(found[0]) or stat.S_ISLNK(found[0])


class _IgnoreRules:
    """Asks git itself, over a stage that holds only copies of the .gitignore files."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._stage = tree.new_stage(b"rules")
        self._staged: set[bytes] = set()

    def ignored(self, paths: dict[bytes, Stamp]) -> set[bytes]:
        above = {b""} | disk.folders_above(paths)
        for folder in above - self._staged:
            file = os.path.join(folder, b".gitignore")
            found = disk.stamp(self._tree.root + b"/" + file)
            if stat.S_ISREG(found[0]) and found[1] <= _LONGEST_IGNORE_FILE:
                copy_out(self._tree, file, found, self._stage)
        self._staged |= above
        for path, found in paths.items():
            if disk.is_folder(found):
                os.makedirs(self._stage + b"/" + path, exist_ok=True)
        matched = self._tree.git.run(
            *("check-ignore", "--no-index", "-z", "--stdin"),
            paths=(b"./" + path for path in paths),  # or a leading colon would be magic
            stage=self._stage,
            ok=(0, 1),
        )
        return {path.removeprefix(b"./") for path in matched}
