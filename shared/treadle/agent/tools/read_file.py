import os
from typing import Annotated, BinaryIO

from msgspec import Meta

from treadle.agent.files import Files, ToolError, with_files
from treadle.agent.pictures import kind_of, shown
from treadle.agent.tool import Answer, Tool, result_bytes
from treadle.agent.turn import Turn
from treadle.contracts.records import changed
from treadle.contracts.text import counted

MOST_SKIPPED_BYTES = 2**30
CHUNK_BYTES = 2**16


class ReadFile(Tool, frozen=True):
    description = (
        "Read a text file or see a picture. Long text comes in pages: offset is the first line, "
        "counted from 1, and limit is the number of lines."
    )
    for_reviewers = True

    path: str
    offset: Annotated[int, Meta(ge=0)] = 1
    limit: Annotated[int, Meta(ge=1)] = 2000

    async def run(self, turn: Turn, call_id: str) -> Answer:
        answer = await with_files(turn.workspace.place, self.path, lambda f: self._read(f, turn))
        return changed(answer, touched=os.path.dirname(self.path))

    def _read(self, files: Files, turn: Turn) -> Answer:
        with files.open(self.path) as file:
            size, start = os.fstat(file.fileno()).st_size, file.read(8000)
            if b"\0" not in start:
                if self.offset > 1:
                    files.expect(size)
                return Answer(self._page(file, size, result_bytes(turn)))
            if kind_of(start):
                files.expect(size)
                file.seek(0)
                return shown(turn, self.path, file)
        raise ToolError(
            f"{self.path} is binary, or not UTF-8 ({counted(size, 'byte')}), and is not a PNG, "
            "JPEG, GIF or WebP picture. Use exec to inspect or convert it."
        )

    def _page(self, file: BinaryIO, size: int, most: int) -> str:
        first = max(self.offset, 1)
        self._seek_line(file, first)
        page = file.read(most + 1)
        if not page:
            return f"[{self.path} {'has fewer lines than that' if size else 'is empty'}.]"

        end = lines = 0
        while lines < self.limit and (after := page.find(b"\n", end, most) + 1):
            end, lines = after, lines + 1
        if end == len(page) or (len(page) <= most and lines < self.limit):
            end, note = len(page), ""
        elif lines:
            note = f"[Lines {first} to {first + lines - 1}. Go on with offset={first + lines}.]"
        else:
            end = most
            note = (
                f"\n[Line {first} is cut at {counted(most, 'byte')}: use exec to see the rest of "
                f"it. The next line is at offset={first + 1}.]"
            )
        return page[:end].decode("utf-8-sig", errors="replace") + note

    def _seek_line(self, file: BinaryIO, number: int) -> None:
        file.seek(0)
        skip = number - 1
        while skip and (chunk := file.read(CHUNK_BYTES)):
            if (breaks := chunk.count(b"\n")) >= skip:
                file.seek(-len(chunk.split(b"\n", skip)[-1]), os.SEEK_CUR)
                return
            skip -= breaks
            if file.tell() > MOST_SKIPPED_BYTES:
                raise ToolError(f"Line {number} is past the first GiB of {self.path}. Use exec.")
