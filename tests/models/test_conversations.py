"""What is sent, and what comes back, when the server behaves."""

import asyncio
import json
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.model_client import GO, delta, sse
from tests.support.model_server import API_KEY, call, error, raw, say
from treadle.contracts.errors import WorkFailed
from treadle.contracts.models import Reply, Tokens, ToolCall, ToolResult, UserText
from treadle.contracts.settings import ModelFacts


async def test_a_reply_with_text_calls_and_counts(serve, wire):
    answer = say("Héllo 🎉", cached_tokens=60) + call("write_file", path="a") + call("list_dir")
    client = serve(wire, answer)
    reply = await client.ask()
    assert reply.text == "Héllo 🎉"
    assert [(c.name, c.arguments) for c in reply.calls] == [
        ("write_file", '{"path": "a"}'),
        ("list_dir", "{}"),
    ]
    assert reply.tokens == Tokens(input=100, output=20, cache_read=60)
    assert (reply.cut_off, reply.opaque) == (False, None)

    await client.ask(GO, reply, *(ToolResult(c.id, c.name) for c in reversed(reply.calls)))
    seen = client.server.requests[1]
    assert (seen.system, seen.user_texts, seen.tools) == ("Be brief.", ["Go."], ["write_file"])
    assert seen.tool_results == ["write_file", "list_dir"]
    assert API_KEY in seen.headers["x-api-key" if wire == "anthropic" else "authorization"]
    assert len(client.server.connections) == 1


async def test_a_reply_cut_off_is_marked_and_can_be_sent_back(serve, wire):
    client = serve(wire, call("write_file", '{"path": "a", "cont').but(finish="length"))
    reply = await client.ask()
    assert reply.cut_off
    assert reply.calls[0].arguments == '{"path": "a", "cont'
    await client.ask(GO, reply, UserText("Write less."))
    assert "invalid_json" in json.dumps(client.bodies[1])


async def test_a_refusal_fails_the_work_and_is_not_retried(serve, wire):
    client = serve(wire, say("No.", finish="refusal"))
    with pytest.raises(WorkFailed, match="refused"):
        await client.ask()
    assert len(client.bodies) == 1


async def test_calls_are_not_capped_by_the_pool(serve):
    together = threading.Barrier(150, timeout=30)
    client = serve("openai", lambda request: say(str(together.wait())))
    replies = await asyncio.gather(*(client.ask() for _ in range(150)))
    assert len({reply.text for reply in replies}) == 150


texts = st.sampled_from(["", " \n", "hello", "🎉", "\udc80"])
ids = st.sampled_from(["a", "b", "functions.x:0", "functions_x_0"])
arguments = st.sampled_from(["", "{", "[]", "null", '{"a": "\\ud800"}', '{"a": "\ud800"}', "{}"])
calls = st.builds(ToolCall, ids, st.sampled_from(["", "exec", "a.b c"]), arguments)
messages = st.one_of(
    st.builds(UserText, texts),
    st.builds(ToolResult, ids, texts, st.booleans()),
    st.builds(Reply, texts, st.lists(calls, max_size=3, unique_by=lambda c: c.id).map(tuple)),
)


async def test_any_history_makes_a_valid_request(serve, wire):
    client, loop = serve(wire, "ok"), asyncio.get_running_loop()

    @settings(
        derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(messages, min_size=1, max_size=8), texts)
    def check(history, system):
        asked = asyncio.run_coroutine_threadsafe(client.ask(*history, system=system), loop)
        assert asked.result().text == "ok"
        assert client.server.requests[-1].replies == sum(isinstance(m, Reply) for m in history)
        roles = [message["role"] for message in client.bodies[-1].get("messages", ())]
        assert "user user" not in " ".join(roles)

    await asyncio.to_thread(check)


async def grow(client, steps):
    history = [GO]
    for _ in range(steps):
        reply = await client.ask(*history)
        history += [reply, *(ToolResult(each.id, "ok") for each in reply.calls)]


async def test_openai_requests_only_grow_at_the_end(serve):
    client = serve("openai", call("write_file", path="a"))
    await grow(client, 3)
    _, before, after = client.bodies
    assert json.dumps(after | {"messages": after["messages"][:-2]}) == json.dumps(before)
    assert set(after) == {"model", "messages", "tools", "stream", "stream_options"}


