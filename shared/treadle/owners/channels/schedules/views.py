"""A schedule as people and models see it."""

from itertools import chain, islice

from treadle.contracts.schedules import FiringView, ScheduleView
from treadle.owners.channels.schedules.documents import Schedule
from treadle.owners.channels.schedules.wording import in_words

SHOWN_TIMES = 5


def view_of(schedule: Schedule, now: float) -> ScheduleView:
    asked, timing, origin = schedule.asked, schedule.timing, schedule.origin
    upcoming: list[int] = []
    if schedule.next and not schedule.paused:  # the first is in the past if it is overdue
        later = timing.following(max(now, schedule.next))
        upcoming = list(islice(chain([schedule.next], later), SHOWN_TIMES))
    return ScheduleView(
        schedule_id=schedule.id,
        name=schedule.name,
        status=schedule.status,
        reason=schedule.paused,
        when=in_words(timing),
        timezone=timing.zone,
        kind=schedule.kind,
        text=asked.prompt or asked.goal or asked.graph or "",
        conversation=(origin.title or origin.conversation) if origin else None,
        project_id=schedule.project,
        if_missed=asked.if_missed,
        created=timing.local(schedule.created),
        created_by=schedule.caller.principal,
        next=[timing.local(instant) for instant in upcoming],
        firings=[
            FiringView(
                it.number, timing.local(it.due), it.result, it.reason, it.missed, it.by_hand, it.run
            )
            for it in schedule.firings
        ],
    )
