import json

import pytest

from tests.support.model_client import GO, sse
from tests.support.model_server import call, drop, error, raw, say
from treadle.agent.models.endpoint import Endpoint
from treadle.agent.models.providers.openai import OpenAI
from treadle.contracts.errors import ContextOverflow, Unavailable, WorkFailed
from treadle.contracts.models import Tokens, ToolResult
from treadle.contracts.settings import ModelFacts

THOUGHTFUL = say("Look.", thinking="Let me see.", cached_tokens=60) + call("exec", command="ls")
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed:rs"}


def message(text, **fields):
    part = {"type": "output_text", "text": text}
    return {"type": "message", "id": "m", "role": "assistant", "content": [part]} | fields


def whole(*output):
    return raw(json.dumps({"status": "completed", "output": output}).encode())


def answered(reply):
    return GO, reply, *(ToolResult(it.id, "ok") for it in reply.calls)


@pytest.mark.parametrize(
    ("url", "api", "called"),
    [
        ("", None, "https://api.openai.com/v1/responses"),
        ("https://eu.api.openai.com/v1", None, "https://eu.api.openai.com/v1/responses"),
        ("", "chat", "https://api.openai.com/v1/chat/completions"),
        ("https://notapi.openai.com/v1", None, "https://notapi.openai.com/v1/chat/completions"),
        ("https://gateway.test/v1?v=1", "responses", "https://gateway.test/v1/responses?v=1"),
    ],
)
def test_only_openais_own_server_gets_it_unasked(catalogue, url, api, called):
    environ = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": url}
    models = catalogue(environ, {"openai:m": ModelFacts(api=api)})
    endpoint = Endpoint(OpenAI.api, environ, None)
    path = models._provider("openai").format_of(models.choose("openai:m"), endpoint).path
    assert (endpoint.at(path) if path else endpoint).url == called


async def test_nothing_is_stored_and_reasoning_goes_back_in_its_place(serve):
    client = serve("responses", THOUGHTFUL)
    reply = await client.ask()
    assert reply.tokens == Tokens(100, 20, cache_read=60, reasoning=3)
    await client.ask(*answered(reply))
    first, second = client.bodies
    assert first["store"] is False and first["tools"][0]["strict"] is False
    assert second["input"][1:4] == reply.opaque["output"]
    assert second | {"input": second["input"][:1]} == first


async def test_phases_go_back_and_reasoning_that_led_nowhere_does_not(serve):
    said = message("One.", phase="commentary"), message("Two.", phase="final_answer")
    client = serve("responses", whole(THOUGHT, *said, THOUGHT))
    reply = await client.ask()
    assert reply.text == "One.\n\nTwo."
    await client.ask(GO, reply, GO)
    assert client.bodies[1]["input"][1:-1] == [THOUGHT, *said]


async def test_a_model_with_no_encrypted_reasoning(serve):
    refusal = error(400, "Encrypted content is not supported with this model. param: include")
    client = serve("responses", refusal, THOUGHTFUL)
    await client.ask(*answered(await client.ask()))
    assert not client.server.refused and "rs_" not in json.dumps(client.bodies[-1])


async def test_reasoning_from_another_account_is_left_out_of_that_request_alone(serve):
    client = serve("responses", THOUGHTFUL, error(400, code="invalid_encrypted_content"), "ok")
    history = answered(await client.ask())
    await client.ask(*history)
    await client.ask(*history)
    assert ["sealed:" in json.dumps(body) for body in client.bodies[1:]] == [True, False, True]


def failed(code):
    response = {"status": "failed", "error": {"code": code, "message": "It broke."}}
    return raw(sse({"type": "response.failed", "response": response}))


async def test_passing_failures_are_tried_again(serve):
    flat = raw(sse({"type": "error", "code": "rate_limit_exceeded", "message": "Slow."}))
    client = serve("responses", failed("server_error"), flat, drop(), "ok")
    assert (await client.ask()).text == "ok"


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (failed("context_length_exceeded"), ContextOverflow),
        (failed("insufficient_quota"), Unavailable),
        (failed("invalid_prompt"), WorkFailed),
        (whole(message("", content=[{"type": "refusal", "refusal": "No."}])), WorkFailed),
    ],
)
async def test_lasting_failures_are_not(serve, answer, failure):
    client = serve("responses", answer)
    with pytest.raises(failure):
        await client.ask()
    assert len(client.bodies) == 1


async def test_a_server_that_wants_it_is_answered_with_the_setting(serve):
    client = serve("openai", error(400, "To use function tools, use /v1/responses."))
    with pytest.raises(WorkFailed, match=r'api = "responses" under \[models."openai:m"\]'):
        await client.ask()
