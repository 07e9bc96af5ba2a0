import pytest

from tests.support.model_server import error
from treadle.contracts.errors import WorkFailed
from treadle.contracts.settings import ModelFacts

FIELDS = "reasoning_effort", "reasoning", "thinking", "output_config"


def adaptive(effort):
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("openai", "xhigh", {"reasoning_effort": "xhigh"}),
        ("responses", "none", {"reasoning": {"effort": "none"}}),
        ("anthropic:claude-sonnet-4-6", "max", adaptive("max")),
        ("anthropic:claude-opus-5", "minimal", adaptive("low")),
        ("anthropic:claude-opus-5", "none", {"thinking": {"type": "disabled"}}),
        ("anthropic:claude-haiku-4-5-20251001", "low", budget(2048)),
        ("anthropic:claude-sonnet-4-20250514", "max", budget(12_288)),
        ("anthropic:claude-3-7-sonnet-latest", "medium", budget(8192)),
    ],
)
async def test_effort_is_sent_only_when_asked_for(serve, model, effort, sent):
    client = serve(model, "ok")
    await client.ask()
    client.model = client.model.at_effort(effort)
    await client.ask()
    assert [{key: it[key] for key in FIELDS if key in it} for it in client.bodies] == [{}, sent]


async def test_an_effort_that_is_refused_is_never_dropped_in_silence(serve, wire):
    client = serve(wire, error(400, "Unsupported parameter: 'reasoning.effort'"), "ok")
    client.model = client.model.at_effort("high")
    with pytest.raises(WorkFailed, match="Change reasoning_effort"):
        await client.ask()


def test_a_high_effort_gets_more_room_unless_the_operator_set_the_cap(catalogue):
    models = catalogue({"OPENAI_API_KEY": "k"}, {"openai:own": ModelFacts(max_output_tokens=900)})
    caps = [
        models.choose(name).at_effort(effort).max_output_tokens
        for name in ("openai:m", "openai:own")
        for effort in ("low", "high")
    ]
    assert caps == [16_384, 32_000, 900, 900]
