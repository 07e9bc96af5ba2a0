"""OpenAI's Responses API. The server keeps nothing: its reasoning goes back to it, encrypted."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from treadle.agent.models.failures import ErrorAnswer, Passing, refusal
from treadle.agent.models.history import NO_TEXT, Exchange, exchanges, or_else
from treadle.agent.models.remote import STALE_REASONING, Dialect, Format
from treadle.agent.models.sse import DONE
from treadle.agent.models.wire import counted, data_url, decode, encoded_tools, mended, tool_calls
from treadle.contracts.models import ModelChoice, ModelRequest, Reply, Tokens, ToolResult

Item = dict[str, Any]
LEAST_CAP = 16
OUR_FAULT = r"invalid_(prompt|.*image|encrypted)|image|policy|mismatch"  # in an error's code


class Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: Details | None = None
    output_tokens_details: Details | None = None


class Incomplete(Struct):
    reason: str | None = None


class Event(Struct):
    """An event of the stream, or a whole response."""

    type: str = ""
    delta: Any = None
    item: Item | None = None
    response: "Event | None" = None
    status: str | None = None
    output: list[Item] | None = None
    incomplete_details: Incomplete | None = None
    usage: Usage | None = None
    error: Any = None
    code: Any = None
    message: Any = None


_event = msgspec.json.Decoder(Event, strict=False)
# Left to its default, `strict` would make every optional argument a required one.
_tools = encoded_tools(
    lambda tool: {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
)


class ResponseReader:
    def __init__(self) -> None:
        self.finished = False
        self.text: list[str] = []
        self._items: list[Item] = []
        self._last = Event()

    def take(self, data: bytes) -> None:
        if data == DONE:  # some gateways add it
            return
        event = decode(data, _event)
        whole = event.response or event
        if whole.error or event.type == "error":
            raise _error(whole.error or {"code": event.code, "message": event.message})
        if event.type == "response.output_text.delta":
            self.text.append(str(event.delta or ""))
        elif event.type == "response.output_item.added" and event.item:
            if self.text and event.item.get("type") == "message":
                self.text.append("\n\n")
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)  # only now is its encrypted content whole
        elif whole.status in ("failed", "cancelled") and (event.response or not event.type):
            raise Passing(f"it broke off the reply ({whole.status})")
        elif whole.status in ("completed", "incomplete") and (event.response or not event.type):
            self.finished, self._last = True, whole
            self._items = self._items or whole.output or []
            if not self.text:
                self.text.append("\n\n".join(filter(None, map(_text_of, self._items))))

    def reply(self) -> Reply:
        last, items = self._last, self._items
        if last.incomplete_details and last.incomplete_details.reason == "content_filter":
            raise refusal("the provider's content filter")
        if any(part.get("type") == "refusal" for item in items for part in _parts(item)):
            raise refusal("a refusal")
        cut_off = last.status == "incomplete"
        calls = tool_calls(
            (str(it.get("call_id") or ""), str(it.get("name") or ""), str(it.get("arguments", "")))
            for it in items
            if it.get("type") == "function_call"
        )
        # Reasoning is refused without the item that it led to, which a cut may have taken.
        wanted = not cut_off and any(_is_thought(it) or it.get("phase") for it in items)
        return Reply(
            text=mended("".join(self.text)),
            calls=calls,
            tokens=_tokens(last.usage),
            cut_off=cut_off,
            opaque=mended({"output": items}) if wanted else None,
        )


def _error(error: Any) -> ErrorAnswer:
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.search(OUR_FAULT, code):
        return ErrorAnswer(400, json.dumps(error))
    return ErrorAnswer.in_stream(error)


def _parts(item: Item) -> list[Item]:
    content = item.get("content") if item.get("type") == "message" else None
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _text_of(item: Item) -> str:
    return "".join(str(part.get("text") or "") for part in _parts(item))


def _is_thought(item: Item) -> bool:
    return item.get("type") == "reasoning"


def _tokens(usage: Usage | None) -> Tokens | None:
    if not (usage and usage.input_tokens):
        return None
    read, written = usage.input_tokens_details or Details(), usage.output_tokens_details
    counts = usage.input_tokens, usage.output_tokens, read.cached_tokens, read.cache_write_tokens
    thought = written.reasoning_tokens if written else 0
    return counted(*counts, thought)


def _reply_items(exchange: Exchange, dialect: Dialect) -> list[Item]:
    reply, answered, _ = exchange
    if reply is None:
        return []
    kept: list[Item] = reply.opaque.get("output", []) if isinstance(reply.opaque, dict) else []
    # A thought that is only an id refers to something stored, and nothing is.
    if STALE_REASONING in dialect.without or not all(
        it.get("encrypted_content") or it.get("content") for it in kept if _is_thought(it)
    ):
        kept = []
    calls = (
        {"type": "function_call", "call_id": it.id, "name": it.name, "arguments": it.arguments}
        for it, _ in answered
    )
    items = [it | next(calls, {}) if it.get("type") == "function_call" else it for it in kept]
    while items and _is_thought(items[-1]):
        items.pop()
    if not items and (text := or_else(reply.text, "" if answered else NO_TEXT)):
        items.append({"type": "message", "role": "assistant", "content": text})
    return [*items, *calls]


def _result_item(result: ToolResult) -> Item:
    output: str | list[Item] = result.text
    if result.image:
        picture = {"type": "input_image", "image_url": data_url(result.image)}
        output = [{"type": "input_text", "text": result.text}, picture]
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _body(model: ModelChoice, request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
    items: list[Item] = []
    for exchange in exchanges(request.messages):
        items += _reply_items(exchange, dialect)
        items += (_result_item(result) for _, result in exchange.answered)
        items += ({"role": "user", "content": text} for text in exchange.texts)
    body: dict[str, Any] = {"model": model.name, "input": items, "store": False}
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        body["tools"] = _tools(request.tools)
    if model.effort:
        body["reasoning"] = {"effort": model.effort}
    optional = {
        "include": ["reasoning.encrypted_content"],
        "stream": True,
        "max_output_tokens": max(dialect.cap(request), LEAST_CAP),
    }
    return body | {key: value for key, value in optional.items() if key not in dialect.without}


RESPONSES = Format(_body, ResponseReader, ("include", "stream", STALE_REASONING), "/responses")
