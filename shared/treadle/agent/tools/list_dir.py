import os
from itertools import islice

from treadle.agent.files import Files, with_files
from treadle.agent.tool import Answer, Tool, result_bytes
from treadle.agent.turn import Turn

MOST_ENTRIES = 100_000
BYTES_PER_ENTRY = 500  # listing one takes about as long as reading this much


class ListDir(Tool, frozen=True):
    description = "List a folder. Folders end in / and symlinks in @."
    for_reviewers = True

    path: str = "."

    async def run(self, turn: Turn, call_id: str) -> Answer:
        names = await with_files(turn.workspace.place, self.path, self._names)
        listing, most = b"\n".join(names), result_bytes(turn)
        if len(listing) > most:
            listing = listing[:most].rpartition(b"\n")[0]
            listing += b"\n[There are more entries. Use exec with find or ls to narrow them down.]"
        text = listing.decode(errors="replace") or f"[{self.path} is empty.]"
        return Answer(text, touched=self.path)

    def _names(self, files: Files) -> list[bytes]:
        names: list[bytes] = []
        with files.entries(self.path) as entries:
            for entry in islice(entries, MOST_ENTRIES):
                files.expect(len(names) * BYTES_PER_ENTRY)
                mark = "@" if entry.is_symlink() else "/" if entry.is_dir() else ""
                names.append(os.fsencode(entry.name + mark))
        return sorted(names)
