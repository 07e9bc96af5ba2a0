"""Signed webhooks: requests that prove who sent them by their content, with no bearer token."""

from collections.abc import Awaitable, Callable, Mapping

from treadle.contracts.records import Record


class HookRequest(Record, frozen=True):
    name: str  # from the path, /hooks/{kind}/{name}
    headers: Mapping[str, str]  # by lower-case name
    body: bytes  # just as it was sent


class HookReply(Record, frozen=True):
    status: int = 200
    body: bytes = b""
    media_type: str = "application/json"


# Raises Unauthenticated for a bad signature. All that it committed is on disk before the reply.
Hook = Callable[[HookRequest], Awaitable[HookReply]]
