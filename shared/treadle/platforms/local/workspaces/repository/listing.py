"""Everything that a tree should hold: a commit's files, its submodules' and the copied ones."""

import glob
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import pygit2
from pygit2.enums import FileMode

from treadle.contracts.errors import WorkFailed
from treadle.platforms.local.git.locks import shown
from treadle.platforms.local.git.repository import git_errors, open_repository, run_git
from treadle.platforms.local.git.trees import Entry, compare, read_object, tree_of
from treadle.platforms.local.workspaces import disk
from treadle.platforms.local.workspaces.repository.origin import Origin, read_origin

MOST_FILE_BYTES = 100 * 2**20

# An entry is b"<mode> blob <id>", as git lists it, or b"copy <hash>".
COPY = b"copy "
_GITLINK = b"160000"


@dataclass
class Source:
    """A repository's commit, and where its files go."""

    prefix: bytes  # empty, or a submodule's path and a slash
    origin: Origin
    commit: str


@dataclass
class Listing:
    entries: dict[bytes, bytes] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    submodules: list[bytes] = field(default_factory=list)
    copies: dict[bytes, bytes] = field(default_factory=dict)  # their content

    def folders(self) -> set[bytes]:
        return disk.folders_above(self.entries).union(
            self.submodules, disk.folders_above(self.submodules)
        )

    def source_of(self, path: bytes) -> Source:
        return next(each for each in reversed(self.sources) if path.startswith(each.prefix))

    def content(self, path: bytes) -> bytes:
        if path in self.copies:
            return self.copies[path]
        with git_errors():
            repo = open_repository(self.source_of(path).origin.common)
            return read_object(repo, parsed(self.entries[path]).id)


class Listed(msgspec.Struct):
    """What is saved of a listing."""

    commit: str = ""
    entries: dict[bytes, bytes] = {}
    submodules: list[bytes] = []
    copies: list[bytes] = []


def list_files(
    origin: Origin, commit: str, copy_files: Sequence[str], earlier: Listed | None = None
) -> Listing:
    listing = earlier and _derived(earlier, origin, commit)
    if not listing:
        _add_commit(listing := Listing(), b"", origin, commit)
    for path, content in _copied_files(listing, origin, copy_files):
        listing.copies[path] = content
        listing.entries[path] = COPY + hashlib.sha256(content).hexdigest().encode()
    return listing


def parsed(entry: bytes) -> Entry:
    mode, _, id = entry.split()
    return Entry(int(mode, 8), id.decode())


def _derived(earlier: Listed, origin: Origin, commit: str) -> Listing | None:
    """Reads only the folders that differ. None if there are submodules to be looked for."""
    with git_errors():
        repo = open_repository(origin.common)
        if earlier.submodules or not earlier.commit or earlier.commit not in repo:
            return None
        changes = compare(repo, tree_of(repo, earlier.commit), tree_of(repo, commit))
    entries = earlier.entries.copy()
    for path in earlier.copies:
        del entries[path]
    for name, (_, new) in changes.items():
        if not new:
            del entries[os.fsencode(name)]
        elif new.mode == FileMode.COMMIT:
            return None
        else:
            entries[os.fsencode(name)] = b"%o blob %b" % (new.mode, new.id.encode())
    return Listing(entries, [Source(b"", origin, commit)])


def shown_path(path: bytes) -> str:
    text = shown(os.fsdecode(path))
    return text if text.isprintable() else ascii(text)