async def test_anthropic_cache_breakpoints(serve):
    client = serve("anthropic", call("write_file", path="a"))
    await grow(client, 3)
    body = client.bodies[-1]
    assert body["system"][0]["cache_control"] == {"type": "ephemeral"}
    marked = ["cache_control" in message["content"][-1] for message in body["messages"]]
    assert marked == [False, False, True, False, True]
    await client.ask(summarising=True)
    assert "cache_control" not in json.dumps(client.bodies[-1])


async def test_anthropic_thinking_goes_back_in_its_place(serve):
    blocks = [
        {"type": "thinking", "thinking": "abc", "signature": "signed:cba"},
        {"type": "tool_use", "id": "t1", "name": "exec", "input": {"a": 1}},
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "text", "text": "And."},
        {"type": "tool_use", "id": "t2", "name": "exec", "input": {}},
    ]
    whole = {"type": "message", "content": blocks, "stop_reason": "tool_use"}
    client = serve("anthropic", raw(json.dumps(whole).encode()))
    await grow(client, 2)
    assert client.bodies[1]["messages"][1]["content"] == blocks


async def test_streamed_thinking_goes_back_whole(serve, provider):
    client = serve(provider, call("exec").but(thinking="Let me see."))
    await grow(client, 2)
    assert '"Let me see."' in json.dumps(client.bodies[1])


async def test_openai_opaque_fields_go_back(serve):
    text = {"type": "reasoning.text", "index": 0, "format": "f"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    extra = {"google": {"thought_signature": "abc"}}
    stream = sse(
        delta(reasoning="Let", reasoning_details=[text | {"text": "Let"}]),
        delta(reasoning=" me.", reasoning_details=[text | {"text": " me."}]),
        delta(reasoning_details=[text | {"signature": "sig"}, sealed]),
        delta("stop", tool_calls=[{"function": {"name": "exec"}, "extra_content": extra}]),
    )
    client = serve("openai", raw(stream))
    await grow(client, 2)
    sent = client.bodies[1]["messages"][2]
    assert sent["reasoning_details"] == [text | {"text": "Let me.", "signature": "sig"}, sealed]
    assert sent["tool_calls"][0]["extra_content"] == extra
    assert "reasoning" not in sent


async def test_the_cap_is_sent_for_a_price_or_the_operator(serve):
    facts = {"openai:m": ModelFacts(max_output_tokens=500)}
    for client in serve("openai:gpt-5", "ok"), serve("openai:m", "ok", facts=facts):
        await client.ask()
        assert "max_completion_tokens" in client.bodies[0]


@pytest.mark.parametrize(
    ("model", "unknown", "instead"),
    [
        ("openai:gpt-5", ["stream_options"], "stream"),
        ("openai:gpt-5", ["max_completion_tokens"], "max_tokens"),
        ("openai:gpt-5", ["stream", "max_completion_tokens", "max_tokens"], "tools"),
        ("anthropic:m", ["cache_control"], "system"),
    ],
)
async def test_a_rejected_parameter_is_left_out_from_then_on(serve, model, unknown, instead):
    def respond(request):
        found = [name for name in unknown if f'"{name}"' in json.dumps(request.body)]
        return error(400, f"Unknown parameter: '{found[0]}'") if found else say("ok")

    client = serve(model, respond)
    replies = await asyncio.gather(client.ask(), client.ask())
    assert [reply.text for reply in replies] == ["ok", "ok"]
    asked = len(client.bodies)
    await client.ask()
    assert len(client.bodies) == asked + 1
    assert instead in client.bodies[-1]


@pytest.mark.parametrize(
    "complaint",
    [
        "max_tokens is too large: 16384. This model supports at most 8192 completion tokens",
        "max_tokens: 16384 > 8192, which is the maximum allowed number of output tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_completion_tokens` must be less than or equal to `8192`",
    ],
)
async def test_a_cap_that_is_too_high_is_lowered(serve, complaint):
    client = serve("openai:gpt-5", error(400, complaint), "ok")
    await client.ask()
    assert client.bodies[1]["max_completion_tokens"] == 8192


async def test_a_change_that_does_not_help_is_forgotten(serve):
    bad = error(400, "something else is wrong beside stream_options")
    client = serve("openai", bad, bad, "ok")
    with pytest.raises(WorkFailed, match="something else"):
        await client.ask()
    await client.ask()
    assert ["stream_options" in body for body in client.bodies] == [True, False, True]
