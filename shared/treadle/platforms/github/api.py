"""GitHub's REST API: conditional reads, paging, retries, and both kinds of rate limit."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import aiohttp
import msgspec
from yarl import URL

from treadle.contracts.echoes import without_echoes
from treadle.contracts.forge import ForgeTrouble
from treadle.contracts.proxies import proxy_for
from treadle.contracts.text import clip
from treadle.platforms.github.shapes import Failure
from treadle.platforms.local.git.command import without_credentials

T = TypeVar("T")
Token = Callable[[], Awaitable[str]]

HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": "treadle",
}
RETRY_SECONDS = (0.5, 2.0)
REQUEST_SECONDS = 30
PATIENCE_SECONDS = 10  # a longer wait for a rate limit is spent with no process
SECONDARY_LIMIT_SECONDS = 60  # what GitHub asks for when it names no time
MOST_PAGES, MOST_REDIRECTS = 30, 3
MOST_LOG_BYTES, LOG_TAIL_BYTES = 100 * 2**20, 2**18
REMEMBERED_BYTES = 8 * 2**20


class Refused(Exception):
    """A status that the caller said it expects."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: str | None


class Page(NamedTuple):
    etag: str
    kept: bytes  # only the fields that are read, which are a small part of a reply
    next_page: str | None


