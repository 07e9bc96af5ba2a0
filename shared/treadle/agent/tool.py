"""What a tool is: a struct of its arguments, with a method that does the work."""

import os
from hashlib import sha256
from typing import ClassVar

import msgspec

from treadle.agent.context import bytes_for
from treadle.agent.files import Files, ToolError
from treadle.agent.turn import Turn
from treadle.contracts.graph import TaggedPath
from treadle.contracts.models import Image
from treadle.contracts.records import Record
from treadle.contracts.turns import Concern, FileChange, Job

MOST_RESULT_BYTES = 40_000
RESULT_SHARE_OF_WINDOW = 0.2
MOST_CHANGED_FILE_BYTES = 32 * 2**20


class Answer(Record, frozen=True):
    text: str
    is_error: bool = False
    concern: Concern | None = None
    output: TaggedPath | None = None
    image: Image | None = None
    job: Job | None = None
    touched: str | None = None  # a path, whose folders may have instructions of their own


def result_bytes(turn: Turn) -> int:
    """The most that one result should hold."""
    return min(MOST_RESULT_BYTES, bytes_for(turn.context.window * RESULT_SHARE_OF_WINDOW))


class Arguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    description: ClassVar[str]
    for_reviewers: ClassVar[bool] = False  # and so for every agent that only reads


class Tool(Arguments, frozen=True):
    """Unless it has effects, it is simply run again when a crash loses its result."""

    parallel: ClassVar[bool] = False  # slow, so run beside its neighbours that are too
    has_effects: ClassVar[bool] = False  # its intent is saved first, and it never runs twice

    async def run(self, turn: Turn, call_id: str) -> Answer:
        """Raise ToolError for a wrong call, or TurnOver to end or suspend the turn."""
        raise NotImplementedError


class FileTool(Arguments, frozen=True):
    """Gives one file new content, exactly once."""

    done: ClassVar[str]  # the result's verb
    path: str

    def rewrite(self, old: bytes | None) -> bytes:
        """The new content, from the old and the arguments alone. None is a missing file."""
        raise NotImplementedError

    def plan(self, files: Files) -> FileChange:
        if self.path.endswith("/"):
            raise ToolError(f"{self.path} names a folder. Give a file's path.")
        old = self.content_in(files)
        return FileChange(self.path, hash_of(old), sha256(self.rewrite(old)).hexdigest())

    def land(self, files: Files, change: FileChange, *, recovering: bool) -> Answer:
        temporary = temporary_for(change)
        if recovering:
            files.discard_beside(self.path, temporary)
        old = self.content_in(files)
        now = hash_of(old)
        if now not in (change.before, change.after):
            raise ToolError(
                f"Something else changed {self.path} while this call was under way, so it may or "
                "may not hold your change. It was left as it is. Read it before you go on."
            )
        if now != change.after:
            files.replace(self.path, self.rewrite(old), temporary)
        return Answer(f"{self.done} {self.path}.", touched=os.path.dirname(self.path))

    def content_in(self, files: Files) -> bytes | None:
        try:
            file = files.open(self.path, write=True)
        except FileNotFoundError:
            return None
        with file:
            size = os.fstat(file.fileno()).st_size
            if size > MOST_CHANGED_FILE_BYTES:
                raise ToolError(
                    f"{self.path} is over {MOST_CHANGED_FILE_BYTES >> 20} MiB, the most that file "
                    "tools change. Use exec."
                )
            files.expect(size)
            return file.read(size)


def temporary_for(change: FileChange) -> str:
    return f".treadle-{change.after[:16]}.tmp"


def hash_of(content: bytes | None) -> str | None:
    return None if content is None else sha256(content).hexdigest()
