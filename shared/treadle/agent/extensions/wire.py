"""HTTP to an MCP server: to a checked address, with a fresh token, and a bound on each answer."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2

from treadle.contracts.addresses import is_public
from treadle.contracts.echoes import without_echoes
from treadle.contracts.errors import TreadleError

MOST_ANSWER_BYTES = 8 * 2**20


class Wire(httpx2.AsyncHTTPTransport):
    """The SDK follows no redirect to another origin, so every request here is for the server."""

    def __init__(self, token: Callable[[], Awaitable[str]] | None, *, named: bool) -> None:
        super().__init__()
        self._token, self._named = token, named
        self._sent: set[str] = set()
        self.refusal: str | None = None  # the SDK does not pass on a status

    def redact(self, text: str) -> str:
        return without_echoes(text, self._sent, "[redacted]")

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, headers, extensions = request.url, request.headers.copy(), dict(request.extensions)
        headers["Accept-Encoding"] = "identity"  # so that the bound is on what memory holds
        try:
            if not self._named:
                extensions["sni_hostname"] = url.host
                url = url.copy_with(host=await public_address(url.host))
            if self._token:
                headers["Authorization"] = f"Bearer {await self._fresh_token(self._token)}"
        except (TreadleError, OSError) as error:
            raise httpx2.ConnectError(str(error)) from None
        onward = httpx2.Request(
            request.method, url, headers=headers, stream=request.stream, extensions=extensions
        )
        response = await super().handle_async_request(onward)
        if request.method == "POST":
            refused = response.status_code in (401, 403)
            self.refusal = (
                f"It answered {response.status_code}: check its secret" if refused else None
            )
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)
        return response

    async def _fresh_token(self, redeem: Callable[[], Awaitable[str]]) -> str:
        token = (await redeem()).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise TreadleError("Its secret is not a token: one line of ASCII. Set it again")
        self._sent.add(token)
        return token


async def public_address(host: str) -> str:
    """The connection is made to this very address, so the name cannot change in between."""
    found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    addresses = [str(entry[4][0]) for entry in found]
    if not all(map(is_public, addresses)):
        raise TreadleError(
            f"{host} has a private address, which no wildcard allows. "
            "The operator can name it in full in network.allow"
        )
    return addresses[0]


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MOST_ANSWER_BYTES:
                raise httpx2.ReadError(f"Its answer is over {MOST_ANSWER_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
