"""The three formats. A reply that is accepted must be fit to store, to bill and to send back."""

import json
import math
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import strategies as st

from tests.fuzz.mutants import as_json, garbled, mutated, pick
from tests.fuzz.running import fuzz, surviving
from tests.support.model_client import GO, request
from tests.support.model_server import FORMATS, call, say
from treadle.agent.corrections import flaw_in
from treadle.agent.models.endpoint import Endpoint
from treadle.agent.models.failures import ErrorAnswer, Passing, meaning
from treadle.agent.models.providers.anthropic import Anthropic
from treadle.agent.models.providers.openai import OpenAI
from treadle.agent.models.remote import Dialect
from treadle.agent.models.sse import Events
from treadle.contracts.budget import spend_of
from treadle.contracts.errors import WorkFailed
from treadle.contracts.models import ModelChoice, Reply, Tokens, ToolResult, UserText
from treadle.contracts.settings import ModelFacts

MODEL = ModelChoice("openai", "m", 100_000, 1_000)
ENDPOINT = Endpoint(OpenAI.api, {"OPENAI_API_KEY": "key"}, None)
WORDS = "error", "thinking", "tool_use", "reasoning", "content", "text", "reasoning_details", "id"
ANSWERS = (
    say("Hello there.", thinking="Let me see.", cached_tokens=10),
    (say("Writing.", thinking="First.") + call("write_file", path="a") + call("list_dir")),
)


def format_at(path):
    api = "responses" if path == "/responses" else "chat"
    services = SimpleNamespace(facts_of=lambda *_: ModelFacts(api=api))
    return (Anthropic if path == "/v1/messages" else OpenAI)(services).format_of(MODEL, ENDPOINT)


def transcripts(path, form):
    """What the stand-in for that provider sends, as lists of events."""
    wire, headers = FORMATS[path], {"anthropic-version": "1"}
    asked = wire.read(json.loads(form.encoded(MODEL, request(), Dialect())), headers, path)
    for answer in ANSWERS:
        lines = "".join(part for half in wire.stream(asked, answer) for part in half).splitlines()
        yield [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        yield [wire.whole(asked, answer)]


@st.composite
def streams(draw, seeds):
    events = list(pick(draw, seeds))
    lines = [json.dumps(event).encode() for event in events]
    for _ in range(pick(draw, (1, 2))):
        at = pick(draw, range(len(events)))
        lines[at] = draw(as_json(mutated(events[at], words=WORDS)))
    return b"".join(b"data: %b\n\n" % line for line in lines) + pick(draw, (b"", b"data: [DONE]"))


def reply_in(form, body):
    events, reader = Events(), form.reader()
    for data in (*events.feed(body), *events.end()):
        reader.take(data)
    return reader.reply() if reader.finished else None


def check(form, body):
    with surviving(Passing, WorkFailed):
        try:
            reply = reply_in(form, body)
        except ErrorAnswer as answer:
            assert str(meaning(answer, ENDPOINT, "m")).encode()
            return
        if reply:
            reply = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
            spent = spend_of(None, reply.tokens or Tokens())
            assert 0 <= spent.tokens < 2**53 and 0 <= spent.usd < math.inf
            flaw_in(reply)
            results = [ToolResult(it.id, "Done.") for it in reply.calls] or [UserText("Go on.")]
            assert form.encoded(MODEL, request(GO, reply, *results), Dialect())


@pytest.fixture(params=FORMATS)
def wire(request):
    form = format_at(request.param)
    seeds = list(transcripts(request.param, form))
    assert all(reply_in(form, json.dumps(it[0]).encode()) for it in seeds[1::2])
    return form, garbled(streams(seeds))


@fuzz(120, data=st.data())
def test_a_stream_fails_as_expected_or_gives_a_usable_reply(wire, data):
    form, bodies = wire
    check(form, data.draw(bodies))


@pytest.mark.parametrize("count", [2**64, 10**400], ids=["huge", "too large for a float"])
def test_a_count_past_belief_is_left_to_be_estimated(wire, count):
    form, _ = wire
    usage = {"prompt_tokens": count, "input_tokens": count}
    ended = {"choices": [{"message": {}}], "stop_reason": "end_turn", "status": "completed"}
    assert reply_in(form, json.dumps(ended | {"usage": usage}).encode()).tokens is None


def test_reasoning_that_is_nested_too_deep_is_asked_for_again():
    block = b'{"type": "thinking", "a": %b}' % (b"[" * 400 + b"]" * 400)
    with pytest.raises(Passing, match="nested over"):
        reply_in(format_at("/v1/messages"), b'{"content": [%b], "stop_reason": "end_turn"}' % block)
