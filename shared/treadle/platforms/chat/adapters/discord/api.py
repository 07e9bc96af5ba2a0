"""discord.py's HTTP client at the channel's own address, with its errors as the port's."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import aiohttp
import discord
from discord.gateway import DiscordWebSocket
from discord.http import HTTPClient, Route
from yarl import URL

from treadle.contracts.echoes import without_echoes
from treadle.platforms.chat import remote

T = TypeVar("T")

LONGEST_WAIT_SECONDS = 30.0  # the SDK waits out a shorter limit itself, and allows no less


class Http(HTTPClient):
    """The SDK keeps its addresses in globals, which two channels could not share."""

    def __init__(self, api: URL) -> None:
        super().__init__(
            asyncio.get_running_loop(),
            proxy=remote.proxy_for(api),
            max_ratelimit_timeout=LONGEST_WAIT_SECONDS,
        )
        self._api = str(api).rstrip("/")

    async def request(self, route: Route, **options: Any) -> Any:
        route.url = self._api + route.url.removeprefix(Route.BASE)
        timeout = aiohttp.ClientTimeout(total=remote.TRANSFER_SECONDS)
        return await super().request(route, timeout=timeout, **options)

    async def ws_connect(self, url: str, *, compress: int = 0) -> aiohttp.ClientWebSocketResponse:
        if URL(url).host == DiscordWebSocket.DEFAULT_GATEWAY.host:
            gateway = await self.request(Route("GET", "/gateway/bot"))
            url = str(URL(gateway["url"]).with_query(URL(url).query))
        return await super().ws_connect(url, compress=compress)


class Api:
    def __init__(self, url: URL, token: str) -> None:
        self.url, self.token = url, token
        self._http: Http | None = None
        self._signing_in = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()

    async def call(
        self, method: str, path: str, ids: dict[str, str] | None = None, **options: Any
    ) -> Any:
        http = await self._signed_in()
        # Cancelled while it waits out a global limit, the SDK would never send again.
        route = Route(method, path, metadata=None, **(ids or {}))
        task = asyncio.create_task(translated(http.request(route, **options), self.token))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        if self._http:
            await self._http.close()

    async def _signed_in(self) -> Http:
        async with self._signing_in:
            if not self._http:
                http = Http(self.url)
                try:
                    await translated(http.static_login(self.token), self.token)
                except BaseException:
                    await http.close()
                    raise
                self._http = http
            return self._http


async def translated(call: Coroutine[Any, Any, T], token: str) -> T:
    try:
        with remote.reaching("Discord"):
            return await call
    except discord.LoginFailure:
        raise remote.failure("Discord", 401, "the bot's token is wrong") from None
    except discord.RateLimited as error:
        raise remote.rate_limited("Discord", error.retry_after) from None
    except discord.HTTPException as error:
        detail = without_echoes(error.text, [token])
        raise remote.failure("Discord", error.status, detail, error.response.headers) from None
