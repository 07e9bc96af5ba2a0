"""The host's side of a worker process."""

import asyncio
import json
import socket
import sys
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

ROOT = Path(__file__).parents[2]
DIED = "The worker died."


class Worker:
    url: URL
    functions: dict[str, dict[str, Any]]  # each one's trigger, as the worker indexed it

    async def start(self, environ: Mapping[str, str]) -> "Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "scripts.azure_stack.worker", str(theirs.fileno()), ROOT),
                cwd=ROOT,
                env=environ,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # it ends when its socket closes, and not at Ctrl-C
            )
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=2**22)
        self._waiting: dict[str, tuple[str, asyncio.Future[str | None]]] = {}
        indexed = json.loads(await self._reader.readline() or json.dumps({"failure": DIED}))
        if "failure" in indexed:
            await self.stop()
            raise RuntimeError(f"The app did not start. {indexed['failure']}")
        self.url, self.functions = URL(indexed["url"]), indexed["functions"]
        self._listening = asyncio.create_task(self._listen())
        while not await self._takes_connections():
            await asyncio.sleep(0.05)
        return self

    @property
    def alive(self) -> bool:
        return not self._listening.done()

    @property
    def at_work(self) -> list[str]:
        """The function of each invocation that is under way."""
        return [function for function, _ in self._waiting.values()] if self.alive else []

    def invoke(
        self, function: str, body: bytes = b"", metadata: Mapping[str, Any] = {}
    ) -> tuple[str, "asyncio.Future[str | None]"]:
        """The invocation's id, and its failure to come."""
        id, outcome = str(uuid.uuid4()), asyncio.get_running_loop().create_future()
        self._waiting[id] = function, outcome
        call = {"id": id, "function": function, "body": body, "metadata": metadata}
        self._writer.write(msgspec.json.encode(call) + b"\n")
        return id, outcome

    async def kill(self) -> None:
        self._process.kill()
        await self._listening

    async def stop(self) -> None:
        self._writer.close()
        await self._process.wait()

    async def _takes_connections(self) -> bool:
        with suppress(ConnectionRefusedError):
            (await asyncio.open_connection(self.url.host, self.url.port))[1].close()
            return True
        return not self.alive

    async def _listen(self) -> None:
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                id, failure = json.loads(line)
                if not (outcome := self._waiting.pop(id)[1]).done():
                    outcome.set_result(failure)
        for _, outcome in self._waiting.values():
            if not outcome.done():
                outcome.set_result(DIED)
