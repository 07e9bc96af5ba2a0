"""Providers that speak OpenAI's chat completions, as data. Each has its own key and address."""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle.contracts.models import Effort


def plain_effort(effort: Effort) -> dict[str, Any]:
    return {"reasoning_effort": effort}


class Preset(NamedTuple):
    url: str
    variables: str  # how the names of its _API_KEY and _BASE_URL start
    local: bool = False  # it needs no key
    without: tuple[str, ...] = ()  # fields that it would ignore, so that no refusal tells us
    effort: Callable[[Effort], dict[str, Any]] = plain_effort
    # For a server that cuts a long prompt in silence: the variable that sets its window, and the
    # least that it is without.
    window: tuple[str, int] | None = None


OLD_CAP = ("max_completion_tokens",)  # it takes `max_tokens`

PRESETS = {
    "deepseek": Preset(
        "https://api.deepseek.com",
        "DEEPSEEK",
        without=OLD_CAP,
        effort=lambda it: {"thinking": {"type": "disabled"}} if it == "none" else plain_effort(it),
    ),
    "gemini": Preset("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI"),
    "groq": Preset("https://api.groq.com/openai/v1", "GROQ"),
    "llamacpp": Preset("http://127.0.0.1:8080/v1", "LLAMA", local=True, without=OLD_CAP),
    "ollama": Preset(
        "http://localhost:11434/v1",
        "OLLAMA",
        local=True,
        without=OLD_CAP,
        window=("OLLAMA_CONTEXT_LENGTH", 4096),
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "OPENROUTER",
        without=OLD_CAP,
        effort=lambda it: {"reasoning": {"effort": it}},
    ),
    "vllm": Preset("http://localhost:8000/v1", "VLLM", local=True),
}
