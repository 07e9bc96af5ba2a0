"""Google's generateContent."""

from collections.abc import Iterator

from treadle.agent.harnesses import wires
from treadle.agent.harnesses.wires import Ask, Json, as_text, event, text_of
from treadle.contracts.models import ChatMessage, Reply, Tokens, ToolCall

KEEP_ALIVE = b"\n\n"


def read(body: Json) -> Ask:
    messages: list[ChatMessage] = []
    for content in body["contents"]:
        parts = content["parts"]
        if content.get("role") == "model":
            made = [it["functionCall"] for it in parts if "functionCall" in it]
            calls = (ToolCall(_id(it), it["name"], as_text(it.get("args", {}))) for it in made)
            said = (it for it in parts if "text" in it and not it.get("thought"))
            messages.append(Reply(text_of(said), tuple(calls)))
            continue
        for part in parts:
            if answer := part.get("functionResponse"):
                response = answer["response"]
                text = response.get("output", response.get("error", response))
                text = text if isinstance(text, str) else as_text(text)
                held = [{"text": text}, *answer.get("parts", ())]
                messages.append(wires.result_of(_id(answer), held, "error" in response))
            else:
                wires.add_user_part(messages, [part])
    tools = [
        wires.tool_of(it, it.get("parametersJsonSchema") or it.get("parameters"))
        for group in body.get("tools", ())
        for it in group.get("functionDeclarations", ())
    ]
    system = text_of(body.get("systemInstruction", {}).get("parts"))
    return Ask(system, messages, tools, body.get("generationConfig", {}).get("maxOutputTokens"))


def _id(call: Json) -> str:
    return str(call.get("id") or call["name"])


def whole(ask: Ask, reply: Reply, model: str) -> Json:
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    parts += [
        {"functionCall": {"id": call.id, "name": call.name, "args": wires.arguments_of(call)}}
        for call in reply.calls
    ]
    tokens, finish = reply.tokens or Tokens(), "MAX_TOKENS" if reply.cut_off else "STOP"
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "modelVersion": model,
        "usageMetadata": {
            "promptTokenCount": tokens.input,
            "cachedContentTokenCount": tokens.cache_read,
            "candidatesTokenCount": tokens.output,
            "totalTokenCount": tokens.input + tokens.output,
        },
    }


def events(whole: Json) -> Iterator[bytes]:
    yield event(whole)


def error(message: str) -> Json:
    return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
