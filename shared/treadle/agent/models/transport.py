"""One connection pool for every model call, and the retries."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from email.utils import mktime_tz, parsedate_tz

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from treadle.agent.models.endpoint import Endpoint
from treadle.agent.models.failures import ErrorAnswer, Passing, meaning
from treadle.agent.models.remote import Reader
from treadle.agent.models.sse import Events
from treadle.agent.models.wire import mended
from treadle.contracts.errors import Unavailable, WorkFailed
from treadle.contracts.models import Listener, ModelChoice, Reply

TRIES = 5
LONGEST_WAIT_SECONDS = 60.0
CONNECT_SECONDS = 15.0
GRACE_SECONDS = 5.0  # for the token counts, which follow the end of the reply
MOST_UNSENT = 128  # requests that hold their whole body while they wait for a connection
MOST_ERROR_BYTES = 64 * 2**10
MOST_STREAM_BYTES = 64 * 2**20  # each token comes wrapped in about 300 bytes
MOST_REPLY_CHARACTERS = 4_000_000


class Transport:
    def __init__(self, backoff_seconds: float, stall_seconds: float) -> None:
        self._backoff, self._stall = backoff_seconds, stall_seconds
        self._sending = asyncio.Semaphore(MOST_UNSENT)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "treadle"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def ask(
        self,
        endpoint: Endpoint,
        model: ModelChoice,
        body: Callable[[], bytes],
        reader: Callable[[], Reader],
        listener: Listener | None,
    ) -> Reply:
        tries = 0
        while True:
            tries += 1
            try:
                with _Heard(listener, reader) if listener else nullcontext(reader) as new_reader:
                    return await self._ask_once(endpoint, body, new_reader)
            except ErrorAnswer as answer:
                failure = meaning(answer, endpoint, str(model))
            except Passing as passing:
                failure = passing.with_traceback(None)
            except (aiohttp.ClientError, OSError) as error:
                failure = self._network_failure(error, endpoint)
            # Raised out here so that no unredacted error is chained to it.
            if not isinstance(failure, Passing):
                raise failure
            if tries == TRIES:
                raise Unavailable(
                    f"{model} gave no reply in {TRIES} tries at {endpoint.shown}: "
                    f"{endpoint.quote(str(failure)).rstrip('.')}. "
                    f"Try again later, or check {endpoint.url_variable}."
                )
            await asyncio.sleep(wait_seconds(self._backoff, tries, failure.retry_after))

    async def _ask_once(
        self, endpoint: Endpoint, body: Callable[[], bytes], new_reader: Callable[[], Reader]
    ) -> Reply:
        reader = None
        await self._sending.acquire()
        payload = _SentOnce(self._sending)
        try:
            async with asyncio.timeout(self._stall) as deadline:
                response = await self._session.post(
                    endpoint.url,
                    data=payload.holding(body()),
                    headers=endpoint.headers,
                    proxy=endpoint.proxy,
                    allow_redirects=False,
                )
                async with response:
                    if response.status >= 300:
                        raise await _error_answer(response)
                    reader = new_reader()
                    await self._read(response.content, reader, deadline)
        except (aiohttp.ClientError, OSError):
            # A whole reply is paid for, however badly its connection ends.
            if not (reader and reader.finished):
                raise
        finally:
            payload.let_go()
        if not (reader and reader.finished):
            raise Passing("the stream ended before the reply did")
        reply = reader.reply()
        if len(reply.text) + sum(len(c.arguments) for c in reply.calls) > MOST_REPLY_CHARACTERS:
            raise _too_long(f"{MOST_REPLY_CHARACTERS:,} characters")
        return reply

    async def _read(
        self, content: aiohttp.StreamReader, reader: Reader, deadline: asyncio.Timeout
    ) -> None:
        events, size, ending = Events(), 0, False
        while chunk := await content.readany():
            size += len(chunk)
            if size > MOST_STREAM_BYTES:
                raise _too_long(f"{MOST_STREAM_BYTES // 2**20} MiB as sent")
            for data in events.feed(chunk):
                reader.take(data)
            if not ending and not content.at_eof():
                ending = reader.finished
                patience = min(GRACE_SECONDS, self._stall) if ending else self._stall
                deadline.reschedule(asyncio.get_running_loop().time() + patience)
        for data in events.end():
            reader.take(data)

    def _network_failure(self, error: Exception, endpoint: Endpoint) -> Exception:
        cause = endpoint.quote(str(error))
        if isinstance(error, aiohttp.ClientSSLError):
            return Unavailable(
                f"No secure connection to {endpoint.shown}: {cause}. Check "
                f"{endpoint.url_variable}. To trust a private authority, set SSL_CERT_FILE."
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy in HTTPS_PROXY answered {error.status}"
            if error.status >= 500:
                return Passing(cause)
            return Unavailable(f"No way to {endpoint.shown}: {cause}. Check it, and NO_PROXY.")
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return Passing(f"the proxy in HTTPS_PROXY or HTTP_PROXY failed ({cause})")
        if isinstance(error, aiohttp.ClientPayloadError):
            return Passing("the stream ended before the reply did")
        if isinstance(error, TimeoutError) and not cause:
            return Passing(f"it was silent for {self._stall:g} seconds")
        return Passing(cause or type(error).__name__)


class _Heard:
    """One try's reader, which passes the text on as it comes."""

    def __init__(self, listener: Listener, new_reader: Callable[[], Reader]) -> None:
        self._listener, self._reader = listener, new_reader()
        self.text, self.reply = self._reader.text, self._reader.reply
        self.finished = False
        self._told = 0

    def __enter__(self) -> Callable[[], Reader]:
        return lambda: self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure and self._told:
            self._listener.restart()

    def take(self, data: bytes) -> None:
        self._reader.take(data)
        self.finished = self._reader.finished
        news = "".join(self.text[self._told :])
        # Half a surrogate pair waits for its other half.
        if news and (self.finished or not "\ud800" <= news[-1] <= "\udbff"):
            self._told = len(self.text)
            self._listener.write(mended(news))


