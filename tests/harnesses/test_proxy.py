"""The proxy, with the vendors' own SDKs as its clients."""

import asyncio
import json
import struct
from base64 import b64encode
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.harnesses.rig import DONE
from tests.support.model_server import API_KEY, call, say
from treadle.agent.harnesses import server
from treadle.agent.harnesses.proxied import Proxied
from treadle.agent.turn import Preamble, Turn
from treadle.contracts.budget import Spend
from treadle.contracts.harnesses import HarnessChoice
from treadle.contracts.records import changed
from treadle.contracts.turns import AgentSpec, Answered, NeedsBudget, Replied, Summarised

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
USER = {"role": "user", "content": "Hello."}
LOOK = [say("Looking.", thinking="Hm."), call("bash", command="ls")]
GIF = b64encode(b"GIF89a" + struct.pack("<HH", 2, 3) + bytes(30)).decode()


@asynccontextmanager
async def proxy(rig):
    agent = AgentSpec("task", 1, rig.model)
    turn = Turn(rig.models, agent, rig.log, rig.workspace, Preamble("Ours.", (), 0), ())
    rig.overseer = overseer = Proxied(turn, HarnessChoice("test", ()))
    with TemporaryDirectory() as folder:
        async with server.serving(overseer, f"{folder}/s"):

            async def forward(reader, writer):
                theirs = await asyncio.open_unix_connection(f"{folder}/s")
                await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))

            listener = await asyncio.start_server(forward, "127.0.0.1", 0)
            url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            headers = {"x-api-key": overseer.token}
            async with httpx.AsyncClient(
                base_url=url, headers=headers, trust_env=False
            ) as rig.http:
                yield {"base_url": url, "api_key": overseer.token, "max_retries": 0}
            listener.close()


async def pipe(reader, writer):
    while data := await reader.read(2**16):
        writer.write(data)
    writer.close()


def assert_one_call_came_back(rig):
    last = rig.requests[-1]
    assert (last.model, last.tool_results, last.user_texts[0]) == (
        "test-model",
        ["a.txt"],
        "Hello.",
    )
    assert last.system == "Theirs.\n\nOurs." and last.tools[0] == "bash"
    assert "Hm." in json.dumps(last.body)  # the reasoning, which the harness never had
    assert API_KEY in str(last.headers) and rig.overseer.token not in str(last.headers)
    assert [it.result.text for it in rig.log.of(Answered)] == ["a.txt"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_anthropics_sdk_reaches_either_provider(rig, provider, monkeypatch):
    from anthropic import AsyncAnthropic

    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0)
    rig.model = changed(rig.model, provider=provider)
    rig.script(LOOK, DONE)
    tools = [{"name": "bash", "input_schema": SCHEMA}, {"type": "web_search_20250305", "name": "w"}]
    terms = {"model": "dearest", "max_tokens": 2000, "system": "Theirs.", "tools": tools}
    async with proxy(rig) as address, AsyncAnthropic(**address) as client:
        async with client.messages.stream(messages=[USER], **terms) as stream:
            first = await stream.get_final_message()
        text, use = first.content
        assert (text.text, use.input, first.usage.input_tokens) == (
            "Looking.",
            {"command": "ls"},
            100,
        )
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "a.txt"}
        said = {"role": "assistant", "content": first.content}
        messages = [USER, said, {"role": "user", "content": [result]}]
        assert (await client.messages.create(messages=messages, **terms)).content[0].text == "Done."
    assert_one_call_came_back(rig)
    assert rig.requests[-1].tools == ["bash"]


async def test_openais_sdk_speaks_responses_with_namespaces_and_freeform_tools(rig):
    from openai import AsyncOpenAI

    rig.script(LOOK, [call("patch", input="a\nb"), call("clock__now")])
    now = {"type": "function", "name": "now"}
    tools = [
        {"type": "function", "name": "bash", "parameters": SCHEMA},
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "clock", "tools": [now]},
        {"type": "web_search"},
    ]
    terms = {"model": "dearest", "instructions": "Theirs.", "tools": tools}
    async with proxy(rig) as address, AsyncOpenAI(**address) as client:
        async with client.responses.stream(input=[USER], **terms) as stream:
            first = await stream.get_final_response()
        assert first.output_text == "Looking."
        result = {
            "type": "function_call_output",
            "call_id": first.output[1].call_id,
            "output": "a.txt",
        }
        said = [it.to_dict() for it in first.output]
        patch, now = (await client.responses.create(input=[USER, *said, result], **terms)).output
    assert (patch.type, patch.input) == ("custom_tool_call", "a\nb")
    assert (now.namespace, now.name) == ("clock", "now")
    assert_one_call_came_back(rig)


async def test_googles_format_with_a_picture(rig):
    rig.script(LOOK, DONE)
    body = {
        "systemInstruction": {"parts": [{"text": "Theirs."}]},
        "tools": [{"functionDeclarations": [{"name": "bash", "parametersJsonSchema": SCHEMA}]}],
        "contents": [{"role": "user", "parts": [{"text": "Hello."}]}],
    }
    async with proxy(rig):
        first = await rig.http.post("/v1beta/models/x:streamGenerateContent?alt=sse", json=body)
        said = json.loads(first.text.removeprefix("data: "))["candidates"][0]["content"]
        result = said["parts"][1]["functionCall"] | {"response": {"output": "a.txt"}}
        parts = [{"functionResponse": result}, {"inlineData": {"data": GIF}}]
        body["contents"] += [said, {"role": "user", "parts": parts}]
        assert "Done." in (await rig.http.post("/v1beta/models/x:generateContent", json=body)).text
    assert_one_call_came_back(rig)
    assert GIF in json.dumps(rig.requests[-1].body)


async def test_calls_made_at_once_cannot_overspend(rig):
    rig.log.left = Spend(1, 1_400)  # a call is taken at over 1,024 tokens, and uses 120
    async with proxy(rig):
        asking = (rig.http.post("/chat/completions", json={"messages": [USER]}) for _ in range(8))
        statuses = sorted(it.status_code for it in await asyncio.gather(*asking))
    assert statuses == [200] + [400] * 7 and isinstance(rig.overseer.outcome, NeedsBudget)
    assert len(rig.server.requests) == len(rig.log.of(Summarised)) == 1
    assert rig.server.requests[0].body["max_completion_tokens"] < 1_400


async def test_what_it_cannot_serve_is_refused_and_costs_nothing(rig):
    malformed = [
        b"",
        b"[]",
        b"[" * 100_000,
        b'{"messages": 5}',
        b'{"messages": [{"role": "tool", "tool_call_id": 5}]}',
        b'{"messages": [{"role": "user", "content": [{"text": 5}]}]}',
        b'{"messages": [], "max_tokens": -1}',
        b'{"messages": [], "tools": [{"type": "function", "function": {"name": {}}}]}',
    ]
    async with proxy(rig):
        post = rig.http.post
        for body in malformed:
            assert (await post("/v1/chat/completions", content=body)).status_code == 400, body[:99]
        assert (await post("/v1/messages", headers={"x-api-key": "wrong"})).status_code == 401
        assert (await post("/v1/embeddings", json={})).status_code == 404
        assert (await post("/v1/messages/count_tokens", json={})).json()["input_tokens"] > 0
        assert not rig.overseer.halt.done()
    assert not rig.server.requests and not rig.log.of(Replied)
