"""Each file here is one tool: `read_file.py` holds `ReadFile`, which the model calls read_file."""

from functools import lru_cache
from importlib import import_module
from typing import Any

import msgspec

from treadle.agent.extra_tools import Hosted, HostedWithEffects, Relayed, held_for_approval
from treadle.agent.files import ToolError
from treadle.agent.tool import FileTool, Tool
from treadle.agent.turn import Turn
from treadle.contracts.models import ToolCall, ToolSpec
from treadle.contracts.text import clip
from treadle.contracts.turns import BUILTIN_TOOLS, AgentSpec, Called

TOOLS: dict[str, type[Tool | FileTool]] = {
    name: getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))
    for name in BUILTIN_TOOLS
}
_object = msgspec.json.Decoder(dict[str, Any])


def builtin_names(agent: AgentSpec) -> tuple[str, ...]:
    return _names(agent.reviewer, agent.read_only, agent.tools)


@lru_cache(maxsize=64)
def _names(reviewer: bool, read_only: bool, allowed: tuple[str, ...] | None) -> tuple[str, ...]:
    def suits(name: str) -> bool:
        if read_only and name == "fail":
            return True
        return TOOLS[name].for_reviewers or not (reviewer or read_only)

    if allowed is not None and "exec" in allowed:
        allowed = (*allowed, "check_job")
    return tuple(name for name in TOOLS if suits(name) and (allowed is None or name in allowed))


@lru_cache(maxsize=64)
def tool_specs(names: tuple[str, ...]) -> tuple[ToolSpec, ...]:
    offered = {name: TOOLS[name] for name in names}
    _, schemas = msgspec.json.schema_components(offered.values())
    specs = []
    for name, tool in offered.items():
        schema = schemas[tool.__name__]
        # Only the keywords that every provider takes. `parse` holds the rest.
        properties = {
            field: {"type": "string"} | {k: v for k, v in rules.items() if k in ("type", "enum")}
            for field, rules in schema["properties"].items()
        }
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        specs.append(ToolSpec(name, tool.description, parameters))
    return tuple(specs)


def parse(call: ToolCall, turn: Turn) -> Tool | FileTool | ToolError:
    offered = turn.preamble.tools
    spec = next((spec for spec in offered if spec.name == call.name), None)
    if spec is None:
        names = ", ".join(spec.name for spec in offered)
        return ToolError(f'There is no tool "{clip(call.name, 100)}". The tools are: {names}.')
    try:
        given = _object.decode(call.arguments.strip() or "{}")
        tool = _tool_for(call, given, turn)
        return (turn.agent.ask_before and held_for_approval(call, given, turn)) or tool
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        return ToolError(
            f"Wrong arguments for {call.name}: {error}. Nothing was run. "
            f"It takes a JSON object with: {', '.join(spec.parameters.get('properties', ()))}."
        )


def _tool_for(call: ToolCall, given: dict[str, Any], turn: Turn) -> Tool | FileTool:
    if any(spec.name == call.name for spec in turn.agent.relayed):
        return Relayed(Called(call.id, call.name, call.arguments.strip() or "{}"))
    if hosted := turn.hosted.get(call.name):
        return (HostedWithEffects if hosted.has_effects else Hosted)(hosted, given)
    return builtin_tool(call.name, given)


def builtin_tool(name: str, given: dict[str, Any]) -> Tool | FileTool:
    # Many models spell an argument that they leave out as null, and a number as text.
    given = {field: value for field, value in given.items() if value is not None}
    tool: Tool | FileTool = msgspec.convert(given, TOOLS[name], strict=False)
    return tool
