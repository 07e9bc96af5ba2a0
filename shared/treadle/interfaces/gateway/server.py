"""`treadle serve`: the local service behind the gateway, opened again if its storage fails."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress

from starlette.types import Receive, Scope, Send

from treadle.bootstrap.server import LocalService, local_service
from treadle.contracts.errors import StorageFailed, TreadleError
from treadle.contracts.settings import Settings
from treadle.interfaces.gateway.app import Gateway
from treadle.interfaces.gateway.listener import Listener, url_of
from treadle.interfaces.gateway.origins import origin_of
from treadle.interfaces.gateway.whole import whole_gateway
from treadle.interfaces.queue.local import work_with_queues

REOPEN_SECONDS = 1

log = logging.getLogger("treadle")


class Server:
    local: LocalService  # both are replaced after a storage failure
    _gateway: Gateway

    def __init__(
        self, environ: Mapping[str, str], settings: Settings, listening: socket.socket
    ) -> None:
        self._environ, self._settings, self._socket = environ, settings, listening
        self.address = url_of(listening)
        self.public_url = origin_of(settings.server.public_url or self.address, "server.public_url")
        self._listener = Listener(self._answer, behind_proxy=bool(settings.server.public_url))

    async def run(self, on_ready: Callable[[], Awaitable[None]]) -> None:
        """Until it is cancelled."""
        async with AsyncExitStack() as opened:
            await self._open(opened)
            await on_ready()
            serving = asyncio.create_task(self._listener.serve([self._socket]))
            try:
                while True:
                    await self._work()
                    await self._reopen(opened)
            finally:  # while requests under way still have their storage
                self._listener.stop()
                self._gateway.streams.close()
                self.local.chat.end_waits()
                await serving

    async def _work(self) -> None:
        try:
            await work_with_queues(self.local)
        except StorageFailed as error:
            log.error("%s Nothing accepted is lost. Free some space: the server waits.", error)
        except Exception:
            log.exception("Internal error. Nothing accepted is lost. The service starts again.")

    async def _reopen(self, opened: AsyncExitStack) -> None:
        """The old gateway stays in place, and answers 503, until there is a new one."""
        while True:
            await opened.aclose()
            self.local.service.notify()  # so that its streams find that out, and end
            await asyncio.sleep(REOPEN_SECONDS)
            with suppress(TreadleError, OSError):
                await self._open(opened, prove_room=True)
                log.warning("The service has started again.")
                return

    async def _open(self, opened: AsyncExitStack, *, prove_room: bool = False) -> None:
        service = local_service(self._environ, self._settings, self.public_url)
        local = await opened.enter_async_context(service)
        if prove_room:
            await local.host.prove_room()
        self.local, identity = local, local.service.identity
        self._gateway = whole_gateway(
            local.service, identity, self._settings.server, self.public_url
        )

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._gateway(scope, receive, send)
