"""Socket Mode. The SDK keeps the connection, and acknowledges nothing on its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import aiohttp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from treadle.contracts.channel import Intake, Pressed, Said
from treadle.contracts.errors import BadInput
from treadle.platforms.chat.adapters.slack.api import answer
from treadle.platforms.chat.adapters.slack.events import heard_in
from treadle.platforms.chat.inbound import Lanes, connecting, hand_over, if_readable

# The SDK logs the socket's address, which holds a ticket.
QUIET = logging.Logger("slack", logging.CRITICAL)


class Socket(SocketModeClient):
    def __init__(
        self,
        app_token: str,
        client: AsyncWebClient,
        bot: str,
        intake: Intake,
        notify: Callable[[Said | Pressed, str | None], Awaitable[None]],
    ) -> None:
        super().__init__(app_token, QUIET, client)
        self.proxy = client.proxy  # the SDK's own choice ignores NO_PROXY
        self._bot, self._intake, self._notify = bot, intake, notify
        self._lanes = Lanes()
        self._refusal: asyncio.Future[BadInput] = asyncio.Future()
        self.socket_mode_request_listeners.append(self._take)

    async def run(self) -> None:
        first = asyncio.create_task(self.connect())  # type: ignore[no-untyped-call]
        try:
            raise await asyncio.shield(self._refusal)
        finally:
            first.cancel()
            await self._lanes.close()
            await self.close()  # type: ignore[no-untyped-call]

    async def issue_new_wss_url(self) -> str:
        """The SDK would retry a revoked token for ever."""
        ask = partial(self.web_client.apps_connections_open, app_token=self.app_token)
        try:
            return str((await connecting(lambda: answer(ask())))["url"])
        except BadInput as error:
            if not self._refusal.done():
                self._refusal.set_result(BadInput(f"app_token: {error}"))
            raise

    async def _take(self, _: object, request: SocketModeRequest) -> None:
        heard = if_readable(heard_in, request.payload, self._bot)
        if not heard:
            await self._acknowledge(request)
        elif not self._lanes.full:  # otherwise Slack sends it again
            self._lanes.add(heard.place, partial(self._store, request, heard))

    async def _store(self, request: SocketModeRequest, heard: Said | Pressed) -> None:
        notice = await hand_over(self._intake, heard)
        await self._acknowledge(request)
        await self._notify(heard, notice)

    async def _acknowledge(self, request: SocketModeRequest) -> None:
        with suppress(aiohttp.ClientError, OSError):  # it comes again, and is dropped by its key
            await self.send_socket_mode_response({"envelope_id": request.envelope_id})
