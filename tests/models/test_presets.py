"""Default addresses are checked as data. Only the test's own server is called."""

import pytest

from tests.support.model_server import error
from treadle.agent.models.presets import PRESETS
from treadle.contracts.errors import BadInput
from treadle.contracts.settings import ModelFacts

KEYS = {f"{it.variables}_API_KEY": f"key-of-{name}" for name, it in PRESETS.items()}
LOCAL = "llamacpp", "ollama", "vllm"


def at_server(name, **more):
    return lambda server: more | {f"{PRESETS[name].variables}_BASE_URL": f"{server.url}/v1"}


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("deepseek:deepseek-chat", "https://api.deepseek.com"),
        ("gemini:gemini-2.5-pro", "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("groq:llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"),
        ("openrouter:anthropic/claude-sonnet-4.5", "https://openrouter.ai/api/v1"),
        ("llamacpp:gpt-5", "http://127.0.0.1:8080/v1"),
        ("ollama:qwen3:32b", "http://localhost:11434/v1"),
        ("vllm:Qwen/Qwen3-8B", "http://localhost:8000/v1"),
    ],
)
async def test_addresses_keys_and_prices(catalogue, name, base):
    others = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://gateway.test"}
    models = catalogue(KEYS | others)
    model = models.choose(name)
    endpoint = await models._provider(model.provider).endpoint_now(model)
    assert (str(model), endpoint.url) == (name, f"{base}/chat/completions")
    assert endpoint.headers == {"Authorization": f"Bearer key-of-{model.provider}"}
    assert (model.price is None) == (model.provider in LOCAL)
    if model.provider in LOCAL:
        assert catalogue(others).choose(name) == model
    else:
        with pytest.raises(BadInput, match=f"{model.provider.upper()}_API_KEY is not set"):
            catalogue(others).choose(name)


@pytest.mark.parametrize(
    ("name", "effort", "sent"),
    [
        ("deepseek", "none", {"max_tokens": 16_384, "thinking": {"type": "disabled"}}),
        ("groq", "low", {"max_completion_tokens": 16_384, "reasoning_effort": "low"}),
        ("ollama", "low", {"max_tokens": 16_384, "reasoning_effort": "low"}),
        ("openrouter", "low", {"max_tokens": 16_384, "reasoning": {"effort": "low"}}),
    ],
)
async def test_quirks_and_no_other_providers_key(serve, name, effort, sent):
    facts = {f"{name}:m": ModelFacts(max_output_tokens=16_384)}
    others = {variable: key for variable, key in KEYS.items() if name not in key}
    client = serve(name, "ok", environ=at_server(name, **others), facts=facts)
    client.model = client.model.at_effort(effort)
    await client.ask(tools=())
    (request,) = client.server.requests
    assert "authorization" not in request.headers
    assert request.body.keys() - sent.keys() == {"model", "messages", "stream", "stream_options"}
    assert request.body.items() >= sent.items()


async def test_a_call_that_the_server_could_not_parse_is_asked_for_again(serve):
    client = serve("groq", error(400, code="tool_use_failed"), "ok", environ=at_server("groq"))
    assert (await client.ask()).text == "ok"


def test_projects_reach_a_local_port_only_if_the_operator_names_it(catalogue):
    assert not any(catalogue().providers()[name] for name in LOCAL)
    with pytest.raises(BadInput, match="VLLM_BASE_URL"):
        catalogue().choose_for("project", "vllm:m", "secret")
    models = catalogue({"VLLM_BASE_URL": "http://gpu.test/v1"})
    assert models.providers()["vllm"] and models.choose_for("project", "vllm:m", None).endpoint


@pytest.mark.parametrize(("length", "window"), [("", 4096), ("big", 4096), (" 64000", 64_000)])
def test_ollama_is_never_sent_more_than_it_would_read(catalogue, length, window):
    assert catalogue({"OLLAMA_CONTEXT_LENGTH": length}).choose("ollama:m").context_window == window
