"""Chat completions and Anthropic's messages, as `model_server` speaks and refuses them."""

import json
import re
from base64 import b64decode
from dataclasses import dataclass, field
from itertools import count

NAME = re.compile(r"[a-zA-Z0-9_-]+")
_numbers = count(1)


class Invalid(Exception):
    pass


def need(condition, rule):
    if not condition:
        raise Invalid(rule)


@dataclass
class Request:
    """A request, the same in any format."""

    provider: str
    body: dict = field(repr=False)
    headers: dict = field(repr=False)  # by lower-case name
    path: str
    system: str = field(default="", repr=False)
    tools: list[str] = field(default_factory=list)  # their names
    user_texts: list[str] = field(default_factory=list)
    tool_results: list[str] = field(default_factory=list)  # of the whole conversation
    last_results: list[str] = field(default_factory=list)  # those after the latest reply
    last_text: str = ""  # of the last message, be it the user's or a tool's
    replies: int = 0  # the assistant's, so far
    images: list[bytes] = field(default_factory=list, repr=False)

    @property
    def model(self):
        return self.body["model"]

    @property
    def first_user_text(self):
        return self.user_texts[0]

    def _text(self, content):
        """The text of some content, whose pictures are noted."""
        if isinstance(content, str):
            return content
        for part in content:
            if url := part.get("image_url"):
                head, _, data = (url if isinstance(url, str) else url["url"]).partition(",")
                need(re.fullmatch(r"data:image/\w+;base64", head), "an image's URL is malformed")
                self.images.append(b64decode(data, validate=True))
            elif part["type"] == "image":
                self.images.append(b64decode(part["source"]["data"], validate=True))
        return _text_of([part for part in content if "image" not in part["type"]])

    def _user(self, text):
        need(text.strip(), "text content must not be blank")
        self.user_texts.append(text)
        self.last_text = text

    def _result(self, text):
        self.tool_results.append(text)
        self.last_results.append(text)
        self.last_text = text

    def _reply(self):
        self.replies += 1
        self.last_results = []


def _text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


def _calls(answer, prefix):
    for tool, arguments in answer.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"{prefix}_{next(_numbers)}", tool, text


