"""What a backup holds: a .tar.gz of its manifest, the database, and then files of the home."""

import re

from treadle.contracts.records import View

FORMAT = 1
KIND = "treadle-backup"
MANIFEST, DATABASE = "manifest.json", "treadle.db"
FOLDERS = "secrets", "conversations", "projects", "queues", "workspaces"
MOST_PATH_BYTES = 800
STAMP_HEADER = "comment"  # holds a file's stamp, under a name that every tar passes over

TREE = re.compile(r"workspaces/[^/]+/trees/[^/]+")
# Treadle makes these again.
DISPOSABLE = re.compile(
    r"workspaces/[^/]+/(checks|spares|trees/[^/]+/(?!(work|private|contents|tenancy)\Z)[^/]+)"
)
# Whole outputs and a harness's own files, in which no secret is hidden.
UNREDACTED = re.compile(
    r"(workspaces|conversations)/[^/]+/(trees/[^/]+/private|private/[^/]+)/(given|harness[^/]*)"
)
_AGENTS_FILE = re.compile(
    r"((workspaces|conversations)/[^/]+/(trees/[^/]+/(work|private)|private/[^/]+|workspace)"
    r"|projects/[^/]+/[^/]+/[^/]+)/"
)
_KEY = re.compile(r"workspaces/[^/]+/keys/[^/]+")


class Manifest(View, frozen=True):
    kind: str
    format: int
    database_format: int
    treadle: str  # the release that made it
    created: str
    home: str  # where it was
    secrets: bool
    entries: int  # after this one
    bytes: int  # unpacked
    unfinished_runs: int


def may_link(path: str, target: str) -> bool:
    """Only among an agent's files, where Treadle follows no link, and from a key to its tree."""
    return bool(_AGENTS_FILE.match(path) or (_KEY.fullmatch(path) and target.isalnum()))
