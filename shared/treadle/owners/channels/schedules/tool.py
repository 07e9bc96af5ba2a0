"""The assistant's `schedule` tool. What it makes speaks in the conversation that it was made in."""

from collections.abc import Callable
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta

from treadle.contracts import schedules as ops
from treadle.contracts.api import Name, Text
from treadle.contracts.chat_tools import ChatTool, ToolContext, chat_tool
from treadle.contracts.errors import Forbidden, NotFound
from treadle.contracts.graph import Spec
from treadle.contracts.records import changed
from treadle.contracts.schedules import CreateSchedule, ScheduleRef, ScheduleView
from treadle.contracts.text import clip
from treadle.owners.channels.schedules.service import Schedules
from treadle.owners.channels.schedules.work import CHECKLIST

SUMMARY = (
    "Have yourself prompted later in this conversation, and manage such schedules. To create one, "
    "give `prompt` and one of `at`, `every` and `cron`. A time of day needs the person's "
    "`timezone`: ask, and do not guess. For standing checks that should stay silent unless "
    f"something needs attention, list them in {CHECKLIST} and give `heartbeat`, with no `prompt`."
)
CHANGES = {"pause": ops.PAUSE_SCHEDULE, "resume": ops.RESUME_SCHEDULE}


class Arguments(Spec, frozen=True):
    action: Literal["create", "list", "pause", "resume", "delete"]
    id: Annotated[str, Meta(description="The schedule to pause, resume or delete.")] = ""
    prompt: Annotated[
        Text | None, Meta(description="What you will be told then. Make it complete in itself.")
    ] = None
    heartbeat: bool = False
    at: ops.At = None
    every: ops.Every = None
    cron: ops.Cron = None
    timezone: ops.Zone = None
    name: Name | None = None


def schedule_tool(schedules: Schedules, is_time_kept: Callable[[], bool]) -> ChatTool:
    async def call(context: ToolContext, given: Arguments) -> str:
        done = await act(context, given)
        return done if is_time_kept() else f"{done}\n\n{ops.NO_SERVER}. Tell the person so."

    async def act(context: ToolContext, given: Arguments) -> str:
        if given.action in ("create", "resume") and context.scheduled:
            # Or a schedule could keep itself, and its bill, going with nobody there.
            raise Forbidden(f"You can {given.action} a schedule only in answer to a person.")
        if given.action == "create":
            caller = changed(context.caller, request_id=sha256(context.key.encode()).hexdigest())
            fields = "name", "at", "every", "cron", "timezone", "prompt", "heartbeat"
            request = CreateSchedule(**{field: getattr(given, field) for field in fields})
            return _described(await schedules.create(caller, request, context.origin))
        visible = await schedules.visible_in(context.origin)
        if given.action == "list":
            return "\n\n".join(map(_described, visible)) or "This person has no schedules here."
        if not any(it.schedule_id == given.id for it in visible):
            raise NotFound(f"This person has no schedule {clip(given.id, 100)!r} here. List them.")
        if given.action == "delete":
            await context.call(ops.DELETE_SCHEDULE, ScheduleRef(given.id))
            return "It is deleted."
        return _described(await context.call(CHANGES[given.action], ScheduleRef(given.id)))

    return chat_tool("schedule", SUMMARY, Arguments, call, has_effects=False)


def _described(view: ScheduleView) -> str:
    lines = [f"{view.schedule_id}: {view.name}", f"{view.when}, in {view.timezone}"]
    lines.append(f"Status: {view.status}. {view.reason or ''}".strip())
    lines += [f"Next: {time:%A %Y-%m-%d %H:%M}" for time in view.next[:2]]
    lines += [f"Last: {it.result}. {it.reason or ''}".strip() for it in view.firings[:1]]
    return "\n".join([*lines, f"{view.kind.capitalize()}: {clip(view.text, 400)}".rstrip(": ")])
