"""A View, as bind mounts over an image."""

import csv
import io
import os
from contextlib import suppress
from pathlib import Path

from treadle.platforms.local.sandbox import system
from treadle.platforms.local.sandbox.folders import Folders, clear_temp
from treadle.platforms.local.sandbox.view import Access, View, within

_Mounts = dict[str, tuple[str, Access]]  # by the path inside: the host's path, and the access


def of_view(view: View, folders: Folders, scratch: str) -> list[str]:
    """What is hidden is covered with a folder in `scratch`. Podman would copy it into a tmpfs."""
    mounts = _by_every_name(view)
    for path in {"/", "/etc", "/tmp", *system.FOLDERS} & mounts.keys():
        del mounts[path]  # those are the image's own
    for cover in clear_temp(folders.temp, list(mounts), {}):
        mounts[cover] = cover, "hide"
    words = bind(folders.temp, "/tmp", writable=True)
    stand_ins = {"/tmp": folders.temp}
    for number, (path, (source, access)) in enumerate(sorted(mounts.items())):
        above = max((it for it in (*mounts, "/tmp") if it != path and within(path, it)), default="")
        if above in stand_ins:  # or the runtime would make it, as root or not at all
            _make_like(source, stand_ins[above] + path.removeprefix(above))
        if access == "hide":
            _make_like(source, stand_ins.setdefault(path, f"{scratch}/cover-{number}"))
        words += bind(stand_ins.get(path, source), path, writable=access == "write")
    return words


def bind(source: str, target: str, *, writable: bool = False) -> list[str]:
    """Both runtimes read the option as CSV, so a comma or a quote in a path stays in it."""
    fields = ["type=bind", f"source={source}", f"target={target}"] + ["readonly"] * (not writable)
    csv.writer(line := io.StringIO()).writerow(fields)
    return ["--mount", line.getvalue().removesuffix("\r\n")]


def _by_every_name(view: View) -> _Mounts:
    """No link can be added to an image, so what one leads to is mounted in its place as well."""
    mounts: _Mounts = {path: (path, access) for path, access in view.rules()}
    for link, _ in reversed(view.links()):
        real = os.path.realpath(link)
        inside = {link + it.removeprefix(real): mounts[it] for it in mounts if within(it, real)}
        if (access := view.access(real)) != "hide":
            inside[link] = real, access
        mounts |= inside
    return mounts


def _make_like(model: str, path: str) -> None:
    """Neither call follows a link at the end of `path`, where a command may have left one."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileExistsError):
        if os.path.isdir(model):
            os.mkdir(path)
        else:
            Path(path).touch(exist_ok=False)
