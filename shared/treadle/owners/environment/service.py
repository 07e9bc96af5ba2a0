"""The environment owner's face: the messages that it takes and the operations that it serves."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime

from treadle.contracts import environment as env
from treadle.contracts import operations as ops
from treadle.contracts.api import Caller
from treadle.contracts.errors import Conflict
from treadle.contracts.messages import RunEnded, WorkspaceReleased
from treadle.contracts.store import Route, Store
from treadle.owners.environment.leases import Leases
from treadle.owners.environment.sweep import Holding, OneSweep, Resumable

OWNER = "environment"
SWEEP_SECONDS = 300
VOLUME_STATES: dict[env.LeaseState, env.VolumeState] = {
    "kept": "kept",
    "releasing": "deleting",
    "needs_reconciliation": "deleting",
    "released": "deleted",
}


class Environment:
    def __init__(
        self,
        store: Store,
        volumes: env.Volumes,
        machines: env.Machines | None,
        resumable: Resumable,
        holding: Holding,
        clock: Callable[[], float],
    ) -> None:
        self._store, self._volumes, self._machines = store, volumes, machines
        self._resumable, self._holding = resumable, holding
        self.leases = Leases(store, volumes, machines, clock)
        self.routes = [
            Route(OWNER, WorkspaceReleased, self._release),
            Route(OWNER, RunEnded, self._end_run),
        ]
        self.operations = [
            ops.CLEAN_RUN.served_by(self._clean),
            env.LIST_LEASES.served_by(self._list),
            env.SWEEP.served_by(lambda _caller, _request: self.sweep()),
        ]

    async def sweep(self, *, volumes: bool = True) -> env.Swept:
        """Without `volumes` it reads nothing of a run that has no machine."""
        sweep = OneSweep(self._store, self.leases, self._volumes, self._resumable, self._holding)
        return await sweep.run(self._machines, volumes=volumes)

    async def keep_sweeping(self) -> None:
        while True:
            for failure in (await self.sweep()).failures:
                logging.getLogger("treadle").warning("The sweep will try again: %r", failure)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _release(self, message: WorkspaceReleased) -> None:
        await self.leases.release(message.run, message.workspace.key)

    async def _end_run(self, message: RunEnded) -> None:
        async with self.leases.freeing(message.run):
            leases = await self.leases.of_run(message.run)
            if not await self._resumable(message.run):  # else it was retried before this arrived
                await self._free(message.run, leases, keep=message.keep_workspaces)

    async def _clean(self, _: Caller, request: ops.RunRef) -> ops.Freed:
        async with self.leases.freeing(run := request.run_id):
            leases = await self.leases.of_run(run)
            if await self._resumable(run):
                raise Conflict(f"Run {run} still needs its workspaces. Let it end, or cancel it.")
            return ops.Freed(await self._free(run, leases, keep=False))

    async def _free(self, run: str, leases: list[env.Lease], *, keep: bool) -> int:
        left = []
        for lease in leases:
            if keep and lease.is_open:
                await self.leases.keep(lease)
            elif lease.state != "released":
                left.append(await self.leases.close(run, lease.key))
        await self._store.flush()
        try:
            return await self._volumes.release_run(run, keep_workspaces=keep)
        finally:
            for lease in left:
                await self.leases.release(run, lease.key)

    async def _list(self, _: Caller, request: env.ListLeases) -> env.LeasePage:
        limit = request.limit
        found = await self.leases.of_run(request.run_id, after=request.cursor, limit=limit + 1)
        page = [_view(lease) for lease in found[:limit]]
        return env.LeasePage(page, page[-1].key if page else request.cursor, len(found) > limit)


def _view(lease: env.Lease) -> env.LeaseView:
    volume = env.VolumeView(
        VOLUME_STATES.get(lease.state, "in_use"), lease.generation, lease.content
    )
    expires = datetime.fromtimestamp(lease.expires, UTC) if lease.expires else None
    return env.LeaseView(
        lease.key, lease.state, lease.fence, lease.machine, expires, lease.reason, volume
    )
