"""A harness's own files, as one blob. An agent could write there, so all of it is untrusted."""

import os
import shutil
import stat
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import msgspec

MOST_BYTES = 64 * 2**20
MOST_FILES = 2_000
MOST_ENTRIES = 50_000  # that are looked at


def fresh(private: str) -> str:
    """An empty folder for a harness. What an earlier run left may be ahead of the log."""
    folder = f"{private}/harness"
    if os.path.lexists(folder):
        # Moved first, as an agent can leave what cannot be deleted. That goes with the workspace.
        os.rename(folder, old := f"{folder}-{os.urandom(8).hex()}")
        shutil.rmtree(old, ignore_errors=True)
    os.makedirs(folder, 0o700)
    return folder


def pack(folder: str, patterns: Sequence[str], redact: Callable[[str], str]) -> bytes | None:
    """Plain files only. None if there are none, or too many. Nothing may be running there."""
    files: dict[str, bytes] = {}
    room = MOST_BYTES
    with suppress(OSError, UnicodeError, RecursionError):
        for count, (name, status) in enumerate(_walk(folder)):
            if stat.S_ISREG(status.st_mode) and any(fnmatchcase(name, it) for it in patterns):
                if (room := room - status.st_size) < 0 or len(files) == MOST_FILES:
                    return None
                files[name] = Path(folder, name).read_bytes()
                with suppress(UnicodeDecodeError):
                    files[name] = redact(files[name].decode()).encode()
            if count == MOST_ENTRIES:
                return None
        return zlib.compress(msgspec.msgpack.encode(files), 1) if files else None
    return None


def unpack(packed: bytes, folder: str) -> bool:
    """Into an empty folder. False if it is not what `pack` makes."""
    with suppress(zlib.error, ValueError, OSError):
        content = zlib.decompressobj().decompress(packed, 2 * MOST_BYTES)
        files = msgspec.msgpack.decode(content, type=dict[str, bytes])
        paths = map(PurePosixPath, files)
        if len(files) <= MOST_FILES and not any(p.is_absolute() or ".." in p.parts for p in paths):
            write(files, folder)
            return True
    return False


def write(files: Mapping[str, bytes], folder: str) -> None:
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _walk(folder: str, under: str = "") -> Iterator[tuple[str, os.stat_result]]:
    if not stat.S_ISDIR(os.lstat(folder).st_mode):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            yield under + entry.name, entry.stat(follow_symlinks=False)
            yield from _walk(entry.path, f"{under}{entry.name}/")
