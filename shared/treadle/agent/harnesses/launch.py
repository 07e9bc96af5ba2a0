"""A harness's program as the sandbox is to start it."""

import re
from collections.abc import Mapping

from treadle.agent.harnesses import installation, saved
from treadle.agent.harnesses.overseer import MCP_SERVER, Overseer
from treadle.contracts.harnesses import DEFAULT_MODEL
from treadle.contracts.workspaces import Program


def program_for(
    overseer: Overseer, more: tuple[str, ...], state: str, socket: str, environ: Mapping[str, str]
) -> Program:
    harness, model = overseer.harness, overseer.turn.agent.model
    values = {
        "state": state,
        "url": f"http://127.0.0.1:{{port:{MCP_SERVER}}}",
        "token": overseer.token,
        "model": overseer.model_name,
        "context_window": str(model.context_window),
    }

    def filled(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda mark: values.get(mark[1], mark[0]), text)

    env = harness.env if harness.login else {**harness.proxy_env, **harness.env}
    unnamed = harness.login and model.name == DEFAULT_MODEL
    variables = {
        name: filled(text) for name, text in env.items() if not (unnamed and "{model}" in text)
    }
    if harness.login:
        variables[harness.login] = environ[harness.login].strip()
    saved.write({name: filled(text).encode() for name, text in harness.files.items()}, state)
    program = installation.program_of(harness, environ)
    assert program
    readable = (installation.expanded(path, environ) for path in harness.readable)
    return Program(
        (program, *map(filled, harness.command[1:]), *more),
        variables,
        readable=(installation.files_of(program), *readable),
        writable=(state,),
        sockets={MCP_SERVER: socket},
        allow_hosts=harness.allow_hosts,
    )
