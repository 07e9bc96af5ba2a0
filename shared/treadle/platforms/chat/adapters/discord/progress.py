"""How far Discord has been read. It keeps no queue for a bot, so what was missed is looked up."""

from datetime import UTC, datetime, timedelta

import msgspec
from discord.utils import snowflake_time, time_snowflake

LOOK_BACK = timedelta(hours=24)
OVERLAP = timedelta(seconds=10)  # events of different rooms may overtake each other
MOST_DIRECT_ROOMS = 1000
MOST_RECENT = 4000


class Progress(msgspec.Struct):
    after: int = 0  # no message up to this id is still to be read
    recent: set[int] = set()  # later ones that have been
    direct: list[str] = []  # Discord will not list a bot's direct rooms; the latest is last

    @classmethod
    def parse(cls, text: str | None) -> "Progress":
        if text:
            return msgspec.json.decode(text, type=cls)
        return cls(time_snowflake(datetime.now(UTC)))

    def note_direct(self, room: str) -> None:
        self.direct = [*(other for other in self.direct if other != room), room]
        del self.direct[:-MOST_DIRECT_ROOMS]

    def start(self) -> int:
        return max(self.after, time_snowflake(datetime.now(UTC) - LOOK_BACK))

    def advance(self, newest: int) -> None:
        """Every message that had arrived by `newest` is stored."""
        self.after = max(self.after, time_snowflake(snowflake_time(newest) - OVERLAP))
        self.recent = {message for message in self.recent if message > self.after}

    def text(self) -> str:
        self.recent = set(sorted(self.recent)[-MOST_RECENT:])
        return msgspec.json.encode(self).decode()