class OpenAIFormat:
    def read(self, body, headers, path):
        request = Request("openai", body, headers, path)
        need(body["model"] and body["messages"], "model and messages are required")
        need(body.get("tools") != [], "tools must not be empty")
        need(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
        request.tools = [tool["function"]["name"] for tool in body.get("tools", ())]
        waiting = []
        for message in body["messages"]:
            role, content = message["role"], message.get("content")
            need(role == "tool" or not waiting, f"tool calls have no result: {waiting}")
            if role == "tool":
                need(message["tool_call_id"] in waiting, "a tool result has no call")
                waiting.remove(message["tool_call_id"])
                request._result(_text_of(content))
            elif role == "assistant":
                need(message.get("tool_calls") != [], "tool_calls must not be empty")
                need(content or message.get("tool_calls"), "an assistant message is empty")
                for call in message.get("tool_calls", ()):
                    need(call["id"] and call["id"] not in waiting, "call ids must be unique")
                    need(NAME.fullmatch(call["function"]["name"]), "a tool's name is malformed")
                    arguments = json.loads(call["function"]["arguments"])
                    need(isinstance(arguments, dict), "arguments must be a JSON object")
                    waiting.append(call["id"])
                request._reply()
            elif role == "user":
                request._user(request._text(content))
            else:
                need(role in ("system", "developer"), f"unknown role {role}")
                request.system += _text_of(content)
        need(not waiting, f"tool calls have no result: {waiting}")
        return request

    def error(self, error):
        kind = "invalid_request_error" if error.status < 500 else "server_error"
        return {
            "error": {"message": error.message, "type": kind, "param": None, "code": error.code}
        }

    def whole(self, request, answer):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.thinking:
            message["reasoning_content"] = answer.thinking
        for call_id, name, arguments in _calls(answer, "call"):
            function = {"name": name, "arguments": arguments}
            made = {"id": call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(made)
        usual = "tool_calls" if answer.calls else "stop"
        finish = {None: usual, "refusal": "content_filter"}.get(answer.finish, answer.finish)
        return {
            "id": f"chatcmpl-{next(_numbers)}",
            "object": "chat.completion",
            "created": 1,
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": answer.input_tokens,
                "completion_tokens": answer.output_tokens,
                "total_tokens": answer.input_tokens + answer.output_tokens,
                "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            },
        }

    def stream(self, request, answer):
        whole = self.whole(request, answer) | {"object": "chat.completion.chunk"}
        (choice,), usage = whole.pop("choices"), whole.pop("usage")

        def event(**fields):
            return f"data: {json.dumps(whole | fields)}\n\n"

        def chunk(delta, finish=None):
            return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

        deltas = [{"role": "assistant"}]
        deltas += [{"reasoning_content": half} for half in _halves(answer.thinking)]
        deltas += [{"content": half} for half in _halves(answer.text)]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            pieces = [call | {"function": call["function"] | {"arguments": ""}}]
            pieces += [
                {"function": {"arguments": h}} for h in _halves(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
        ending = [chunk({}, choice["finish_reason"])]
        if request.body.get("stream_options", {}).get("include_usage"):
            ending.append(event(choices=[], usage=usage))
        return [chunk(delta) for delta in deltas], [*ending, "data: [DONE]\n\n"]


class AnthropicFormat:
    def read(self, body, headers, path):
        request = Request("anthropic", body, headers, path)
        messages, system = body["messages"], body.get("system", [])
        need(headers.get("anthropic-version"), "the anthropic-version header is required")
        need(body["model"] and body["max_tokens"] >= 1, "model and max_tokens are required")
        need(messages[0]["role"] == messages[-1]["role"] == "user", "the user must start and end")
        budget = body.get("thinking", {}).get("budget_tokens")
        need(budget is None or 1024 <= budget < body["max_tokens"], "budget_tokens is out of range")
        request.system = _text_of(system)
        need(not system or request.system.strip(), "system must not be blank")
        request.tools = [tool["name"] for tool in body.get("tools", ())]
        marked = sum("cache_control" in block for block in system if isinstance(block, dict))
        waiting, ids = [], set()
        for message in messages:
            role, blocks = message["role"], message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            need(role in ("user", "assistant") and blocks, "a message needs a role and content")
            marked += sum("cache_control" in block for block in blocks)
            if role == "assistant":
                need(not waiting, f"tool_use has no tool_result: {waiting}")
                waiting = self._read_reply(blocks, ids)
                request._reply()
                continue
            for block in blocks:
                if block["type"] == "tool_result":
                    need(block["tool_use_id"] in waiting, "a tool_result has no tool_use")
                    need(block.get("content") or not block.get("is_error"), "an error is empty")
                    waiting.remove(block["tool_use_id"])
                    request._result(request._text(block.get("content", "")))
                else:
                    need(not waiting, "tool_result blocks must come first")
                    request._user(block["text"])
            need(not waiting, f"tool_use has no tool_result: {waiting}")
        need(marked <= 4, "at most 4 blocks may be cached")
        return request

    def _read_reply(self, blocks, ids):
        need(blocks[-1]["type"] != "thinking", "the final block cannot be thinking")
        for block in blocks:
            if block["type"] == "text":
                need(block["text"].strip(), "text content must not be blank")
            elif block["type"] == "thinking":
                need(block["signature"] == self._sign(block["thinking"]), "invalid signature")
            elif block["type"] == "tool_use":
                need(NAME.fullmatch(block["id"]), "a tool_use id is malformed")
                need(block["id"] not in ids, "tool_use ids must be unique")
                need(block["name"] and isinstance(block["input"], dict), "input must be an object")
                ids.add(block["id"])
        return [block["id"] for block in blocks if block["type"] == "tool_use"]

    def _sign(self, thinking):
        return f"signed:{thinking[::-1]}"

    def error(self, error):
        kinds = {
            400: "invalid_request_error",
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            429: "rate_limit_error",
            529: "overloaded_error",
        }
        kind = kinds.get(error.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def whole(self, request, answer, parse=json.loads):
        content = []
        if answer.thinking:
            signature = self._sign(answer.thinking)
            content.append(
                {"type": "thinking", "thinking": answer.thinking, "signature": signature}
            )
        if answer.text:
            content.append({"type": "text", "text": answer.text})
        for use_id, name, arguments in _calls(answer, "toolu"):
            content.append(
                {"type": "tool_use", "id": use_id, "name": name, "input": parse(arguments)}
            )
        usual = "tool_use" if answer.calls else "end_turn"
        return {
            "id": f"msg_{next(_numbers)}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": {None: usual, "length": "max_tokens"}.get(answer.finish, answer.finish),
            "stop_sequence": None,
            "usage": {
                "input_tokens": answer.input_tokens - answer.cached_tokens,
                "cache_read_input_tokens": answer.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": answer.output_tokens,
            },
        }

    def stream(self, request, answer):
        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n"

        whole = self.whole(request, answer, parse=str)
        usage = whole["usage"] | {"output_tokens": 1}
        start = whole | {"content": [], "stop_reason": None, "usage": usage}
        events = [event("message_start", message=start), event("ping")]
        streamed = {
            "thinking": ("thinking_delta", "thinking", ""),
            "signature": ("signature_delta", "signature", ""),
            "text": ("text_delta", "text", ""),
            "input": ("input_json_delta", "partial_json", {}),
        }
        for index, block in enumerate(whole["content"]):
            fields = {key: streamed[key] for key in block if key in streamed}
            empty = block | {key: blank for key, (_, _, blank) in fields.items()}
            events.append(event("content_block_start", index=index, content_block=empty))
            for key, (kind, name, _) in fields.items():
                for piece in [block[key]] if key == "signature" else _halves(block[key]):
                    delta = {"type": kind, name: piece}
                    events.append(event("content_block_delta", index=index, delta=delta))
            events.append(event("content_block_stop", index=index))
        stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        counted = {"output_tokens": answer.output_tokens}
        return events, [event("message_delta", delta=stop, usage=counted), event("message_stop")]