def _add_commit(listing: Listing, prefix: bytes, origin: Origin, commit: str) -> None:
    listing.sources.append(Source(prefix, origin, commit))
    gitlinks = {}
    lines = os.fsencode(run_git(origin.common, "ls-tree", "-r", "-z", "--full-tree", commit))
    for line in lines.split(b"\0")[:-1]:
        entry, _, path = line.partition(b"\t")
        if entry.startswith(_GITLINK):
            gitlinks[path] = entry.split()[2].decode()
        else:
            listing.entries[prefix + path] = entry
    names = _submodule_names(origin, commit) if gitlinks else {}
    for path, pinned in gitlinks.items():
        if not {b"", b".", b"..", b".git"}.isdisjoint(path.lower().split(b"/")):
            raise WorkFailed(f"Commit {commit[:12]} has a submodule at {shown_path(path)}.")
        listing.submodules.append(prefix + path)
        if path in names:  # otherwise it is an empty folder, as after a recursive clone
            module = _find_submodule(origin, os.fsdecode(path), names[path], pinned)
            _add_commit(listing, prefix + path + b"/", module, pinned)


def _submodule_names(origin: Origin, commit: str) -> dict[bytes, str]:
    """By path, the submodules that `git submodule update` would fill."""
    blob = f"--blob={commit}:.gitmodules"
    listed = run_git(origin.common, "config", "--no-includes", blob, "-z", "-l", ok=(0, 1, 128))
    settings = dict(item.partition("\n")[::2] for item in listed.split("\0"))
    return {
        os.fsencode(path): key.removeprefix("submodule.").removesuffix(".path")
        for key, path in settings.items()
        if key.endswith(".path") and settings.get(key.removesuffix("path") + "update") != "none"
    }


def _find_submodule(origin: Origin, path: str, name: str, commit: str) -> Origin:
    # An agent can edit .gitmodules, so neither the name nor the path may lead elsewhere.
    own = os.path.realpath(open_repository(origin.path).path)
    checkout = os.path.realpath(origin.path)
    candidates = [(checkout, path), (own, f"modules/{name}"), (origin.common, f"modules/{name}")]
    for parent, relative in candidates:
        folder = os.path.realpath(f"{parent}/{relative}")
        if folder.startswith(parent + "/") and _has_commit(folder, commit):
            return read_origin(folder)
    raise WorkFailed(
        f"The submodule {shown_path(os.fsencode(path))} needs commit {commit[:12]}, which is not "
        f"on this machine. In {shown(origin.path)}, run `git submodule update --init --recursive`, "
        "or `git fetch` in the submodule."
    )


def _has_commit(folder: str, commit: str) -> bool:
    try:
        return pygit2.Oid(hex=commit) in open_repository(folder)
    except WorkFailed:
        return False


def _copied_files(
    listing: Listing, origin: Origin, patterns: Sequence[str]
) -> Iterator[tuple[bytes, bytes]]:
    checkout = os.fsencode(os.path.realpath(origin.path))
    matches = {path for pattern in patterns for path in _matches(checkout, pattern)}
    if not matches:
        return
    # A repository's own symlinks must not choose what is copied.
    tracked = set(os.fsencode(run_git(origin.path, "ls-files", "-z")).split(b"\0"))
    taken = listing.entries.keys() | (tracked - set(listing.submodules))
    folders = listing.folders()
    for path in sorted(matches):
        source = checkout + b"/" + path
        in_the_way = path in folders or not taken.isdisjoint([path, *disk.parents(path)])
        if in_the_way or b".git" in path.lower().split(b"/") or not os.path.isfile(source):
            continue
        if os.path.getsize(source) > MOST_FILE_BYTES:
            raise WorkFailed(
                f"copy_files matches {shown_path(path)}, which is over the limit of "
                f"{MOST_FILE_BYTES >> 20} MiB. Narrow the pattern."
            )
        yield path, disk.read(source)


def _matches(checkout: bytes, pattern: str) -> set[bytes]:
    if not pattern or os.path.isabs(pattern) or ".." in pattern.split("/"):
        raise WorkFailed(f'copy_files: "{pattern}" must be a path inside the repository.')
    typed = os.fsencode(pattern)
    # A name may itself hold [ or *, and a folder stands for all that is in it.
    patterns = (typed, glob.escape(typed), typed + b"/**")
    return {
        os.path.normpath(path)
        for each in patterns
        for path in glob.glob(each, root_dir=checkout, recursive=True, include_hidden=True)
    }
