"""What a server does about GitHub unasked: it takes webhooks, and polls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from treadle.bootstrap.engine import Engine
from treadle.contracts.api import Service
from treadle.contracts.errors import StorageFailed
from treadle.contracts.hooks import HookReply, HookRequest
from treadle.owners.orchestrator.operations import OWNER
from treadle.owners.orchestrator.pulls.issues import Issues
from treadle.owners.orchestrator.pulls.watching import Watcher
from treadle.owners.projects.service import Projects


class ForgeWatch:
    def __init__(
        self,
        engine: Engine,
        projects: Projects,
        service: Service,
        attend: Callable[[str], Awaitable[None]],
    ) -> None:
        ports, self._forges = engine.ports, engine.forges
        store, self._seconds = ports.store(OWNER), ports.settings.github.poll_seconds
        self._pulls = Watcher(store, engine.orchestrator.runs, engine.forges, attend, ports.clock)
        self._issues = Issues(store, engine.forges, projects, service, ports.clock)
        projects.on_configuring.append(self._issues.configured)

    async def hook(self, request: HookRequest) -> HookReply:
        """For /hooks/github/<project id>."""
        hint = await self._forges().hint(request.name, request.headers, request.body)
        if hint and hint.labelled:
            await self._issues.look(request.name)
        elif hint:
            await self._pulls.take(request.name, hint)
        return HookReply(202, b"{}")

    async def tick(self) -> None:
        try:
            await self._pulls.poll()
        finally:
            await self._issues.poll()

    async def keep_polling(self) -> None:
        while True:
            try:
                await self.tick()
            except StorageFailed:
                raise
            except Exception:
                logging.getLogger("treadle").exception("GitHub was not polled this time.")
            await asyncio.sleep(self._seconds)