@dataclass
class Allowance:
    """What GitHub counts against one credential. It asks for one request at a time."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    not_before: float = 0.0


class Memory:
    """The replies last seen, to ask again with their ETags. GitHub does not count a 304."""

    def __init__(self) -> None:
        self._pages: OrderedDict[object, Page] = OrderedDict()
        self._bytes = 0

    def get(self, key: object) -> Page | None:
        if key in self._pages:
            self._pages.move_to_end(key)
        return self._pages.get(key)

    def put(self, key: object, page: Page) -> None:
        if old := self._pages.pop(key, None):
            self._bytes -= _weight(old)
        self._pages[key] = page
        self._bytes += _weight(page)
        while self._bytes > REMEMBERED_BYTES:
            self._bytes -= _weight(self._pages.popitem(last=False)[1])


def _weight(page: Page) -> int:
    return len(page.kept) + 500


def open_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS)
    return aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())


@dataclass(frozen=True)
class Api:
    session: aiohttp.ClientSession
    url: str
    token: Token
    allowance: Allowance
    memory: Memory
    advice: str  # on where the credential is set
    forget: Callable[[], None] = lambda: None  # a token that GitHub no longer takes

    async def get(self, path: str, kind: type[T], expect: Collection[int] = ()) -> T:
        return (await self._page(self.url + path, kind, expect))[0]

    async def pages(self, path: str, kind: type[T], **query: str) -> list[T]:
        url: str | None = str(URL(self.url + path).with_query({**query, "per_page": 100}))
        pages: list[T] = []
        while url and len(pages) < MOST_PAGES:
            page, url = await self._page(url, kind, ())
            pages.append(page)
        if url:
            raise ForgeTrouble(f"{path} has over {MOST_PAGES * 100:,} entries, which is the limit.")
        return pages

    async def all(self, path: str, kind: type[T], **query: str) -> list[T]:
        pages = await self.pages(path, cast(type[list[T]], list.__class_getitem__(kind)), **query)
        return [item for page in pages for item in page]

    async def send(
        self, method: str, path: str, body: object, kind: type[T], expect: Collection[int] = ()
    ) -> T:
        """It may be sent more than once, so it must be harmless to repeat."""
        return _decoded(await self._ask(method, self.url + path, expect, body=body), kind)

    async def download(self, path: str) -> str:
        """The end of a file that GitHub keeps elsewhere, or nothing. No credential goes there."""
        with suppress(Refused, aiohttp.ClientError, TimeoutError, ValueError):
            reply = await self._ask("GET", self.url + path, (403, 404, 410))
            url = reply.headers.get("Location", "")
            async with self.session.get(url, proxy=proxy_for(url, os.environ)) as response:
                response.raise_for_status()
                tail, size = b"", 0
                async for chunk in response.content.iter_any():
                    tail = (tail + chunk)[-LOG_TAIL_BYTES:]
                    if (size := size + len(chunk)) > MOST_LOG_BYTES:
                        break
                return tail.decode(errors="replace")
        return ""

    async def _page(self, url: str, kind: type[T], expect: Collection[int]) -> tuple[T, str | None]:
        key = id(self.allowance), url
        known = self.memory.get(key)
        reply = await self._ask("GET", url, expect, etag=known.etag if known else None)
        if known and reply.status == 304:
            return msgspec.json.decode(known.kept, type=kind), known.next_page
        value = _decoded(reply, kind)
        if (etag := reply.headers.get("ETag")) and (reply.next_page or not _is_full(value)):
            self.memory.put(key, Page(etag, msgspec.json.encode(value), reply.next_page))
        return value, reply.next_page

    async def _ask(
        self,
        method: str,
        url: str,
        expect: Collection[int],
        *,
        body: object = None,
        etag: str | None = None,
    ) -> Reply:
        what = f"{method} {URL(url).path}"
        for pause in (*RETRY_SECONDS, None):
            token = await self.token()
            try:
                async with self.allowance.turn:
                    await self._wait_for_allowance()
                    reply = await self._follow(method, url, token, body, etag)
                    limited = self._note_limits(reply)
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = without_echoes(without_credentials(str(error)), [token])
                cause = cause or "it did not answer in time"
            else:
                if reply.status < 400:
                    return reply
                cause = clip(without_echoes(_message(reply), [token]), 1_000)
                if limited:
                    continue
                if reply.status in expect:
                    raise Refused(reply.status, cause)
                if reply.status < 500:
                    raise self._refusal(what, reply.status, cause)
                cause = f"{reply.status} {cause}"
            await asyncio.sleep(pause or 0)
        wait = max(self.allowance.not_before - time.time(), 0)
        raise ForgeTrouble(f"GitHub is not answering {what}: {cause}", wait)

    def _refusal(self, what: str, status: int, cause: str) -> ForgeTrouble:
        if status == 401:
            self.forget()
        advice = f" {self.advice}" if status in (401, 403, 404) else ""
        return ForgeTrouble(f"GitHub refused {what}: {status} {cause.rstrip('.')}.{advice}")

    async def _follow(
        self, method: str, url: str, token: str, body: object, etag: str | None
    ) -> Reply:
        """A repository that was renamed answers with a redirect."""
        headers = HEADERS | {"Authorization": f"Bearer {token}"}
        headers |= {"If-None-Match": etag} if etag else {}
        for _ in range(MOST_REDIRECTS):
            if not url.startswith(f"{self.url}/"):
                raise ForgeTrouble(f"GitHub sent us away from {self.url}. Check github.url.")
            proxy = proxy_for(url, os.environ)
            async with self.session.request(
                method, url, headers=headers, json=body, allow_redirects=False, proxy=proxy
            ) as response:
                link = response.links.get("next")
                after = str(link["url"]) if link else None
                reply = Reply(response.status, response.headers, await response.read(), after)
            if reply.status not in (301, 307):
                return reply
            url = reply.headers.get("Location", "")
        raise ForgeTrouble(f"GitHub keeps redirecting {method} {URL(url).path}.")

    async def _wait_for_allowance(self) -> None:
        if (wait := self.allowance.not_before - time.time()) > PATIENCE_SECONDS:
            until = time.strftime("%H:%M:%S UTC", time.gmtime(self.allowance.not_before))
            raise ForgeTrouble(f"GitHub's rate limit is used up until {until}.", wait)
        await asyncio.sleep(max(wait, 0))

    def _note_limits(self, reply: Reply) -> bool:
        """True if the request was refused for a rate limit."""
        headers, refused = reply.headers, reply.status in (403, 429)
        reset, after = headers.get("X-RateLimit-Reset", ""), headers.get("Retry-After", "")
        if refused and after.isdecimal():
            self.allowance.not_before = time.time() + int(after)
        elif headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            self.allowance.not_before = int(reset)
        elif refused and (reply.status == 429 or b"rate limit" in reply.body.lower()):
            self.allowance.not_before = time.time() + SECONDARY_LIMIT_SECONDS
        else:
            return False
        return refused


def _is_full(value: Any) -> bool:
    """Such a last page keeps its ETag when a page is added after it, so it is not remembered."""
    return isinstance(value, list) and len(value) == 100


def _decoded(reply: Reply, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ForgeTrouble(f"This reply is not GitHub's: {error}. Check github.url.") from None


def _message(reply: Reply) -> str:
    try:
        failure = msgspec.json.decode(reply.body, type=Failure)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return "with no reason given"
    causes = (it if isinstance(it, str) else it.message for it in failure.errors)
    return ": ".join(filter(None, (failure.message, *causes)))
