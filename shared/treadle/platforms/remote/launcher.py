"""Gives each turn and check a leased machine of its own, and sends lost work again."""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

from treadle.contracts.callbacks import CheckJob, Order, TurnJob
from treadle.contracts.environment import Label, Lease, LeaseLost
from treadle.contracts.errors import Conflict, TreadleError, Unauthenticated, WorkFailed
from treadle.contracts.records import changed
from treadle.contracts.workspaces import Site
from treadle.platforms.remote import names, processes, tickets
from treadle.platforms.remote.guards import workspace_of
from treadle.platforms.remote.lanes import for_each
from treadle.platforms.remote.ports import Hosts, MachineGone, Shelf
from treadle.platforms.remote.tickets import Held, Ticket

log = logging.getLogger(__name__)

MOST_STARTS = 5
SLACK_SECONDS = 1_800  # for moving files, on top of the work's own limits
HEARTBEATS_A_SILENCE = 12


class Leasing(Protocol):
    async def get(self, run: str, key: str) -> Lease: ...

    async def acquire(
        self,
        run: str,
        key: str,
        create: Callable[[Label], Awaitable[str | None]],
        *,
        work: str | None = None,
    ) -> Lease: ...

    async def lose(self, label: Label, reason: str) -> Lease: ...

    async def release(self, run: str, key: str) -> Lease: ...


