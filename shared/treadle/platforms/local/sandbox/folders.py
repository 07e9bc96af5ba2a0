"""A Place's private folders. Commands can write there, so nothing here follows a link."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from treadle.contracts.workspaces import Place
from treadle.platforms.local.sandbox.view import within

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Folders:
    def __init__(self, place: Place) -> None:
        self.root = os.path.abspath(place.root)
        self.cache = os.path.abspath(place.cache)
        self.home = os.path.abspath(f"{place.private}/home")
        self.temp = os.path.abspath(f"{place.private}/tmp")
        self.given = os.path.abspath(f"{place.private}/given")  # by the host, to be read inside
        self.writable = (self.root, self.home, self.temp, self.cache)

    def make(self) -> None:
        for folder in (self.home, self.temp, self.given, self.cache):
            if os.path.islink(folder) or os.path.isfile(folder):
                os.unlink(folder)
            os.makedirs(folder, 0o700, exist_ok=True)
            if os.lstat(folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
                os.chmod(folder, 0o700)


@contextmanager
def opened(top: str, *names: str) -> Iterator[int]:
    """A descriptor for the folder `top/names`, which is made if need be."""
    folder = os.open(top, _FOLDER)
    try:
        for name in names:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def seed(top: str, path: str, text: str, *, replace: bool = False) -> None:
    """Put a file at `top/path`, unless a command has put something in the way."""
    if not replace and os.path.lexists(f"{top}/{path}"):
        return
    *parents, name = path.split("/")
    draft = f".{os.urandom(8).hex()}"
    with suppress(OSError), opened(top, *parents) as folder:
        try:
            with open(os.open(draft, NEW_FILE, 0o600, dir_fd=folder), "wb") as file:
                file.write(os.fsencode(text))
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)


def clear_temp(temp: str, mounts: Sequence[str], links: dict[str, str]) -> list[str]:
    """Make way for what is shown under /tmp. Returns the folders there to cover.

    The sandbox would otherwise make mount points along a path that an earlier command could have
    turned into a link to anywhere on the host.
    """
    under = [path for path in (*mounts, *links) if within(os.path.dirname(path), "/tmp")]
    covers = []
    for name in {path.split("/")[2] for path in under}:
        outside, inside = f"/tmp/{name}", f"{temp}/{name}"
        if os.path.islink(inside) or (os.path.isfile(inside) and os.path.isdir(outside)):
            os.unlink(inside)
        if outside in links:
            os.symlink(links[outside], inside)
        elif outside not in mounts:
            covers.append(outside)
    return covers
