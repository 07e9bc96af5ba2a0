"""What every adapter needs to take input: order, patience, and reading a webhook."""

import asyncio
import hmac
import logging
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any, TypeVar

import msgspec

from treadle.contracts.channel import Intake, Pressed, Said, Undeliverable
from treadle.contracts.errors import (
    BadInput,
    Overloaded,
    StaleWrite,
    StorageFailed,
    TreadleError,
    Unauthenticated,
    Unavailable,
)
from treadle.platforms.chat.remote import TokenRefused

T = TypeVar("T")
log = logging.getLogger("treadle.chat")

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30.0
TRIES_AT_A_FAULT = 3
MOST_WAITING = 10_000
NOTICE_SECONDS = 2.0
REPLAY_SECONDS = 300
NOT_TAKEN = "I could not take that in. Please send it again."


async def pause(tries: int, error: Exception) -> None:
    usual = min(FIRST_WAIT_SECONDS * 2 ** min(tries, 20), LONGEST_WAIT_SECONDS)
    asked = error.retry_after if isinstance(error, Overloaded) else 0
    await asyncio.sleep(max(asked, usual * random.uniform(0.5, 1)))


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Outlasts a passing failure of the platform or of the store."""
    tries = count()
    while True:
        try:
            return await call()
        except TokenRefused as error:
            raise BadInput(str(error)) from None
        except (Overloaded, Unavailable, StorageFailed, StaleWrite) as error:
            log.warning("%s Trying again.", error)
            await pause(next(tries), error)


async def connecting(call: Callable[[], Awaitable[T]]) -> T:
    """For a call that a listener cannot do without."""
    try:
        return await patiently(call)
    except Undeliverable as error:
        raise BadInput(str(error)) from None


async def hand_over(intake: Intake, heard: Said | Pressed) -> str | None:
    """An input that always fails is refused to its sender, or it would block its room for ever."""
    for tries in range(TRIES_AT_A_FAULT):
        try:
            return await patiently(partial(intake, heard))
        except Exception as error:
            log.exception("Input %s was not stored.", heard.key)
            await pause(tries, error)
    return NOT_TAKEN


async def if_possible(call: Awaitable[object]) -> None:
    """For what is not worth failing for, such as a notice about an input that is stored."""
    try:
        async with asyncio.timeout(NOTICE_SECONDS):
            await call
    except (TreadleError, TimeoutError) as error:
        log.warning("Going on without a notice, status or bookmark: %r", error)


def if_readable(read: Callable[..., T], *given: object) -> T | None:
    """Reading it again would not help, so it must not hold up what follows."""
    try:
        return read(*given)
    except BadInput as error:
        log.warning("%s", error)
        return None


class Lanes:
    """Jobs of one key run in order, and the keys side by side."""

    def __init__(self) -> None:
        self._last: dict[object, asyncio.Task[None]] = {}
        self._all: set[asyncio.Task[None]] = set()

    @property
    def full(self) -> bool:
        return len(self._all) >= MOST_WAITING

    def add(self, key: object, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        task = self._last[key] = asyncio.create_task(self._run(key, self._last.get(key), job))
        self._all.add(task)
        task.add_done_callback(self._all.discard)

    async def drain(self, seconds: float | None = None) -> None:
        """Waits for the jobs added so far."""
        if self._all:
            await asyncio.wait(self._all.copy(), timeout=seconds)

    async def close(self) -> None:
        for task in self._all:
            task.cancel()
        await self.drain()

    async def _run(
        self, key: object, before: asyncio.Task[None] | None, job: Callable[[], Awaitable[None]]
    ) -> None:
        try:
            if before:
                await asyncio.wait([before])
                del before  # or a busy lane would keep every task that it ever ran
            await job()
        except Exception:
            log.exception("An input could not be handled.")
        finally:
            if self._last.get(key) is asyncio.current_task():
                del self._last[key]


def decoded(body: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"The request's body cannot be read: {error}.") from None


def check_fresh(timestamp: str) -> None:
    if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 12):
        raise Unauthenticated("The request is not signed with a time, in seconds since 1970.")
    if abs(time.time() - int(timestamp)) > REPLAY_SECONDS:
        raise Unauthenticated(
            f"The request was signed more than {REPLAY_SECONDS} s from now. Check both clocks."
        )


def same_secret(given: str, right: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, right)


def no_webhooks() -> Unauthenticated:
    return Unauthenticated('This channel takes no webhooks. Set its mode to "webhook".')


def wrong_signature(setting: str) -> Unauthenticated:
    return Unauthenticated(f"The request's signature is wrong. Check the channel's {setting}.")
