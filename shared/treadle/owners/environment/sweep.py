"""Finds and frees what crashes and failures have left. Any number of sweeps may run at once."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress

from treadle.contracts.environment import Label, Lease, Machines, Swept, Volumes
from treadle.contracts.errors import Conflict, StorageFailed
from treadle.contracts.store import Delete, Store
from treadle.contracts.text import clip
from treadle.owners.environment import rules
from treadle.owners.environment.leases import EXPECTED, REASON_BYTES, Leases, label_id

# Whether a run can go on without a retry. None if there is no such run.
Resumable = Callable[[str], Awaitable[bool | None]]
# Keeps a run from being driven meanwhile. Raises Conflict if it is being driven.
Holding = Callable[[str], AbstractAsyncContextManager[object]]

MOST_FAILURES = 20


class OneSweep:
    def __init__(
        self,
        store: Store,
        leases: Leases,
        volumes: Volumes,
        resumable: Resumable,
        holding: Holding,
    ) -> None:
        self._store, self._leases, self._volumes = store, leases, volumes
        self._resumable, self._holding = resumable, holding
        self._released = self._lost = self._strays = self._freed = 0
        self._failures: list[str] = []

    async def run(self, machines: Machines | None, *, volumes: bool) -> Swept:
        runs: set[str] = set()
        if volumes:
            with self._noting("The list of volumes"):
                runs.update(await self._volumes.runs())
        if machines:
            with self._noting("The list of sandboxes"):
                runs |= await self._tend_all(machines)
        for run in sorted(runs):
            with self._noting(f"Run {run}"):
                if not await self._resumable(run):
                    async with self._holding(run):
                        await self._finish(run)
        failures = self._failures[:MOST_FAILURES]
        return Swept(self._released, self._lost, self._strays, self._freed, failures)

    async def _finish(self, run: str) -> None:
        # Leases first: one that was open before a moment at which its run had ended is done with.
        leases = await self._leases.of_run(run)
        if resumable := await self._resumable(run):
            return
        known = resumable is not None
        for lease in leases:
            if known and lease.is_open:  # the policy comes with the run's end, which may be late
                if lease.state != "kept":
                    await self._leases.keep(lease)
            elif lease.state != "released":
                await self._release(lease)
        keep = known and (not leases or any(lease.is_open for lease in leases))
        self._freed += await self._volumes.release_run(run, keep_workspaces=keep)

    async def _release(self, lease: Lease) -> None:
        lease = await self._leases.release(lease.run, lease.key)
        self._released += lease.state == "released"
        if lease.reason:
            self._failures.append(f"Run {lease.run}, workspace {lease.key}: {lease.reason}")

    async def _tend_all(self, machines: Machines) -> set[str]:
        """Returns the runs that may have a machine."""
        expected = [stored.value for stored in await self._store.scan(EXPECTED, "", Label)]
        found = await machines.find()
        ids = {machine.id for machine in found}
        for label in expected:
            with self._noting(f"Run {label.run}, workspace {label.key}"):
                await self._tend(machines, label, ids)
        for machine in found:
            with self._noting(f"Sandbox {machine.id}"):
                lease = await self._leases.get(machine.label.run, machine.label.key)
                if rules.is_stray(machine, lease):
                    await machines.delete(machine.id)
                    self._strays += 1
        return {label.run for label in expected}

    async def _tend(self, machines: Machines, label: Label, listed: set[str]) -> None:
        lease = await self._leases.get(label.run, label.key)
        if lease.state in ("vacant", "kept", "released"):
            await self._store.commit(EXPECTED, [Delete(label_id(label))])
            return
        if not lease.is_open:
            if await self._resumable(lease.run):  # its end may be far off, or never come
                await self._release(lease)
            return
        if not (self._leases.is_overdue(lease) or (lease.machine and lease.machine not in listed)):
            return
        # The list may be older than the machine, so only the machine's own word counts.
        status = await machines.probe(lease.machine) if lease.machine else "idle"
        if status == "gone":
            lease = await self._leases.lose(lease.label, "Its sandbox was lost.")
        elif status == "busy" and lease.work:
            await self._leases.renew(lease.label)
        else:
            lease = await self._leases.expire(lease.label)
        self._lost += lease.state == "vacant"

    @contextmanager
    def _noting(self, subject: str) -> Iterator[None]:
        """One failure must not keep the rest from being swept."""
        try:
            with suppress(Conflict):  # it is in use again
                yield
        except StorageFailed:
            raise
        except Exception as error:
            self._failures.append(clip(f"{subject}: {error}", REASON_BYTES))
