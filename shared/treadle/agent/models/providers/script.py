"""Plays replies from a file. It picks by who is asking and keeps no place, so it can resume."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from treadle.agent.models.provider import DEFAULT_OUTPUT, DEFAULT_WINDOW, Provider, Services
from treadle.contracts.errors import BadInput, Unavailable, WorkFailed
from treadle.contracts.models import Listener, ModelChoice, ModelRequest, Reply, Speaker, ToolCall
from treadle.contracts.text import did_you_mean

if TYPE_CHECKING:
    from treadle.agent.models.script_file import Script

SUMMARY = "The earlier replies were played from a script."
TYPES: dict[str, type] = {"integer": int, "number": float, "boolean": bool}


class Scripted(Provider):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._scripts: dict[str, Script] = {}

    def full_name(self, name: str) -> str:
        return os.path.abspath(os.path.expanduser(name))

    def choose(self, name: str, anthropic_credential: str | None) -> ModelChoice:
        path = self.full_name(name)
        self._script(path)
        window = self.services.facts_of("script", name).context_window
        return ModelChoice("script", path, window or DEFAULT_WINDOW, DEFAULT_OUTPUT)

    async def complete(
        self, model: ModelChoice, request: ModelRequest, listener: Listener | None
    ) -> Reply:
        speaker = request.speaker
        if speaker.summarising:
            return Reply(SUMMARY)
        try:
            script = self._script(model.name)
        except BadInput as error:  # it has changed since the run began
            raise Unavailable(str(error)) from None
        keys, number = _keys(speaker), speaker.replies_so_far + 1
        key = next((key for key in keys if key in script), None)
        if key is None:
            raise WorkFailed(
                f'{model.name} has no replies for "{keys[1]}". Add that key, or "{keys[-1]}".'
                + did_you_mean(keys[1], script)
            )
        if number > len(script[key]):
            raise WorkFailed(
                f'{model.name} ran out of replies: task "{speaker.task}" needs reply {number}, '
                f'and "{key}" has {len(script[key])}. Add one.'
            )
        text, scripted = script[key][number - 1]
        calls = (
            ToolCall(f"call_{number}_{index}", tool, _encode(arguments, tool, request))
            for index, (tool, arguments) in enumerate(scripted, 1)
        )
        if listener and text:
            listener.write(text)
        return Reply(text, tuple(calls))

    def _script(self, path: str) -> "Script":
        if path not in self._scripts:
            from treadle.agent.models.script_file import read_script

            self._scripts[path] = read_script(Path(path))
        return self._scripts[path]


def _keys(speaker: Speaker) -> list[str]:
    """The most specific first."""
    role = "/review" if speaker.reviewer else ""
    attempts = (f"/attempt-{speaker.attempt}", "")
    return [f"{task}{attempt}{role}" for task in (speaker.task, "*") for attempt in attempts]


def _encode(arguments: dict[str, Any], tool: str, request: ModelRequest) -> str:
    """The tool's schema says what is a number, so that `content: 1.10` stays as it was typed."""
    schema = next((spec.parameters for spec in request.tools if spec.name == tool), {})
    properties = schema.get("properties", {})
    typed = {key: _typed(value, properties.get(key, {})) for key, value in arguments.items()}
    return msgspec.json.encode(typed).decode()


def _typed(value: Any, schema: dict[str, Any]) -> Any:
    for option in schema.get("anyOf", [schema]):
        names = option.get("type", [])
        for name in [names] if isinstance(names, str) else names:
            if name in TYPES:
                with suppress(msgspec.ValidationError):  # the tool will say what is wrong
                    return msgspec.convert(value, TYPES[name], strict=False)
    return value


PROVIDER = Scripted
