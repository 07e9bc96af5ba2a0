"""Leased sandboxes. Each runs the product's own sandbox program, which calls the gateway."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import msgspec

from tests.simulation.loop import Process
from tests.simulation.workspaces import Workspace, Workspaces
from tests.simulation.world import HANDLING, STAGE
from treadle.bootstrap.sandboxed import carry_out
from treadle.contracts.callbacks import CALL_BACK, Call, Files, Order, TurnJob
from treadle.contracts.environment import Machine
from treadle.contracts.errors import (
    NotFound,
    StorageFailed,
    TreadleError,
    Unauthenticated,
    Unavailable,
)
from treadle.platforms.remote.inside.gateway import GatewayClient, Revoked
from treadle.platforms.remote.inside.repository import SavedTree
from treadle.platforms.remote.ports import MachineGone


class Machines:
    """Implements Hosts."""

    name, storage = "simulated", "cosmos"

    def __init__(self, cloud):
        self._cloud, self._world = cloud, cloud.stage.world
        self.all, self._orders, self._tasks = {}, {}, {}

    async def create(self, label, reach):
        await self._answer()
        await self._world.point("before a sandbox is made")
        id = f"machine{self._world.number('machine')}"
        self.all[id] = label, Process(id)
        self._world.note(f"makes {id} for {label.key}")
        await self._world.point("after a sandbox is made")
        await self._world.pause(0.05, 1)
        return id

    async def find(self, label=None):
        await self._answer()
        return [Machine(id, own) for id, (own, _) in self.all.items() if label in (None, own)]

    async def probe(self, id):
        if id not in self.all:
            return "gone"
        busy = id in self._tasks and not self._tasks[id].done() and self.all[id][1].alive
        return "busy" if busy else "idle"

    async def delete(self, id):
        await self._answer()
        self._destroy(id)

    async def write(self, id, path, content):
        self._require(id)
        self._orders[id] = content

    async def exec(self, id, script):
        await self._answer()
        self._require(id)
        if "setsid" in script:
            await self._world.point("before a sandbox is started")
            if id not in self._tasks:
                self._start(id, *self.all[id])
            await self._world.point("after a sandbox is started")
        return 0

    async def read(self, id, path):
        return b""

    async def retire_shared(self):
        return 0

    async def _answer(self):
        await self._world.pause(0.005, 0.1)
        if self._world.fault("sandbox service down"):
            raise Unavailable("The sandbox service is down.")

    def _require(self, id):
        if id not in self.all:
            raise MachineGone(id)

    def _destroy(self, id):
        if id in self.all:
            self._world.note(f"deletes {id}")
            self.all.pop(id)[1].kill()

    def _start(self, id, label, process):
        world = self._world
        self._cloud.stage.audit.machine_gets_work(id, label)
        order = msgspec.json.decode(self._orders[id], type=Order)
        self._tasks[id] = world.start(self._carry_out(order), process)
        for fault in "lost sandbox", "frozen sandbox":
            if world.fault(fault):
                world.start(self._strike(id, process, fault))

    async def _strike(self, id, process, fault):
        await self._world.pause(0, 4)
        if fault == "lost sandbox":
            self._destroy(id)
        else:  # for longer than its lease outlives its silence, or not quite
            process.frozen_until = self._world.loop.now + self._world.dice.uniform(100, 200)

    async def _carry_out(self, order):
        HANDLING.set(order.job.request if isinstance(order.job, TurnJob) else order.job.workspace)
        try:
            await carry_out(order)
        except* Revoked:
            self._cloud.stage.world.reach("state: a sandbox's token was revoked")
        except* TreadleError:
            pass  # the process exits, and the sweep finds that out


class Gateway(GatewayClient):
    """The product's client, with calls to any worker in place of HTTP."""

    def __init__(self, order):
        self.nudged = asyncio.Event()
        self._url, self._session, self._token, self._cloud = (
            "",
            self,
            order.token,
            STAGE.get().platform,
        )

    @asynccontextmanager
    async def post(self, method, data):
        world, worker = self._cloud.stage.world, self._cloud.worker()

        async def serve():
            caller = await worker.gateway.authenticate(self._token)
            request = Call(method, msgspec.json.decode(data, type=Body).arguments)
            return msgspec.json.encode(await worker.gateway.call(caller, CALL_BACK, request))

        async def read():
            return content

        status, content = 503, b""
        with suppress(ConnectionError, StorageFailed):
            try:
                status, content = 200, await world.ask(worker.process, serve)
            except Unauthenticated:
                status = 401
        if world.fault("lost callback answer"):
            status = 504
        yield SimpleNamespace(status=status, read=read)

    async def close(self):
        pass


class Body(msgspec.Struct):
    arguments: msgspec.Raw


class Saved(SavedTree):
    """A machine's files. They are saved as a commit, even without git, whose bundle is its id."""

    def __init__(self, stage, spec, callbacks):
        self._stage, self._callbacks, self.spec = stage, callbacks, spec
        self._workspace = self.fault = None
        self._files = Files(base=spec.base, commit=spec.base)

    async def bring(self):
        await self._stage.world.pause(0.005, 0.2)

    async def restore(self, files):
        if files.base != self.spec.base:
            return None
        try:
            for (bundle,) in files.layers:
                await self._callbacks.download(bundle)
        except NotFound:
            return await self.prepare()
        self._stage.world.reach("state: files were restored in a new sandbox")
        self._files = files
        return await self._fill(files.commit)

    async def prepare(self):
        if self.spec.site.git:
            return await self._fill(self.spec.start)
        if self._workspace:
            return self._workspace
        own = (await self._callbacks.folders()).get(self.spec.task)
        return await self._fill(own and own.commit)

    async def capture(self, last):
        git, commit = self._stage.git, self._files.commit
        if not commit or git.tree(commit) != self._workspace.lines():
            base, layers = self.spec.base, ()
            commit = self._workspace.commit_on(base)
            if base not in (None, commit):
                layers = ((await self._callbacks.upload(commit.encode()),),)
            self._files = Files(layers, base, commit)
        return self._files

    async def _fill(self, commit):
        await self.bring()
        self._workspace = Workspace(self._stage, self._stage.git.tree(commit) if commit else ())
        return self._workspace


def open_shared(spec, local, callbacks, top):
    return Saved(STAGE.get(), spec, callbacks)


def open_inside(spec, callbacks, top):
    stage = STAGE.get()
    return Workspaces(stage), Saved(stage, spec, callbacks)
