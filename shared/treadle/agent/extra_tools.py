"""Calls that the orchestrator answers or approves, and tools that a session is given as data."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from treadle.agent.files import ToolError
from treadle.agent.tool import Answer, Tool
from treadle.agent.turn import Turn, TurnOver
from treadle.contracts.errors import BadInput, WorkFailed
from treadle.contracts.models import ToolCall
from treadle.contracts.turns import MOST_CALL_BYTES, Called, HostedTool, NeedsApproval

NEVER_HELD = "ask_user", "fail", "raise_concern"  # they only speak to a person


class Relayed(Tool, frozen=True):
    outcome: Called | NeedsApproval

    async def run(self, turn: Turn, call_id: str) -> Answer:
        # It travels in a message, and to clip it would be to change it.
        if len(msgspec.json.encode(self.outcome)) > MOST_CALL_BYTES:
            raise ToolError(
                f"The arguments of {self.outcome.tool} are over {MOST_CALL_BYTES:,} bytes, the "
                "most that can be passed on. Nothing was run. Make them shorter."
            )
        raise TurnOver(self.outcome)


class Hosted(Tool, frozen=True):
    tool: HostedTool
    arguments: dict[str, Any]

    async def run(self, turn: Turn, call_id: str) -> Answer:
        try:
            return Answer(await self.tool.call(self.arguments))
        except (WorkFailed, BadInput) as error:
            raise ToolError(str(error)) from error


class HostedWithEffects(Hosted, frozen=True):
    has_effects = True


def held_for_approval(
    call: ToolCall, arguments: dict[str, Any], turn: Turn, also: Sequence[str] = ()
) -> Relayed | None:
    """A pattern may match the call's name, or any name in `also`."""
    patterns, names = turn.agent.ask_before, (call.name.lower(), *also)
    if call.name in NEVER_HELD or not any(fnmatchcase(n, it) for n in names for it in patterns):
        return None
    need = NeedsApproval(
        call.id, call.name, msgspec.json.encode(arguments, order="sorted").decode()
    )
    return None if turn.history.approved.get(call.id) == need.digest else Relayed(need)
