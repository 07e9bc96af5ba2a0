"""When a schedule fires. An instant is whole seconds since 1970, and a wall time has no zone."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from treadle.contracts.records import Record

DAY = 86_400


class Timing(Record, frozen=True):
    """With no `seconds`, `days` or `cron`, it fires once, at `first`."""

    zone: str
    first: int = 0
    seconds: int = 0  # of elapsed time
    days: int = 0  # on the calendar, at the time of day of `wall`
    wall: datetime | None = None  # as asked for: the first may have fallen in a skipped hour
    cron: str = ""

    @property
    def repeats(self) -> bool:
        return bool(self.seconds or self.days or self.cron)

    def local(self, instant: float) -> datetime:
        return datetime.fromtimestamp(int(instant), ZoneInfo(self.zone))

    def next(self, after: float) -> int | None:
        if self.cron:
            return _next_by_cron(self.cron, ZoneInfo(self.zone), int(after))
        if after < self.first:
            return self.first
        if self.seconds:
            return self.first + (int(after - self.first) // self.seconds + 1) * self.seconds
        if self.wall:
            zone, step = ZoneInfo(self.zone), timedelta(days=self.days)
            wall = self.wall + step * (int(after - self.first) // (self.days * DAY))
            while (instant := first_instant(wall, zone)) <= after:
                wall += step
            return instant
        return None

    def following(self, after: float) -> Iterator[int]:
        while (instant := self.next(after)) is not None:
            yield (after := instant)


def wall_time(instant: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(instant, zone).replace(tzinfo=None, fold=0)


def instants(wall: datetime, zone: ZoneInfo) -> list[int]:
    """When clocks show this: never in a skipped hour, and twice in a doubled one."""
    both = {int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1)}
    return sorted(instant for instant in both if wall_time(instant, zone) == wall)


def first_instant(wall: datetime, zone: ZoneInfo) -> int:
    """When clocks first show this, or jump past it."""
    while not (found := instants(wall, zone)):
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return found[0]


def _next_by_cron(line: str, zone: ZoneInfo, after: int) -> int | None:
    """cronsim is given wall times only. With a zone, it can answer with the past in a doubled
    hour, and it steps over firings where clocks change by half an hour."""
    time_of_day = not any(field.startswith("*") for field in line.split()[:2])
    # Clocks that are about to go back will show earlier times again.
    start = min(wall_time(after, zone), wall_time(after + DAY, zone) - timedelta(days=1))
    later: list[int] = []
    for wall in CronSim(line, start):
        found = [first_instant(wall, zone)] if time_of_day else instants(wall, zone)
        later += [instant for instant in found if instant > after]
        if found and found[0] > after:
            break
    return min(later, default=None)
