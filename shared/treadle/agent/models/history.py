"""Puts any history into the shape that the strictest provider accepts.

What is sent for a message never depends on later turns, so a provider's prompt cache stays valid.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treadle.agent.models.wire import encode, is_object
from treadle.contracts.models import ChatMessage, Reply, ToolCall, ToolResult
from treadle.contracts.records import changed
from treadle.contracts.text import clip

NO_TEXT = "(no text)"
_not_in_names = re.compile("[^A-Za-z0-9_-]")


class Exchange(NamedTuple):
    """A reply and what answered it. Only the first has no reply. No text is blank."""

    reply: Reply | None
    answered: list[tuple[ToolCall, ToolResult]]
    texts: list[str]


def exchanges(messages: Sequence[ChatMessage]) -> Iterator[Exchange]:
    reply: Reply | None = None
    results: dict[str, ToolResult | None] = {}  # for each of its calls
    texts: list[str] = []
    for message in messages:
        if isinstance(message, Reply):
            yield _exchange(reply, results, texts)
            reply, results, texts = message, {call.id: None for call in message.calls}, []
        elif not isinstance(message, ToolResult):
            texts.append(or_else(message.text, NO_TEXT))
        elif message.call_id in results:
            results[message.call_id] = message
        else:
            texts.append(f"The result of an earlier tool call:\n{message.text}")
    yield _exchange(reply, results, texts)


def or_else(text: str, stand_in: str) -> str:
    return text if text and not text.isspace() else stand_in


def plain_name(text: str) -> str:
    return _not_in_names.sub("_", text)[:64] or "_"


def _exchange(
    reply: Reply | None, results: dict[str, ToolResult | None], texts: list[str]
) -> Exchange:
    calls = reply.calls if reply else ()
    answered = [(_sendable(call), _result(call, results[call.id])) for call in calls]
    return Exchange(reply, answered, texts if texts or answered else ["Continue."])


def _sendable(call: ToolCall) -> ToolCall:
    arguments = call.arguments
    if not is_object(arguments):
        arguments = encode({"invalid_json": clip(arguments, 2000)}).decode()
    return ToolCall(call.id, plain_name(call.name), arguments)


def _result(call: ToolCall, result: ToolResult | None) -> ToolResult:
    if result is None:
        return ToolResult(call.id, "This call has no recorded result.", is_error=True)
    return result if or_else(result.text, "") else changed(result, text="(no output)")
