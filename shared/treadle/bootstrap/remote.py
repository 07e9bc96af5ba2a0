"""Turns, checks and git in remote sandboxes, around an unchanged engine."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import msgspec

from treadle.agent.allowance import affordable_output
from treadle.bootstrap.engine import Engine
from treadle.contracts.api import Binding, Service
from treadle.contracts.budget import Spend
from treadle.contracts.callbacks import CALL_BACK, GET_OUTPUT, CheckJob, PackJob, TurnJob
from treadle.contracts.checks import CheckMessage, CheckStopped
from treadle.contracts.environment import LeaseLost, Swept
from treadle.contracts.errors import (
    BadInput,
    Forbidden,
    NotFound,
    StaleWrite,
    Unauthenticated,
    Unavailable,
)
from treadle.contracts.messages import RunEnded, SessionMessage, StopRequested, TurnRequested
from treadle.contracts.records import changed
from treadle.contracts.store import Message, Route
from treadle.contracts.workspaces import Container, Sandbox, SandboxKind, Workspaces
from treadle.owners.agenthost import host as agenthost
from treadle.owners.agenthost.chat import ChatHost
from treadle.owners.agenthost.session import SessionHead
from treadle.owners.environment import service as environment
from treadle.owners.identity.service import Identity
from treadle.owners.orchestrator.documents import JobRequested, JobStopped
from treadle.platforms.remote import guards, names, standing, tickets
from treadle.platforms.remote.conversations import ConversationFiles
from treadle.platforms.remote.errands import Errands
from treadle.platforms.remote.git.remote import RemoteGit
from treadle.platforms.remote.inside import relays
from treadle.platforms.remote.launcher import Launcher
from treadle.platforms.remote.meter import Meter
from treadle.platforms.remote.ports import Hosts, Shelf
from treadle.platforms.remote.serving import WithCallbacks, refuse_people
from treadle.platforms.remote.sessions import Sessions, TurnGuard
from treadle.platforms.remote.tickets import Held, Ticket

GIT_SECRET = "git"


class RemoteWork:
    """Give its ports to an Engine, and then call `take_over`."""

    def __init__(
        self,
        hosts: Hosts,
        shelf: Shelf,
        public_url: str,
        *,
        silence_seconds: float = 120,  # then a sandbox is taken to be lost
        claim_seconds: float = 20,  # then a dead instance's model call is made again
    ) -> None:
        self._hosts, self._shelf, self._gateway = hosts, shelf, public_url.rstrip("/")
        self._silence_seconds, self._claim_seconds = silence_seconds, claim_seconds
        self._errands = Errands(shelf, _key_of)
        self.source = RemoteGit(hosts, shelf, self._gateway, self._git_credential).port
        self.workspaces: Workspaces = self._errands
        self.volumes = standing.ShelfVolumes(shelf, self._resumable)
        self.read_file = ConversationFiles(shelf).read_file
        self.sites = standing.RemoteSites(hosts.storage)
        self.operations: list[Binding] = [
            CALL_BACK.served_by(refuse_people),
            GET_OUTPUT.served_by(self.volumes.output),
        ]

    def sandboxes(self, kind: SandboxKind) -> Sandbox:
        if isinstance(kind, Container):
            raise BadInput(
                "isolation.sandbox: this service runs no containers, as each turn has a machine "
                "of its own. Remove `sandbox: oci`."
            )
        return standing.RemoteSandbox(self._hosts.name)

    def take_over(self, engine: Engine, identity: Identity) -> list[Route]:
        """The routes to subscribe in place of the engine's."""
        self._engine, self._identity, ports = engine, identity, engine.ports
        self._sessions = Sessions(
            ports.store(agenthost.OWNER),
            ports.blobs,
            SessionHead,
            Meter(ports.models, affordable_output, self._claim_seconds),
            self.source,
            engine.guard,
            self._admit,
        )
        self._launcher = self._errands.launcher = Launcher(
            self._hosts,
            self._shelf,
            engine.environment.leases,
            self._gateway,
            self._silence_seconds,
            self._is_over,
            self._conclude,
        )
        routes = {route.message: route for route in engine.routes}
        work = [it for it in engine.routes if it.kind == "work" and it.message is not TurnRequested]
        routes |= {route.message: route for route in self._errands.take_over(work)}
        handlers: dict[type[Message], Callable[[Any], Awaitable[None]]] = {
            TurnRequested: self._start_turn,
            StopRequested: self._stop_turn,
            CheckStopped: partial(self._stop_errand, routes[CheckStopped]),
            JobStopped: partial(self._stop_errand, routes[JobStopped]),
            RunEnded: partial(self._end_run, routes[RunEnded]),
        }
        routes |= {kind: changed(routes[kind], handle=it) for kind, it in handlers.items()}
        lost = Route(environment.OWNER, LeaseLost, self._launcher.relaunch, "work")
        return [*routes.values(), lost]

    def serving(self, service: Service) -> Service:
        """What to give the gateway."""
        return cast(Service, WithCallbacks(service, self._shelf, self._guard_of))

    async def sweep(self) -> Swept:
        """For a timer, each minute. It includes the environment owner's sweep of machines."""
        await self._launcher.sweep()
        swept = await self._engine.environment.sweep(volumes=False)
        await self._hosts.retire_shared()
        return swept

    async def _start_turn(self, request: TurnRequested) -> None:
        spec, leases = request.workspace, self._engine.environment.leases
        if spec.site.git:  # a machine's lease ends with its turn, and this one holds the volume
            await leases.keep(await leases.get(spec.run, spec.key))
        await self._launcher.advance(
            held := await tickets.issue(self._shelf, self._ticket(request))
        )
        await self._return_mail(held, request)

    async def _return_mail(self, held: Held, request: TurnRequested) -> None:
        """Given a request that a stop overtook, the agent host only says so to its senders."""
        if request.mail and await self._is_over(held):
            await self._engine.agenthost.run_turn(request)

    async def _pause_turn(self, pause: StopRequested) -> None:
        await self._engine.agenthost.stop_turn(pause)  # with no turn here, it only leaves word
        if held := await tickets.load(self._shelf, names.ticket(pause.run, _key_of(pause))):
            with suppress(Unauthenticated):
                await held.change(lambda it: changed(it, nudged=True), by_anyone=True)

    async def _stop_turn(self, stop: StopRequested) -> None:
        if stop.pause:
            return await self._pause_turn(stop)
        shared = {field: getattr(stop, field) for field in SessionMessage.__struct_fields__}
        request = TurnRequested(**shared, agent=None, allowance=Spend())  # if it never came
        while True:
            held = await tickets.issue(self._shelf, changed(self._ticket(request), stop=stop))
            with suppress(Unauthenticated):  # the ticket ended just now
                await held.change(lambda it: changed(it, secret="", stop=stop), by_anyone=True)
                return await self._launcher.advance(held.anew())

    async def _stop_errand(self, route: Route, message: Message) -> None:
        await route.handle(message)
        await self._errands.stop(message.job if isinstance(message, JobStopped) else message)

    async def _resumable(self, run: str) -> bool:
        head = await self._engine.head_of(run)
        return bool(head and head.resumable)

    async def _end_run(self, route: Route, ended: RunEnded) -> None:
        await self._launcher.drop_finished(ended.run)
        await route.handle(ended)

    def _ticket(self, request: TurnRequested) -> Ticket:
        due = time.time() + self._silence_seconds
        return Ticket(request.run, _key_of(request), TurnJob(request), due)

    def _guard_of(self, held: Held) -> guards.Guard:
        job = held.ticket.job
        if isinstance(job, TurnJob):
            return self._turn_guard(held)
        kinds: dict[type, type[guards.Guard]] = {
            CheckJob: guards.CheckGuard,
            PackJob: guards.PackGuard,
        }
        kind = kinds.get(type(job), guards.GitGuard)
        return kind(held, self._silence_seconds, self._launcher.ended)

    def _turn_guard(self, held: Held) -> TurnGuard:
        return TurnGuard(held, self._silence_seconds, self._launcher.ended, self._sessions)

    async def _is_over(self, held: Held) -> bool:
        return isinstance(held.ticket.job, TurnJob) and await self._turn_guard(held).is_over()

    async def _conclude(self, held: Held) -> None:
        """A turn is ended by the same agent host, through the same guard, with what was saved."""
        ticket = held.ticket
        if not isinstance(ticket.job, TurnJob):
            await self._errands.conclude(ticket)
            return
        guard = self._turn_guard(held)
        saved = standing.SavedWorkspaces(guard, ticket.failure or "")
        host = agenthost.AgentHost(
            relays.RelayedStore(guard),
            relays.RelayedBlobs(guard),
            cast(Workspaces, saved),
            saved.refuse,
            authority := relays.RelayedGuard(guard, lambda: False),
        )
        host.chat = cast(ChatHost, relays.RelayedChat(authority, saved.refuse))
        try:
            await (
                host.stop_turn(ticket.stop) if ticket.stop else host.run_turn(ticket.job.request)
            )
        except (msgspec.DecodeError, NotFound) as error:
            await guard.abandon(f"Its sandbox damaged the session's record: {error}")
        if not await guard.is_over():
            raise StaleWrite("The turn's end was not recorded.")
        await self._return_mail(held, ticket.job.request)

    async def _admit(self, principal: str) -> None:
        assert self._engine.agenthost.chat, "a conversation needs its host"
        await self._engine.agenthost.chat.authorise(principal)

    async def _git_credential(self, repo: str, project: str) -> str | None:
        try:
            return (await self._identity.redeem(project, GIT_SECRET, "git")).value.strip()
        except NotFound:
            return await self._engine.forges().git_token(repo, project)
        except (Forbidden, Unavailable) as error:
            raise BadInput(
                f'The project\'s secret "{GIT_SECRET}" cannot be used. {error}'
            ) from None


def _key_of(message: Message) -> str:
    """The same for a request and for its stop."""
    if isinstance(message, SessionMessage):
        return names.work_key(message.workspace.task, "turn", message.session, str(message.fence))
    if isinstance(message, CheckMessage | JobRequested):
        kind = "job" if isinstance(message, JobRequested) else "check"
        return names.work_key(message.id, kind, message.subject, message.id, str(message.fence))
    return names.work_key("work", type(message).__name__, msgspec.json.encode(message))
