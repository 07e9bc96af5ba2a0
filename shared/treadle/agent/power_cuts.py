"""Writing again what a power cut took from a turn. Its record was flushed; its files were not."""

import os
from collections import defaultdict
from contextlib import suppress
from functools import partial

import msgspec

from treadle.agent.files import Files, ToolError, with_files
from treadle.agent.tool import FileTool, hash_of, temporary_for
from treadle.agent.tools import builtin_tool
from treadle.agent.turn import Turn
from treadle.contracts.models import ToolCall
from treadle.contracts.text import clip
from treadle.contracts.turns import Answered, FileChange, Intended, Replied

Write = tuple[FileTool, FileChange]


async def restore_writes(turn: Turn) -> None:
    """The agent is told of a file that cannot be rebuilt, or that a command may have meant so."""
    place, lost = turn.workspace.place, []
    by_file: dict[str, list[Write]] = defaultdict(list)
    before_a_command: set[str] = set()
    for write in _effects(turn):
        if write is None:
            before_a_command.update(by_file)
            continue
        with suppress(ToolError):
            name = os.path.join(".", *Files(place).resolve(write[0].path)[1])
            by_file[name].append(write)
            before_a_command.discard(name)
    for name, writes in by_file.items():
        restore = partial(_restore, writes=writes, may_write=name not in before_a_command)
        with suppress(ToolError):  # it is no file any more, which no power cut does
            if not await with_files(place, name, restore):
                lost.append(name.removeprefix("./"))
    if lost:
        turn.tell(
            "[The machine restarted during your turn, and may have lost its last writes. These "
            f"files do not hold what your calls wrote: {clip(', '.join(lost), 4_000)}. Unless a "
            "command of yours changed them, write them again. Check what your last commands did.]"
        )


def _effects(turn: Turn) -> list[Write | None]:
    """The turn's changes to files, in order. None stands for a command."""
    calls: dict[str, ToolCall] = {}
    effects: dict[tuple[int, str], Write | None] = {}
    reply = 0  # some models give every reply's calls the same ids
    for step in turn.log.steps[turn.log.turn_start :]:
        match step:
            case Replied():
                calls, reply = {call.id: call for call in step.reply.calls}, reply + 1
            case Intended(change=None):
                effects[reply, step.call_id] = None
            case Intended(change=FileChange() as change) if call := calls.get(step.call_id):
                tool = builtin_tool(call.name, msgspec.json.decode(call.arguments))
                assert isinstance(tool, FileTool)
                effects[reply, step.call_id] = tool, change
            case Answered() if step.result.is_error and effects.get((reply, step.result.call_id)):
                del effects[reply, step.result.call_id]
    return list(effects.values())


def _restore(files: Files, writes: list[Write], may_write: bool) -> bool:
    """False if the file is as a power cut leaves one, missing, empty or older, and stays so."""
    tool, last = writes[-1]
    content = tool.content_in(files)
    now = hash_of(content)
    if now == last.after or (content and all(now != change.before for _, change in writes)):
        return True
    for tool, change in writes if may_write else ():
        with suppress(ToolError):
            if hash_of(new := tool.rewrite(content)) == change.after:
                content = new
    if content is None or hash_of(content) != last.after:
        return False
    files.discard_beside(tool.path, temporary_for(last))
    files.replace(tool.path, content, temporary_for(last))
    return True
