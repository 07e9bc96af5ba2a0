"""Running a reply's tool calls, so that a crash at any point repeats no effect.

An effect waits for a save, and that save holds every earlier result. So a result that was lost
belongs to a call after which nothing has happened, and it can be worked out again.
"""

import asyncio
import time
from collections import deque
from functools import partial

from treadle.agent.files import Files, ToolError, with_files
from treadle.agent.history import OUTCOME_UNKNOWN
from treadle.agent.notes import notes_on_the_way
from treadle.agent.tool import Answer, FileTool, Tool, result_bytes
from treadle.agent.tools import parse
from treadle.agent.turn import Turn
from treadle.contracts.models import ToolCall, ToolResult
from treadle.contracts.text import clip
from treadle.contracts.turns import Answered, FileChange, Intended

MOST_AT_ONCE = 4
NOTE_BYTES = 500  # a tool's own note on what it left out comes on top of its bound

Waiting = deque[tuple[ToolCall, Tool | FileTool | ToolError]]


async def answer_calls(turn: Turn) -> None:
    calls = turn.history.unanswered.values()
    waiting: Waiting = deque((call, parse(call, turn)) for call in calls)
    while waiting:
        tool = waiting[0][1]
        if isinstance(tool, FileTool):
            await _change_files(turn, waiting)
        elif isinstance(tool, ToolError):
            record_answer(turn, waiting.popleft()[0], tool)
        elif tool.parallel:
            await _run_together(turn, waiting)
        else:
            await run_call(turn, waiting.popleft()[0], tool, asyncio.Lock())


def refuse_calls(turn: Turn, reason: str) -> None:
    for call in list(turn.history.unanswered.values()):
        record_answer(turn, call, ToolError(reason))


async def _change_files(turn: Turn, waiting: Waiting) -> None:
    """Land the next changes under one save, up to the first that may depend on one of them."""
    place = turn.workspace.place
    batch: list[tuple[ToolCall, FileTool, FileChange, bool]] = []  # the last: is it recovered?
    targets: set[str] = set()

    def plan(tool: FileTool, files: Files) -> tuple[FileChange, str]:
        # Some file systems take names that differ in case as one.
        return tool.plan(files), "/".join(files.resolve(tool.path)[1]).casefold()

    while waiting and isinstance(tool := waiting[0][1], FileTool):
        call = waiting[0][0]
        intent = turn.history.intents.get(call.id)
        if intent and intent.change:
            batch.append((waiting.popleft()[0], tool, intent.change, True))
            break
        try:
            change, target = await with_files(place, tool.path, partial(plan, tool))
        except ToolError as error:
            if not batch:
                record_answer(turn, waiting.popleft()[0], error)
                return
            break  # it may be right once the batch has landed
        if target in targets:
            break
        targets.add(target)
        turn.add(Intended(time.time(), call.id, change))
        batch.append((waiting.popleft()[0], tool, change, False))

    await turn.save()
    for call, tool, change, recovering in batch:
        started = time.monotonic()
        land = partial(tool.land, change=change, recovering=recovering)
        try:
            record_answer(turn, call, await with_files(place, tool.path, land), started)
        except ToolError as error:
            record_answer(turn, call, error, started)


async def _run_together(turn: Turn, waiting: Waiting) -> None:
    group: deque[tuple[ToolCall, Tool]] = deque()
    while waiting and isinstance(tool := waiting[0][1], Tool) and tool.parallel:
        group.append((waiting.popleft()[0], tool))
    saving = asyncio.Lock()

    async def lane() -> None:
        while group:
            await run_call(turn, *group.popleft(), saving)

    try:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(min(len(group), MOST_AT_ONCE)):
                lanes.create_task(lane())
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def run_call(turn: Turn, call: ToolCall, tool: Tool, saving: asyncio.Lock) -> None:
    if call.id in turn.history.intents:
        record_answer(turn, call, ToolError(OUTCOME_UNKNOWN))
        return
    if tool.has_effects or tool.parallel:
        async with saving:
            if tool.has_effects:
                turn.add(Intended(time.time(), call.id))
            if tool.has_effects or turn.reply_unsaved:
                await turn.save()
    started = time.monotonic()
    try:
        record_answer(turn, call, await tool.run(turn, call.id), started)
    except ToolError as error:
        record_answer(turn, call, error, started)
    if tool.has_effects:
        async with saving:
            await turn.save()


def record_answer(
    turn: Turn, call: ToolCall, answer: Answer | ToolError, started: float | None = None
) -> None:
    if isinstance(answer, ToolError):
        answer = Answer(str(answer), is_error=True)
    text = clip(turn.workspace.redact(answer.text), result_bytes(turn) + NOTE_BYTES)
    result = ToolResult(call.id, text, answer.is_error, answer.image)
    seconds = 0.0 if started is None else time.monotonic() - started
    path = None if turn.agent.own_prompt else answer.touched
    notes = notes_on_the_way(turn, path) if path else ()
    reported = answer.concern, answer.output, notes, answer.job
    turn.add(Answered(time.time(), call.name, result, seconds, *reported))
