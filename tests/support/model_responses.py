"""OpenAI's Responses API as `model_server` speaks it, and what OpenAI refuses."""

import json

from tests.support.model_formats import NAME, OpenAIFormat, Request, _calls, _halves, _numbers, need


def _sealed(item_id):
    return f"sealed:{item_id}"


class ResponsesFormat(OpenAIFormat):
    def read(self, body, headers, path):
        request = Request("responses", body, headers, path, body.get("instructions") or "")
        need(body["model"] and body["input"], "model and input are required")
        need((body.get("max_output_tokens") or 16) >= 16, "max_output_tokens is at least 16")
        request.tools = [tool.get("name", tool["type"]) for tool in body.get("tools", ())]
        items = body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        waiting, replying = [], False
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("role") or item["type"]
            ours = kind in ("assistant", "reasoning", "function_call")
            if ours and not replying:
                need(not waiting, f"No tool output found for function call {waiting}")
                request._reply()
            replying = ours
            if kind == "reasoning":
                need(item.get("encrypted_content") == _sealed(item["id"]), "item not found")
                need(following.get("id"), "reasoning came without its required following item")
            elif kind == "function_call":
                need(NAME.fullmatch(item["name"]), "a tool's name is malformed")
                waiting.append(item["call_id"])
            elif kind == "function_call_output":
                need(item["call_id"] in waiting, "No tool call found for function call output")
                waiting.remove(item["call_id"])
                request._result(request._text(item["output"]))
            elif kind == "user":
                request._user(request._text(item["content"]))
            elif kind != "assistant":
                need(kind in ("system", "developer"), f"unknown item {kind}")
                request.system += request._text(item["content"])
        need(not waiting, f"No tool output found for function call {waiting}")
        return request

    def whole(self, request, answer):
        output, done = [], {"status": "completed"}
        if answer.thinking:
            item_id = f"rs_{next(_numbers)}"
            output.append({"type": "reasoning", "id": item_id, "summary": []})
            if "reasoning.encrypted_content" in request.body.get("include", ()):
                output[0]["encrypted_content"] = _sealed(item_id)
        if answer.text:
            part = {"type": "output_text", "text": answer.text, "annotations": []}
            message = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant"}
            output.append(message | done | {"content": [part]})
        for call_id, name, arguments in _calls(answer, "call"):
            ids = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
            output.append(ids | done | {"name": name, "arguments": arguments})
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.finish)
        return {
            "id": f"resp_{next(_numbers)}",
            "object": "response",
            "created_at": 1,
            "model": request.model,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": answer.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": answer.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"reasoning_tokens": len(answer.thinking.split())},
                "total_tokens": answer.input_tokens + answer.output_tokens,
            },
        }

    def stream(self, request, answer):
        whole, events = self.whole(request, answer), []

        def add(kind, **fields):
            data = {"type": f"response.{kind}", "sequence_number": len(events)} | fields
            events.append(f"event: response.{kind}\ndata: {json.dumps(data)}\n\n")

        begun = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        add("created", response=whole | begun)
        for index, item in enumerate(whole["output"]):
            blank = {"content": [], "arguments": "", "encrypted_content": "partial"}
            started = item | {key: value for key, value in blank.items() if key in item}
            add("output_item.added", output_index=index, item=started)
            at = {"output_index": index, "item_id": item["id"]}
            for part in item.get("content", ()):
                at["content_index"] = 0
                add("content_part.added", **at, part=part | {"text": ""})
                for half in _halves(part["text"]):
                    add("output_text.delta", **at, delta=half, logprobs=[])
                add("output_text.done", **at, text=part["text"], logprobs=[])
                add("content_part.done", **at, part=part)
            for half in _halves(item.get("arguments", "")):
                add("function_call_arguments.delta", **at, delta=half)
            add("output_item.done", output_index=index, item=item)
        add(whole["status"], response=whole)
        return events[:-1], events[-1:]
