"""Short ways to ask a model, for the tests of the model clients."""

import json
from dataclasses import dataclass

import msgspec

from tests.support.model_server import ModelServer
from treadle.agent.models.catalogue import ModelCatalogue
from treadle.contracts.models import ModelChoice, ModelRequest, Reply, Speaker, ToolSpec, UserText

PROPERTIES = {
    "path": {"type": "string"},
    "content": {"type": "string"},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
}
TOOLS = (ToolSpec("write_file", "Writes a file.", {"type": "object", "properties": PROPERTIES}),)
GO = UserText("Go.")


def request(*messages, task="task", system="Be brief.", tools=TOOLS, **speaker):
    return ModelRequest(system, messages or (GO,), tools, 16_384, Speaker(task, **speaker))


def sse(*events):
    """Text is sent as it is."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


@dataclass
class Client:
    server: ModelServer
    models: ModelCatalogue
    model: ModelChoice

    async def ask(self, *messages, listener=None, **fields):
        """The reply as it comes back from storage."""
        reply = await self.models.complete(self.model, request(*messages, **fields), listener)
        return msgspec.json.decode(msgspec.json.encode(reply), type=Reply)

    @property
    def bodies(self):
        return [each.body for each in self.server.requests]
