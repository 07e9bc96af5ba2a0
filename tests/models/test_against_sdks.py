"""The vendors' SDKs as a second opinion on our requests, and on the test server."""

import json
import urllib.error
import urllib.request
from collections.abc import Iterator

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

from tests.support.model_client import GO
from tests.support.model_server import ModelServer, call, error, in_order, say
from treadle.contracts.models import Image, Reply, ToolResult, UserText

ANSWER = say("Hello.", thinking="Hm.") + call("write_file", path="a") + call("list_dir")
CALLS = [("write_file", {"path": "a"}), ("list_dir", {})]
USER = {"role": "user", "content": "Go."}


def drained(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.parametrize(
    ("model", "parameters", "thinking"),
    [
        ("openai:gpt-5", CompletionCreateParamsStreaming, ""),
        ("responses", ResponseCreateParamsStreaming, "Hm."),
        ("anthropic:claude-haiku-4-5", MessageCreateParamsStreaming, "Hm."),
        ("anthropic:claude-sonnet-4-6", MessageCreateParamsStreaming, "Hm."),
    ],
)
async def test_our_requests_fit_the_sdks_types(serve, model, parameters, thinking):
    client = serve(model, ANSWER.but(thinking=thinking))
    reply = await client.ask()
    results = [ToolResult(each.id, "", is_error=True) for each in reply.calls]
    await client.ask(GO, reply, *results, UserText("And"), UserText("more."), Reply(), GO)
    client.model = client.model.at_effort("high")
    picture = ToolResult(reply.calls[0].id, "a.png", image=Image("image/png", b"\x89PNG", 1, 1))
    await client.ask(GO, reply, picture, GO)
    assert client.server.requests[-1].images == [b"\x89PNG"]
    adapter = TypeAdapter(parameters)
    for body in client.bodies:
        # A key that the SDK does not know would be dropped, and so make a difference.
        assert drained(adapter.validate_python(body)) == body


def sdk(module, kind, url):
    http = module.DefaultHttpxClient(trust_env=False)
    options = {"max_retries": 0, "_strict_response_validation": True}
    return kind(base_url=url, api_key="k", http_client=http, **options)


def test_the_openai_sdk_accepts_the_test_server():
    with (
        ModelServer(in_order(ANSWER, ANSWER, error(429))) as server,
        sdk(openai, openai.OpenAI, f"{server.url}/v1") as client,
    ):
        chat, asked = client.chat.completions, {"model": "m", "messages": [USER]}
        with chat.stream(**asked, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        for completion in streamed, chat.create(**asked):
            message = completion.choices[0].message
            functions = [each.function for each in message.tool_calls]
            assert [(f.name, json.loads(f.arguments)) for f in functions] == CALLS
            assert (message.content, completion.usage.total_tokens) == ("Hello.", 120)
        with pytest.raises(openai.RateLimitError):
            chat.create(**asked)


def test_the_openai_sdk_accepts_the_test_servers_responses():
    with (
        ModelServer(in_order(ANSWER, ANSWER, ANSWER.but(finish="length"))) as server,
        sdk(openai, openai.OpenAI, f"{server.url}/v1") as client,
    ):
        asked = {"model": "m", "input": [USER], "include": ["reasoning.encrypted_content"]}
        with client.responses.stream(**asked) as stream:
            streamed = stream.get_final_response()
        for response in streamed, client.responses.create(**asked):
            thought, _, *made = response.output
            assert [(it.name, json.loads(it.arguments)) for it in made] == CALLS
            assert (response.output_text, response.usage.total_tokens) == ("Hello.", 120)
            assert thought.encrypted_content
        *_, last = client.responses.create(**asked, stream=True)
        assert last.response.incomplete_details.reason == "max_output_tokens"


def test_the_anthropic_sdk_accepts_the_test_server():
    with (
        ModelServer(in_order(ANSWER, ANSWER, error(429))) as server,
        sdk(anthropic, anthropic.Anthropic, server.url) as client,
    ):
        asked = {"model": "m", "max_tokens": 9, "messages": [USER]}
        with client.messages.stream(**asked) as stream:
            streamed = stream.get_final_message()
        for message in streamed, client.messages.create(**asked):
            thinking, text, *uses = message.content
            assert [(use.name, use.input) for use in uses] == CALLS
            assert (thinking.thinking, text.text) == ("Hm.", "Hello.")
            assert (message.usage.input_tokens, message.usage.output_tokens) == (100, 20)
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(**asked)


def assistant(content=None, **fields):
    return {"role": "assistant", "content": content} | fields


FUNCTION = {"id": "x", "type": "function", "function": {"name": "f", "arguments": "{}"}}
USE = {"type": "tool_use", "id": "x", "name": "f", "input": {}}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x"}]}


@pytest.mark.parametrize(
    ("path", "messages", "rule"),
    [
        ("chat/completions", [{"role": "tool", "tool_call_id": "x"}], "has no call"),
        ("chat/completions", [assistant(tool_calls=[FUNCTION]), USER], "have no result"),
        ("chat/completions", [assistant(), USER], "is empty"),
        ("messages", [RESULT], "has no tool_use"),
        ("messages", [assistant([USE]), USER], "must come first"),
        ("messages", [assistant([USE]), RESULT] * 2, "unique"),
        ("messages", [assistant(" "), USER], "blank"),
    ],
)
def test_the_test_server_refuses_what_a_provider_would(path, messages, rule):
    body = json.dumps({"model": "m", "max_tokens": 9, "messages": [USER, *messages]}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ModelServer() as server, pytest.raises(urllib.error.HTTPError, match="400"):
        headers = {"anthropic-version": "2023-06-01"}
        direct.open(urllib.request.Request(f"{server.url}/v1/{path}", body, headers))
    assert rule in server.refused[0]
