"""The sign of work in a thread. Slack keeps it for an hour, even past a reply, unless cleared."""

import asyncio

from slack_sdk.web.async_client import AsyncWebClient

from treadle.contracts.channel import Place
from treadle.platforms.chat.adapters.slack.api import answer
from treadle.platforms.chat.inbound import if_possible

SHOWN_SECONDS = 60.0


class Statuses:
    def __init__(self, client: AsyncWebClient) -> None:
        self._client = client
        self._timers: dict[Place, asyncio.Task[None]] = {}

    async def show(self, place: Place) -> None:
        if not place.thread:  # Slack shows it nowhere else
            return
        await self._set(place, "processing")  # refused unless the app is declared as an agent
        if old := self._timers.get(place):
            old.cancel()
        self._timers[place] = asyncio.create_task(self._expire(place))

    async def clear(self, place: Place) -> None:
        if timer := self._timers.pop(place, None):
            timer.cancel()
            await if_possible(self._set(place, "active"))

    async def close(self) -> None:
        await asyncio.gather(*map(self.clear, list(self._timers)))

    async def _expire(self, place: Place) -> None:
        await asyncio.sleep(SHOWN_SECONDS)
        del self._timers[place]
        await if_possible(self._set(place, "active"))

    async def _set(self, place: Place, status: str) -> None:
        call = self._client.agents_sessions_setStatus(
            channel_id=place.room, thread_ts=place.thread, status=status
        )
        await answer(call)
