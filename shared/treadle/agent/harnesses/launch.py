"""A harness's program as the sandbox is to start it."""

import asyncio
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path

from treadle.agent.harnesses import installation, saved
from treadle.agent.harnesses.overseer import MCP_SERVER, Overseer
from treadle.contracts.harnesses import DEFAULT_MODEL
from treadle.contracts.workspaces import Program

LONGEST_TEMP_PATH = 70


@asynccontextmanager
async def socket_for(state: str) -> AsyncIterator[str]:
    """Not beside `state`, whose path may be too long for a socket. Only one turn has `state`."""
    temp = tempfile.gettempdir() if len(tempfile.gettempdir()) < LONGEST_TEMP_PATH else "/tmp"
    prefix = f"treadle-{sha256(bytes(Path(state))).hexdigest()[:12]}"

    def clear_after_a_crash() -> None:
        for folder in Path(temp).glob(f"{prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)

    await asyncio.to_thread(clear_after_a_crash)
    with tempfile.TemporaryDirectory("", prefix, temp) as folder:
        yield f"{folder}/s"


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
