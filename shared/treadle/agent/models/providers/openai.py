"""OpenAI's chat completions, and the many servers that speak something close to it."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from treadle.agent.models.endpoint import Api, Endpoint
from treadle.agent.models.failures import ErrorAnswer, Passing, refusal
from treadle.agent.models.history import NO_TEXT, Exchange, exchanges, or_else
from treadle.agent.models.presets import Preset
from treadle.agent.models.remote import Dialect, Format, RemoteProvider
from treadle.agent.models.sse import DONE
from treadle.agent.models.wire import (
    counted,
    data_url,
    decode,
    encode,
    encoded_tools,
    is_object,
    mended,
    tool_calls,
)
from treadle.contracts.models import ModelChoice, ModelRequest, Reply, Tokens


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class CallDelta(Struct):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None


class Delta(Struct):
    content: str | list[dict[str, Any] | str] | None = None
    refusal: str | None = None
    tool_calls: list[CallDelta] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None


class Choice(Struct):
    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class PromptDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class CompletionDetails(Struct):
    reasoning_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


class Call(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    extra_content: Any = None


_chunk = msgspec.json.Decoder(Chunk, strict=False)
_tools = encoded_tools(lambda tool: {"type": "function", "function": msgspec.structs.asdict(tool)})


class CompletionReader:
    def __init__(self) -> None:
        self.finished = False
        self._began = False
        self._finish_reason = ""
        self.text: list[str] = []
        self._refused = False
        self._calls: list[Call] = []
        self._by_index: dict[int | None, Call] = {}
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[dict[str, Any]] = []
        self._extra_content: Any = None
        self._tokens: Tokens | None = None

    def take(self, data: bytes) -> None:
        if data == DONE:
            self.finished = self._began
            return
        chunk = decode(data, _chunk)
        choice = chunk.choices[0] if chunk.choices else None
        if error := chunk.error or (choice and choice.error):
            raise ErrorAnswer.in_stream(error)
        if chunk.usage and chunk.usage.prompt_tokens:
            self._tokens = _tokens(chunk.usage)
        if choice is None:
            return
        # Some servers repeat the whole message in the last chunk.
        if delta := choice.delta or (None if self._began else choice.message):
            self._add(delta)
        self._began = True
        if choice.finish_reason or (choice.message and not choice.delta):
            self._finish_reason = (choice.finish_reason or "stop").lower()
            self.finished = True

    def reply(self) -> Reply:
        if self._refused or self._finish_reason.startswith("content_filter"):
            raise refusal("a refusal" if self._refused else "the provider's content filter")
        if self._finish_reason in ("error", "abort", "insufficient_system_resource"):
            raise Passing(f"it broke off the reply ({self._finish_reason})")
        calls = tool_calls((call.id, call.name, "".join(call.arguments)) for call in self._calls)
        fields: dict[str, Any] = {key: "".join(parts) for key, parts in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = self._details
        if len(fields) > 1:
            fields.pop("reasoning", None)  # a copy of the others, for display
        if self._extra_content:
            fields["extra_content"] = self._extra_content
        pairs = zip(calls, self._calls, strict=True)
        extras = {call.id: given.extra_content for call, given in pairs if given.extra_content}
        return Reply(
            text=mended("".join(self.text)),
            calls=calls,
            tokens=self._tokens,
            cut_off=self._finish_reason in ("length", "max_tokens", "model_length"),
            opaque=mended({"message": fields, "calls": extras}) if fields or extras else None,
        )

    def _add(self, delta: Delta) -> None:
        for part in [delta.content] if isinstance(delta.content, str) else delta.content or ():
            if isinstance(part, str):
                self.text.append(part)
            elif part.get("type", "text") in ("text", "output_text"):
                self.text.append(str(part.get("text") or ""))
            elif part.get("type") == "refusal":
                self._refused = True
        self._refused |= bool(delta.refusal)
        for position, call in enumerate(delta.tool_calls or ()):
            self._add_call(call, position)
        if delta.reasoning_content is not None:
            self._reasoning.setdefault("reasoning_content", []).append(delta.reasoning_content)
        if delta.reasoning and isinstance(delta.reasoning, str):
            self._reasoning.setdefault("reasoning", []).append(delta.reasoning)
        for detail in delta.reasoning_details or ():
            self._add_detail(detail)
        self._extra_content = delta.extra_content or self._extra_content

    def _add_call(self, delta: CallDelta, position: int) -> None:
        function = delta.function or Function()
        call_id, name, arguments = str(delta.id or ""), function.name or "", function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else encode(arguments).decode()
        call = self._by_index.get(delta.index)
        if delta.index is None and call_id and not name:
            call = next((c for c in reversed(self._calls) if c.id == call_id), call)
        # An index or an id may be missing, or the same for every call, and some servers repeat
        # the name in every piece. So a name starts a call only with some other sign of one.
        if call is None or (
            name
            and call.name
            and (
                position > 0
                or name != call.name
                or (call_id and call.id and call_id != call.id)
                or (arguments.startswith("{") and is_object("".join(call.arguments)))
            )
        ):
            call = Call()
            self._calls.append(call)
        self._by_index[delta.index] = self._by_index[None] = call
        call.id, call.name = call.id or call_id, call.name or name
        call.arguments.append(arguments)
        call.extra_content = delta.extra_content or call.extra_content

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """A signature covers a whole block of reasoning, so its pieces are put back together."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            str(last.get("type"))
        )
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if field and same and not last.get("signature"):
            text = f"{last.get(field) or ''}{detail.get(field) or ''}"
            last.update({key: value for key, value in detail.items() if value}, **{field: text})
        else:
            self._details.append(detail)


