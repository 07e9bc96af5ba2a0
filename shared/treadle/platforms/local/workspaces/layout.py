"""Where things are kept in Treadle's home. Plain strings, since --out runs ask for every task."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

from treadle.contracts.messages import is_conversation


class Layout:
    def __init__(self, home: Path) -> None:
        self.home = os.path.realpath(home)

    def run(self, run: str) -> str:
        # A conversation's files are for keeps, so they lie where no sweep looks.
        return f"{self.home}/{'conversations' if is_conversation(run) else 'workspaces'}/{run}"

    def caches(self, site_path: str) -> str:
        if site_path.startswith(f"{self.home}/projects/"):  # one run's: use its project's
            site_path = site_path.rpartition("/")[0]
        return f"{self.home}/caches/{_short_name(site_path)}"


@lru_cache(maxsize=32)
def _short_name(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
