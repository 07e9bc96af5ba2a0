"""Notices changes to the pull requests that a server's runs wait on. It only asks a run to look."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from treadle.contracts.forge import Forges, ForgeTrouble, Hint
from treadle.contracts.records import Record
from treadle.contracts.store import Delete, Put, Store
from treadle.owners.orchestrator.documents import WorkstreamState
from treadle.owners.orchestrator.pulls import rules
from treadle.owners.orchestrator.pulls.reports import fingerprint, terms_of
from treadle.owners.orchestrator.runs import Runs
from treadle.owners.orchestrator.state import RunState

WATCHED = "watched:pulls"
AT_ONCE = 8


class Watch(Record, frozen=True):
    """Each job writes one before it can leave its workstream waiting, so none is ever missing."""

    run: str
    workstream: str
    fence: int


async def keep_watch(store: Store, project: str, run: str, workstream: WorkstreamState) -> None:
    id = f"{project}:{run}:{workstream.id}:{workstream.fence}"
    await store.commit(WATCHED, [Put(id, Watch(run, workstream.id, workstream.fence))])


@dataclass(frozen=True)
class Watcher:
    store: Store
    runs: Runs
    forges: Callable[[], Forges]
    attend: Callable[[str], Awaitable[None]]
    clock: Callable[[], float]

    async def poll(self) -> None:
        places = asyncio.Semaphore(AT_ONCE)

        async def one(state: RunState, workstream: WorkstreamState) -> None:
            async with places:
                if await self._has_changed(state, workstream):
                    await self._hint(state, workstream)

        watched = await self._watched("")
        waiting = [(state, it) for state, it in watched if it.status == "waiting"]
        for error in await asyncio.gather(*(one(*it) for it in waiting), return_exceptions=True):
            if error:
                raise error

    async def take(self, project: str, hint: Hint) -> None:
        for state, workstream in await self._watched(f"{project}:"):
            here = terms_of(state).place.name.lower() == hint.repository.lower()
            pull, proposal = workstream.pull.live, workstream.proposal
            # A check may end before the push that started it has been recorded.
            its_commit = proposal and hint.commit == proposal.head
            if here and (its_commit or (pull and hint.pull == pull.number)):
                await self._hint(state, workstream)

    async def _watched(self, prefix: str) -> list[tuple[RunState, WorkstreamState]]:
        found = []
        for row in await self.store.scan(WATCHED, prefix, Watch):
            watch = row.value
            state, workstream = await self.runs.read(watch.run, partial(_both, watch.workstream))
            in_hand = workstream.status in ("checking", "publishing", "waiting", "merging")
            if workstream.fence != watch.fence or not in_hand:
                await self.store.commit(WATCHED, [Delete(row.id)])
            elif not state.head.halted:
                found.append((state, workstream))
        return found

    async def _has_changed(self, state: RunState, workstream: WorkstreamState) -> bool:
        known = workstream.pull
        if known.look_at is not None and known.look_at <= self.clock():
            return True
        if not known.live:
            return False
        try:
            async with self.forges().reach(terms_of(state).place, "read_only") as forge:
                if (pull := await forge.pull(known.live.number)) != known.live:
                    return True
                return fingerprint(pull, await forge.standing(pull)) != known.mark
        except ForgeTrouble:
            return known.look_at is None  # its own look says why it waits, and backs off

    async def _hint(self, state: RunState, workstream: WorkstreamState) -> None:
        await self.runs.decide(state.head.id, partial(rules.hint, id=workstream.id))
        await self.attend(state.head.id)


def _both(workstream: str, state: RunState) -> tuple[RunState, WorkstreamState]:
    return state, state.workstream(workstream)