def _tokens(usage: Usage) -> Tokens | None:
    details = usage.prompt_tokens_details or PromptDetails()
    prompt = max(usage.prompt_tokens or 0, 0)
    # Gemini and Grok bill for reasoning, but count it only in the total.
    output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt, 0)
    read, written = details.cached_tokens or 0, details.cache_write_tokens or 0
    thought = (usage.completion_tokens_details or CompletionDetails()).reasoning_tokens or 0
    return counted(prompt, output, read, written, thought)


def _messages(exchange: Exchange, dialect: Dialect) -> list[dict[str, Any]]:
    reply, answered, texts = exchange
    messages: list[dict[str, Any]] = []
    if reply:
        opaque = reply.opaque if isinstance(reply.opaque, dict) else {}
        fields = {k: v for k, v in opaque.get("message", {}).items() if k not in dialect.without}
        text = or_else(reply.text, "" if answered else NO_TEXT)
        messages.append({"role": "assistant", "content": text or None, **fields})
        for call, result in answered:
            function = {"name": call.name, "arguments": call.arguments}
            sent = {"id": call.id, "type": "function", "function": function}
            if extra := opaque.get("calls", {}).get(call.id):
                sent["extra_content"] = extra
            messages[0].setdefault("tool_calls", []).append(sent)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})
    # A tool's message holds only text, so its picture follows as the user's.
    parts: list[dict[str, Any]] = []
    for _, result in answered:
        if result.image:
            parts.append({"type": "text", "text": result.text})
            parts.append({"type": "image_url", "image_url": {"url": data_url(result.image)}})
    if parts or texts:  # as one message: many chat templates insist that the roles alternate
        said = [*parts, *({"type": "text", "text": text} for text in texts)] if parts else None
        messages.append({"role": "user", "content": said or "\n\n".join(texts)})
    return messages


class OpenAI(RemoteProvider):
    name = "openai"
    own_names = r"gpt|chatgpt-|codex-|o\d+(-|$)|ft:gpt"
    preset = Preset("https://api.openai.com/v1", "OPENAI")
    api = Api(
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        default_url=preset.url,
        path="/chat/completions",
        key_header="Authorization",
        key_prefix="Bearer ",
    )
    optional = (
        "stream_options",
        "max_completion_tokens",
        "max_tokens",
        "reasoning_content",
        "reasoning",
        "stream",
    )
    output_caps: ClassVar = {r"gpt-3\.5|gpt-4($|-)|gpt-4o-2024-05-13": 4096}

    def format_of(self, model: ModelChoice, endpoint: Endpoint) -> Format:
        # OpenAI recommends Responses, and its newer models reason with tools only there.
        usual = "responses" if f".{endpoint.hostname}".endswith(".api.openai.com") else "chat"
        if (self.services.facts_of(self.name, model.name).api or usual) == "chat":
            return Format(self._body, CompletionReader, self.optional)
        from treadle.agent.models.responses import RESPONSES

        return RESPONSES

    def _body(self, model: ModelChoice, request: ModelRequest, dialect: Dialect) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for exchange in exchanges(request.messages):
            messages += _messages(exchange, dialect)
        body: dict[str, Any] = {"model": model.name, "messages": messages}
        if request.tools:
            body["tools"] = _tools(request.tools)
        if model.effort:
            body |= self.preset.effort(model.effort)
        if "stream" not in dialect.without:
            body["stream"] = True
            if "stream_options" not in dialect.without:
                body["stream_options"] = {"include_usage": True}
        # The cap protects a budget. A local server may refuse one that its window cannot hold.
        if model.price or self.services.facts_of(self.name, model.name).max_output_tokens:
            for field in ("max_completion_tokens", "max_tokens"):
                if field not in dialect.without and field not in self.preset.without:
                    body[field] = dialect.cap(request)
                    break
        return body


PROVIDER = OpenAI
