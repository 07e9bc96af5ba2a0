"""Anthropic's messages API."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from treadle.agent.models.endpoint import Api, Endpoint
from treadle.agent.models.failures import ErrorAnswer, Passing, refusal
from treadle.agent.models.history import NO_TEXT, exchanges, or_else, plain_name
from treadle.agent.models.remote import Dialect, Format, RemoteProvider
from treadle.agent.models.sse import DONE
from treadle.agent.models.wire import counted, decode, encode, encoded_tools, mended, tool_calls
from treadle.contracts.models import Effort, ModelChoice, ModelRequest, Reply, Tokens, ToolResult

Block = dict[str, Any]
BREAKPOINT = {"type": "ephemeral"}
# Models before 4.6 take a budget of tokens, and later ones an effort.
BY_BUDGET = r"claude-(3-|[a-z]+-4($|[-.][015]($|\D)|[-@]\d{8}))"
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}


class Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class Delta(Struct):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class Event(Struct):
    """An event of the stream, or a whole message."""

    type: str = ""
    index: int | None = None
    message: "Event | None" = None
    content: list[Block] | None = None
    content_block: Block | None = None
    delta: Delta | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    error: Any = None


_event = msgspec.json.Decoder(Event, strict=False)
_tools = encoded_tools(
    lambda tool: {
        "name": tool.name,
        "description": tool.description,
        "input_schema": tool.parameters,
    }
)


class MessageReader:
    def __init__(self) -> None:
        self.finished = False
        self.text: list[str] = []
        self._stop_reason = ""
        self._blocks: list[tuple[Block, dict[str, list[str]]]] = []  # as started, and its pieces
        self._by_index: dict[int | None, dict[str, list[str]]] = {}
        self._counts: dict[str, int] = {}

    def take(self, data: bytes) -> None:
        if data == DONE:  # some gateways add it
            return
        event = decode(data, _event)
        if event.error:
            raise ErrorAnswer.in_stream(event.error)
        event = event.message or event
        if event.usage:  # the counts are running totals
            counts = msgspec.structs.asdict(event.usage).items()
            self._counts.update({key: count for key, count in counts if count and count > 0})
        for block in event.content or ():
            self._start(None, block)
        if event.content_block:
            self._start(event.index, event.content_block)
        if event.type == "content_block_delta" and event.delta:
            if event.index not in self._by_index:
                self._start(event.index, {"type": "text"})
            if event.delta.text:
                self.text.append(event.delta.text)
            for field, piece in msgspec.structs.asdict(event.delta).items():
                if piece:
                    self._by_index[event.index].setdefault(field, []).append(piece)
        if reason := event.stop_reason or (event.delta and event.delta.stop_reason):
            self._stop_reason, self.finished = reason, True
        elif event.type == "message_stop" and self._blocks:
            self.finished = True

    def reply(self) -> Reply:
        if self._stop_reason == "refusal":
            raise refusal("a refusal")
        if self._stop_reason == "schema_enforcement_failed":
            raise Passing(f"it broke off the reply ({self._stop_reason})")
        cut_off = self._stop_reason in ("max_tokens", "model_context_window_exceeded")
        layout: list[Block] = []
        found = []
        for block, pieces in self._blocks:
            for field, parts in pieces.items():
                block[field] = f"{block.get(field) or ''}{''.join(parts)}"
            if block.get("type") == "tool_use":
                arguments = block.get("partial_json") or encode(block.get("input") or {}).decode()
                found.append((str(block.get("id") or ""), str(block.get("name") or ""), arguments))
                layout.append({"type": "tool_use"})
            elif block.get("type") == "text":
                layout.append({"type": "text", "text": str(block.get("text") or "")})
            # Thinking that was cut off has no signature, and would be refused.
            elif not (cut_off and block.get("type") == "thinking" and not block.get("signature")):
                layout.append(block)
        plain = all(block.get("type") in ("text", "tool_use") for block in layout)
        return Reply(
            text=mended("".join(block["text"] for block in layout if block.get("type") == "text")),
            calls=tool_calls(found),
            tokens=self._tokens(),
            cut_off=cut_off,
            opaque=None if plain else mended(layout),
        )

    def _start(self, index: int | None, block: Block) -> None:
        pieces: dict[str, list[str]] = {}
        self._by_index[index] = self._by_index[None] = pieces
        self._blocks.append((block, pieces))
        if block.get("type") == "text" and block.get("text"):
            self.text.append(str(block["text"]))

    def _tokens(self) -> Tokens | None:
        count = self._counts.get
        read, written = count("cache_read_input_tokens", 0), count("cache_creation_input_tokens", 0)
        whole = count("input_tokens", 0) + read + written
        return counted(whole, count("output_tokens", 0), read, written) if whole else None


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _content(result: ToolResult) -> str | list[Block]:
    if not (image := result.image):
        return result.text
    source = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return [_text(result.text), {"type": "image", "source": source}]


def _assistant(reply: Reply, uses: Iterator[Block]) -> list[Block]:
    """Thinking must go back in its old place among the text and the calls."""
    blocks: list[Block] = []
    for block in reply.opaque if isinstance(reply.opaque, list) else [_text(reply.text)]:
        if block.get("type") == "tool_use":
            blocks += filter(None, [next(uses, None)])
        elif block.get("type") != "text" or or_else(block["text"], ""):
            blocks.append(block)
    blocks += uses
    if not blocks or blocks[-1].get("type") not in ("text", "tool_use"):
        blocks.append(_text(NO_TEXT))
    return blocks


def _messages(request: ModelRequest) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    ids: set[str] = set()
    for reply, answered, texts in exchanges(request.messages):
        uses: list[Block] = []
        results: list[Block] = []
        for call, result in answered:
            use_id = plain_name(call.id)
            while use_id in ids:  # this API wants them unique in the whole conversation
                use_id = f"{use_id}_{len(ids)}"
            ids.add(use_id)
            arguments = msgspec.Raw(call.arguments)
            uses.append({"type": "tool_use", "id": use_id, "name": call.name, "input": arguments})
            content = _content(result)
            results.append({"type": "tool_result", "tool_use_id": use_id, "content": content})
            if result.is_error:
                results[-1]["is_error"] = True
        if reply:
            messages.append({"role": "assistant", "content": _assistant(reply, iter(uses))})
        messages.append({"role": "user", "content": [*results, *map(_text, texts)]})
    return messages


def _thinking(name: str, effort: Effort, cap: int) -> dict[str, Any]:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if not re.search(BY_BUDGET, name):
        level = "low" if effort == "minimal" else effort
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
    # It comes out of the cap, and the answer needs its share.
    budget = min(BUDGETS.get(effort, cap), cap * 3 // 4)
    if budget < BUDGETS["minimal"]:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _body(model: ModelChoice, request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
    messages = _messages(request)
    system = [_text(request.system)] if or_else(request.system, "") else []
    # Nothing follows a summary's request, so caching it would only cost more.
    if "cache_control" not in dialect.without and not request.speaker.summarising:
        # The system prompt's breakpoint covers the tools too. The API looks back only 20
        # blocks from the latest, so the previous request's breakpoint is repeated.
        for block in (*system, *(message["content"][-1] for message in messages[-3::2])):
            block["cache_control"] = BREAKPOINT
    body = {"model": model.name, "max_tokens": dialect.cap(request), "stream": True}
    if request.tools:
        body["tools"] = _tools(request.tools)
    if system:
        body["system"] = system
    if model.effort:
        body |= _thinking(model.name, model.effort, dialect.cap(request))
    return body | {"messages": messages}


class Anthropic(RemoteProvider):
    name = "anthropic"
    own_names = "claude"
    nicknames: ClassVar = {
        "claude": "claude-sonnet-4-6",
        "sonnet": "claude-sonnet-4-6",
        "opus": "claude-opus-4-6",
        "haiku": "claude-haiku-4-5",
    }
    api = Api(
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        default_url="https://api.anthropic.com",
        path="/v1/messages",
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
    )
    output_caps: ClassVar = {"claude-3-5": 8192, "claude-3-(haiku|sonnet|opus)": 4096}

    def format_of(self, model: ModelChoice, endpoint: Endpoint) -> Format:
        return Format(_body, MessageReader, ("cache_control",))


PROVIDER = Anthropic
