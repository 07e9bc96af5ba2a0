"""The one way in to every operation, for every interface."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from treadle.contracts.api import Binding, Caller, Handler, In, Operation, Out
from treadle.contracts.chat import ConversationRef
from treadle.contracts.errors import NotFound, Overloaded, TreadleError
from treadle.contracts.hooks import Hook, HookReply, HookRequest
from treadle.contracts.operations import GET_RUN, RunOptions, RunRef
from treadle.contracts.projects import ProjectRef, RunHost
from treadle.contracts.storage import DELETE_RUN
from treadle.contracts.store import Store
from treadle.owners.projects.authority import Authority
from treadle.owners.projects.documents import TENANTS, Mark
from treadle.owners.projects.receipts import Receipts

RETRY_AFTER_SECONDS = 10

Subject = RunRef | ProjectRef | None  # of a change; None may be anything


class Dispatcher:
    """Implements Service."""

    def __init__(
        self,
        store: Store,
        authority: Authority,
        authenticate: Callable[[str, str | None], Awaitable[Caller]],
        host: RunHost,
        max_active_runs: int,
        clock: Callable[[], float],
    ) -> None:
        self._store, self._authority, self._authenticate = store, authority, authenticate
        self._host, self._max_active_runs = host, max_active_runs
        self._receipts = Receipts(store, clock)
        self._handlers: dict[Operation[Any, Any], Handler] = {}
        self._declared: set[str] = set()  # their names and routes
        self.hooks: dict[str, Hook] = {}  # by kind
        self._watchers: dict[str, set[asyncio.Event]] = {}
        self._changed: dict[asyncio.Event, set[Subject]] = {}
        self._writes: set[asyncio.Future[Any]] = set()
        self._general_alarms = 0
        self._starting: set[object] = set()  # accepted here, and not yet counted by the host

    def add(self, bindings: Iterable[Binding]) -> None:
        for operation, handler in bindings:
            if operation.name in self._declared or operation.route in self._declared:
                raise ValueError(f"{operation.name} ({operation.route}) is declared twice")
            self._declared.update((operation.name, operation.route))
            self._handlers[operation] = handler

    @property
    def operations(self) -> Sequence[Operation[Any, Any]]:
        return list(self._handlers)

    async def authenticate(self, token: str, resource: str | None = None) -> Caller:
        return await self._authenticate(token, resource)

    async def call(
        self,
        caller: Caller,
        operation: Operation[In, Out],
        request: In,
        *,
        idempotency_key: str | None = None,
    ) -> Out:
        run = await self._authority.check(caller, operation, request)
        if operation.reads:
            answer = await self._handlers[operation](caller, request)
            await self._host.flush()
            return cast(Out, answer)
        return await self._whole(self._write(caller, operation, request, idempotency_key, run))

    async def hook(self, kind: str, request: HookRequest) -> HookReply:
        if kind not in self.hooks:
            raise NotFound(f'This server takes no webhooks of the kind "{kind}".')
        reply = await self._whole(self.hooks[kind](request))
        await self._host.flush()
        return reply

    async def _whole(self, work: Awaitable[Out]) -> Out:
        """A caller who hangs up must not leave a run accepted, and driven by no one."""
        self._writes.add(write := asyncio.ensure_future(work))
        write.add_done_callback(self._writes.discard)
        return await asyncio.shield(write)

    @contextmanager
    def watch(self, run: str) -> Iterator[asyncio.Event]:
        watchers = self._watchers.setdefault(run, set())
        watchers.add(event := asyncio.Event())
        try:
            yield event
        finally:
            watchers.discard(event)
            if not watchers:
                del self._watchers[run]

    @contextmanager
    def watch_projects(self, caller: Caller) -> Iterator[Callable[[], Awaitable[None]]]:
        self._changed[event := asyncio.Event()] = set()
        try:
            yield partial(self._until_theirs, caller, event)
        finally:
            del self._changed[event]

    def notify(self, run: str | None = None) -> None:
        """Wake those who watch a run, or with None, everyone: someone's access may have shrunk."""
        self._general_alarms += run is None
        for events in self._watchers.values() if run is None else [self._watchers.get(run, set())]:
            for event in events:
                event.set()
        if self._changed:
            self._announce(RunRef(run) if run else None)

    def access_mark(self) -> object:
        return self._general_alarms, self._host.outside_writes()

    async def ready(self) -> bool:
        try:
            await self._store.get(TENANTS, "head", Mark)
            await self._host.flush()
        except TreadleError:
            return False
        return True

    def _announce(self, subject: Subject) -> None:
        for event, subjects in self._changed.items():
            subjects.add(subject)
            event.set()

    async def _until_theirs(self, caller: Caller, event: asyncio.Event) -> None:
        subjects, foreign = self._changed[event], set[Subject]()
        while await event.wait():
            event.clear()
            fresh = subjects - foreign
            subjects.clear()
            if None in fresh:
                return
            for subject in fresh:
                try:
                    await self._authority.check(caller, GET_RUN, subject)
                    return
                except NotFound:
                    if isinstance(subject, RunRef):  # a project's change may be that they joined
                        foreign.add(subject)

    async def _write(
        self,
        caller: Caller,
        operation: Operation[In, Out],
        request: In,
        key: str | None,
        run: str | None,
    ) -> Out:
        act = partial(self._act, operation, request, place := object())
        try:
            if key is None:
                answer = await act(caller, False)
            else:
                answer = await self._receipts.once(caller, operation, request, key, act)
            # A run's changes are announced by its journal, and a conversation's by its news.
            if run is None and not isinstance(request, ConversationRef):
                project = getattr(request, "project_id", None)
                self._announce(ProjectRef(project) if project else None)
            if operation is DELETE_RUN:  # and nothing is left to drive
                self.notify(run)
            elif run := getattr(answer, "run_id", None) if operation.accepts else run:
                await self._host.attend(run)
        finally:
            self._starting.discard(place)
        await self._host.flush()
        return cast(Out, answer)

    async def _act(
        self, operation: Operation[In, Any], request: In, place: object, caller: Caller, again: bool
    ) -> Any:
        if isinstance(request, RunOptions) and not again:
            if self._host.active_runs() + len(self._starting) >= self._max_active_runs:
                raise Overloaded(
                    f"The server is at its limit of {self._max_active_runs} active runs "
                    "(server.max_active_runs). Try again shortly.",
                    RETRY_AFTER_SECONDS,
                )
            self._starting.add(place)
        return await self._handlers[operation](caller, request)
