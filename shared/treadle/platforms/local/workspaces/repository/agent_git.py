"""The throwaway .git of a tree, there so that git works in the sandbox. The host never reads it."""

import os
import re
from collections.abc import Iterable

from treadle.platforms.local.workspaces import disk
from treadle.platforms.local.workspaces.repository.host_git import HostGit

_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tautocrlf = {autocrlf}
\teol = {eol}
[user]
\tname = Treadle agent
\temail = agent@localhost
[gc]
\tauto = 0
"""
# The index holds pointers, so without this every LFS file would show as modified.
_LFS_CONFIG = """\
[filter "lfs"]
\tclean = git-lfs clean -- %f
\tsmudge = git-lfs smudge --skip -- %f
\tprocess = git-lfs filter-process --skip
\trequired = false
"""


def write_agent_git(target: bytes, git: HostGit, head: str, excluded: Iterable[bytes]) -> None:
    """`target` must not exist. `excluded` are paths that a snapshot leaves out."""
    origin = git.origin
    config = _CONFIG.format(
        autocrlf=origin.settings.get("core.autocrlf", "false"),
        eol=origin.settings.get("core.eol", "native"),
    )
    rules = [
        disk.read_if_any(origin.settings["core.excludesfile"]),
        disk.read_if_any(f"{origin.common}/info/exclude"),
        *(
            b"/" + re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", path).replace(b"\n", b"?")
            for path in excluded
        ),
    ]
    files = {
        b"HEAD": b"ref: refs/heads/work\n",
        b"refs/heads/work": f"{head}\n".encode(),
        b"config": (config + _LFS_CONFIG * os.path.isdir(origin.lfs)).encode(),
        b"index": disk.read(git.index_of(head)),
        b"info/exclude": b"\n".join(rules) + b"\n",
        b"objects/info/alternates": os.fsencode("\n".join(origin.objects) + "\n"),
    }
    if shallow := disk.read_if_any(f"{origin.common}/shallow"):
        files[b"shallow"] = shallow
    for folder in (b"", *sorted(disk.folders_above(files))):
        os.mkdir(target + b"/" + folder)
    for name, content in files.items():
        with open(target + b"/" + name, "xb") as file:
            file.write(content)