class _SentOnce(aiohttp.Payload):
    """Lets go of its bytes once sent, so that a waiting call holds no copy of its history."""

    _autoclose = True

    def __init__(self, slot: asyncio.Semaphore) -> None:
        super().__init__(b"", content_type="application/json")
        self._slot: asyncio.Semaphore | None = slot

    def holding(self, body: bytes) -> "_SentOnce":
        self._value, self._size = body, len(body)
        return self

    def let_go(self) -> None:
        self._value = b""
        if self._slot:
            self._slot.release()
            self._slot = None

    async def write(self, writer: AbstractStreamWriter) -> None:
        body = self._value
        self.let_go()
        await writer.write(body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


def wait_seconds(backoff: float, tries: int, retry_after: float | None) -> float:
    if retry_after == 0:
        return 0
    # The jitter keeps agents that were refused together from coming back together.
    usual = backoff * 2.0 ** (tries - 1) * random.uniform(0.75, 1.25)
    asked = min(retry_after or 0, LONGEST_WAIT_SECONDS) * random.uniform(1, 1.1)
    return max(usual, asked)


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    text = headers.get("Retry-After", "")
    try:
        if milliseconds := headers.get("Retry-After-Ms"):
            seconds = float(milliseconds) / 1000
        else:
            seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(text)) else float(text)
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None


async def _error_answer(response: aiohttp.ClientResponse) -> ErrorAnswer:
    try:
        body = await response.content.readexactly(MOST_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        body = shorter.partial
    wait = retry_after_seconds(response.headers)
    return ErrorAnswer(response.status, body.decode(errors="replace"), wait)


def _too_long(limit: str) -> WorkFailed:
    return WorkFailed(f"The model's reply passed the limit of {limit}. Set its max_output_tokens.")