@dataclass(frozen=True)
class Launcher:
    hosts: Hosts
    shelf: Shelf
    leases: Leasing
    gateway: str
    silence_seconds: float
    is_over: Callable[[Held], Awaitable[bool]]
    conclude: Callable[[Held], Awaitable[None]]  # what is left to do once no sandbox is needed

    async def advance(self, held: Held) -> None:
        """Whatever comes next for this work. Any number of calls may be under way at once."""
        with suppress(Unauthenticated):  # another call has taken it further
            if held.ticket.needs_sandbox:
                await self._launch(held)
            else:
                # The lease first: once it is released, no repeat of a message can launch again.
                await self.leases.release(held.ticket.run, held.ticket.key)
                await self.conclude(held)
                await held.discard()

    async def relaunch(self, lost: LeaseLost) -> None:
        if held := await tickets.load(self.shelf, names.ticket(lost.run, lost.lease_key)):
            await self.advance(held)

    async def ended(self, held: Held, failure: str | None) -> None:
        if not held.ticket.needs_sandbox:
            await self.advance(held)
        elif await self.is_over(held):
            await self.drop(held)
        else:
            await self._lose(held, failure or "Its process ended early.")

    async def drop_finished(self, run: str) -> None:
        """A run's end deletes its machines, and so its last turn may never say that it is done."""
        for key in await self.shelf.names(names.ticket(run, "")):
            held = await tickets.load(self.shelf, names.ticket(run, key))
            if held and held.ticket.needs_sandbox and await self.is_over(held):
                await self.drop(held)

    async def sweep(self) -> None:
        """Attend to all work that has been silent for too long."""

        async def attend(name: str) -> None:
            try:
                held = await tickets.load(self.shelf, names.TICKETS + name)
                if held and held.ticket.due <= time.time():
                    await self._revive(held)
            except Unauthenticated:
                pass
            except Exception:
                log.exception("The next sweep tries the ticket %s again.", name)

        await for_each(await self.shelf.names(names.TICKETS), attend)

    async def _revive(self, held: Held) -> None:
        ticket = held.ticket
        if not workspace_of(ticket):  # a git call whose caller died
            await held.discard()
            return
        if ticket.needs_sandbox and ticket.secret:
            if await self.is_over(held):
                await self.drop(held)
                return
            late = ticket.deadline <= time.time()
            reason = "It passed its deadline." if late else "It fell silent."
            with suppress(TreadleError):
                said = await processes.log(self.hosts, ticket.machine or "", processes.ONLY_JOB)
                reason = f"{reason}\n{said}".strip()
            await self._lose(held, reason)
        await self.advance(held.anew())

    async def _launch(self, held: Held) -> None:
        try:
            lease = await self._acquire(held.ticket)
        except Conflict:
            # Released, the work is over. If it was lost just now, LeaseLost is on its way.
            return await self._drop_if_released(held)
        except WorkFailed as error:
            return await self._give_up(held, str(error))

        def bind(it: Ticket) -> Ticket:
            if it.lease_fence >= lease.fence or not it.needs_sandbox:
                return it
            return changed(
                it,
                secret=secrets.token_urlsafe(32),
                lease_fence=lease.fence,
                machine=lease.machine,
                starts=it.starts + 1,
                authorised_until=0.0,
                due=time.time() + self.silence_seconds,
                deadline=time.time() + _longest(it) + SLACK_SECONDS,
            )

        ticket = await held.change(bind, by_anyone=True)
        if ticket.lease_fence != lease.fence or not ticket.needs_sandbox:
            return None
        if ticket.starts > MOST_STARTS:
            cause = ticket.trouble or "It was gone."
            return await self._give_up(held, f"Its sandbox was lost {MOST_STARTS} times. {cause}")
        if not ticket.secret:  # an instance died as it was giving this machine up
            return await self._lose(held.anew(), ticket.trouble)
        beat = self.silence_seconds / HEARTBEATS_A_SILENCE
        order = Order(self.gateway, ticket.token, ticket.job, beat)
        try:
            await processes.start(self.hosts, lease.machine or "", processes.ONLY_JOB, order)
        except MachineGone:
            await self._lose(held.anew(), "It was gone.")
        return None

    async def _acquire(self, ticket: Ticket) -> Lease:
        spec, made = workspace_of(ticket), None
        assert spec

        async def create(label: Label) -> str:
            nonlocal made
            return (made := await self.hosts.create(label, self._reach(spec.site)))

        try:
            work = type(ticket.job).__name__
            lease = await self.leases.acquire(ticket.run, ticket.key, create, work=work)
        except Conflict:
            await self._delete(made)
            raise
        if made != lease.machine:  # a repeat of the message made one first
            await self._delete(made)
        return lease

    async def _delete(self, machine: str | None) -> None:
        if machine:
            with suppress(TreadleError):  # no lease records it, so the sweep deletes it
                await self.hosts.delete(machine)

    async def _lose(self, held: Held, reason: str) -> None:
        """The lease sends LeaseLost."""
        due = time.time() + self.silence_seconds
        ticket = await held.change(lambda it: changed(it, secret="", trouble=reason, due=due))
        log.warning("A sandbox of run %s is given up: %r", ticket.run, reason)
        await self.leases.lose(Label(ticket.run, ticket.key, ticket.lease_fence), reason)
        await self._delete(ticket.machine)

    async def _give_up(self, held: Held, reason: str) -> None:
        await held.change(lambda it: changed(it, secret="", failure=reason), by_anyone=True)
        await self.advance(held.anew())

    async def drop(self, held: Held) -> None:
        await self.leases.release(held.ticket.run, held.ticket.key)
        await held.discard()

    async def _drop_if_released(self, held: Held) -> None:
        if not (await self.leases.get(held.ticket.run, held.ticket.key)).is_open:
            await held.refresh()
            if held.ticket.needs_sandbox:
                await held.discard()

    def _reach(self, site: Site) -> set[str]:
        """Inside, the local sandbox narrows this for each command: by port, and to `setup`."""
        from treadle.platforms.local.sandbox.default_indexes import default_hosts
        from treadle.platforms.local.sandbox.hosts import allowed_targets  # kept out of start-up

        indexes = default_hosts("python", {}) if site.setup else []
        allowed = [target.host for target in allowed_targets(site.allow_hosts)]
        return {urlsplit(self.gateway).hostname or "", *allowed, *indexes}


def _longest(ticket: Ticket) -> float:
    job = ticket.job
    if isinstance(job, CheckJob):
        return (len(job.commands) + 1) * job.workspace.site.command_seconds
    if not isinstance(job, TurnJob):
        return 0
    agent, command = job.request.agent, job.request.workspace.site.command_seconds
    return 2 * command + (agent.turn_minutes * 60 if agent else command)
