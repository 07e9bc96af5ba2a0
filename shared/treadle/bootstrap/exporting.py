"""A run's export, which reads from several owners, on any platform."""

import json
from collections.abc import Awaitable
from typing import Any

from treadle.bootstrap.engine import Engine
from treadle.contracts.api import Binding, Caller, Operation
from treadle.owners.orchestrator.exporting import Exports
from treadle.platforms.local.workspaces.redaction import Redactor


def export_operations(engine: Engine) -> list[Binding]:
    orchestrator, secrets = engine.orchestrator, engine.ports.hidden
    handlers = dict(engine.bindings)
    handlers |= [*orchestrator.goal_operations(), *engine.journal.session_operations()]

    def call(caller: Caller, operation: Operation[Any, Any], request: Any) -> Awaitable[Any]:
        return handlers[operation](caller, request)

    as_json = (json.dumps(secret, ensure_ascii=False)[1:-1] for secret in secrets)
    # A placeholder key, such as a local model server takes, would hide ordinary words.
    hide = Redactor(value for value in (*secrets, *as_json) if len(value) >= 8)
    return Exports(orchestrator.runs, call, hide).operations
