"""The server's targets."""

import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from datetime import datetime

import psutil
import uvloop

from scripts.benchmarks.rig import SETTINGS, Target, cpu_seconds, seconds
from tests.support.cli import eventually
from tests.support.model_server import call
from tests.support.server import graph_text, serving
from treadle.contracts import operations as ops
from treadle.contracts.api import Caller

TASK = {"id": "a", "run": "echo a > a.txt"}
CONNECTIONS, REQUESTS, ROUNDS = 16, 4_000, 5
STREAMS, ANSWERS, IDLE_SECONDS = 1_000, 20, 16  # long enough for one heartbeat
BARE = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()

@app.get("/runs/{run}")
async def status(run: str):
    return {"run_id": run, "status": "waiting"}

uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
"""


def request(path, token):
    head = f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n\r\n"
    return head.encode()


async def load(port, sent, count, connections):
    """With bare sockets, so that the client is not what is measured."""

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
        for _ in range(count // connections):
            writer.write(sent)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        writer.close()

    await asyncio.gather(*(client() for _ in range(connections)))


def compare(targets, count, connections):
    """For each (pid, port, request), taken in turns: median seconds, and CPU seconds, a request."""
    walls, cpus = [[] for _ in targets], [0.0 for _ in targets]
    for round in range(ROUNDS + 1):  # the first warms up
        for n, (pid, port, sent) in enumerate(targets):
            began, used = time.perf_counter(), cpu_seconds(pid)
            uvloop.run(load(port, sent, count, connections))
            if round:
                walls[n].append((time.perf_counter() - began) / count)
                cpus[n] += (cpu_seconds(pid) - used) / count / ROUNDS
    return [statistics.median(wall) for wall in walls], cpus


def reads(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving(folder, SETTINGS) as server:
        project = server.project()
        run = server.owner.start_run(project, TASK)
        server.owner.wait(run, "waiting")
        viewer = server.person("viewer", project)
        bare = subprocess.Popen([sys.executable, "-c", BARE, str(port)])
        try:
            eventually(lambda: any(c.laddr for c in psutil.Process(bare.pid).net_connections()))
            targets = [
                (server.process.pid, server.port, request(f"/api/v1/runs/{run}", viewer.token)),
                (bare.pid, port, request(f"/runs/{run}", viewer.token)),
            ]
            (ours, theirs), (our_cpu, their_cpu) = compare(targets, REQUESTS, CONNECTIONS)
        finally:
            bare.kill()
            bare.wait()
    figures = (
        f"{1 / ours:,.0f}/s against FastAPI's {1 / theirs:,.0f}/s, a ratio of {theirs / ours:.2f} "
        f"({our_cpu * 1e6:.0f} and {their_cpu * 1e6:.0f} µs of CPU each)"
    )
    what = "A viewer's status read, against a bare FastAPI route"
    yield Target(what, "half its rate", figures, theirs / ours >= 0.5)


class Listener(asyncio.Protocol):
    """Only notes when bytes came. They are parsed once the clock has stopped."""

    def __init__(self):
        self.chunks = []

    def data_received(self, data):
        self.chunks.append((time.time(), data))

    def events(self):
        rest = b""
        for arrived, data in self.chunks:
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                if line.startswith(b"data: "):
                    yield arrived, json.loads(line[6:])


async def follow(server, run, tokens):
    loop, path = asyncio.get_running_loop(), f"/api/v1/runs/{run}/events/stream?cursor=end"
    opened, start = [], len(server.owner.events(run))
    for n in range(STREAMS):
        opened.append(await loop.create_connection(Listener, "127.0.0.1", server.port))
        opened[-1][0].write(request(path, tokens[n % len(tokens)]))
    while not all(listener.chunks for _, listener in opened):
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)
    used = cpu_seconds(server.process.pid)
    await asyncio.sleep(IDLE_SECONDS)
    idle = (cpu_seconds(server.process.pid) - used) / IDLE_SECONDS

    def answer():
        for _ in range(ANSWERS):
            (gate,) = server.owner.wait(run, "waiting")["gates"]
            server.owner.post(f"/gates/{gate['id']}/answer", text="Go on.")
            time.sleep(0.5)
        server.owner.wait(run, "waiting")
        time.sleep(1)

    await asyncio.to_thread(answer)
    journal, delays = server.owner.events(run)[start:], []
    for transport, listener in opened:
        transport.close()
        received = list(listener.events())
        assert [event for _, event in received] == journal
        # A decision's time is taken just before its commit. A step's may be long before.
        delays += [
            arrived - datetime.fromisoformat(event["time"]).timestamp()
            for arrived, event in received
            if event["type"].startswith(("gate.", "run."))
        ]
    return statistics.quantiles(delays, n=100), idle


def streams(folder):
    with serving(folder, SETTINGS) as server:
        server.model.respond = lambda asked: call("ask_user", question=f"{asked.replies}?")
        project = server.project(None)
        viewers = [server.person("viewer", project) for _ in range(50)]
        tokens = [
            viewer.post("/tokens", name="bench", scopes=["read"])["token"]
            for _ in range(STREAMS // len(viewers))
            for viewer in viewers
        ]
        for some in tokens[: len(viewers)], tokens:
            run = server.owner.start_run(project, {"id": "a", "description": "Ask."})
            server.owner.wait(run, "waiting")
            centiles, idle = uvloop.run(follow(server, run, some))
            what = f"{STREAMS:,} streams of one run with {len(some):,} tokens"
            figures = f"p50 {centiles[49] * 1e3:.0f} ms, p99 {centiles[98] * 1e3:.0f} ms"
            yield Target(
                f"Commit to client, {what}", "p99 under 100 ms", figures, centiles[98] < 0.1
            )
            yield Target(f"Idle CPU, {what}", "under 2% of a core", f"{idle:.1%}", idle < 0.02)


def store_runs(server, count):
    """Real runs, each cancelled before its task starts."""
    caller = Caller("owner", operator=True)
    start = ops.StartRun(graph_text(TASK), out=str(server.treadle.folder / "out"))

    async def one(engine):
        run = (await engine.call(caller, ops.START_RUN, start)).run_id
        await engine.call(caller, ops.CANCEL_RUN, ops.RunRef(run))
        async with engine.bus.drive(run):
            pass

    async def many(local):
        for _ in range(count // 100):
            await asyncio.gather(*(one(local.engine) for _ in range(100)))

    server.beside(many)


def pages(folder):
    (folder / "few").mkdir()
    (folder / "many").mkdir()
    with (
        serving(folder / "few", SETTINGS) as few,
        serving(folder / "many", SETTINGS) as many,
    ):
        store_runs(few, 100)
        store_runs(many, 10_000)
        for name, path in ("list", "/projects/local/runs"), ("journal", "/runs/{}/events"):
            targets = []
            for server in few, many:
                run = server.owner.get("/projects/local/runs")["runs"][-1]["run_id"]
                sent = request(f"/api/v1{path.format(run)}", server.owner.token)
                targets.append((server.process.pid, server.port, sent))
            (small, large), cpus = compare(targets, 500, 1)
            figures = (
                f"{small * 1e3:.2f} and {large * 1e3:.2f} ms "
                f"({cpus[0] * 1e3:.2f} and {cpus[1] * 1e3:.2f} ms of CPU)"
            )
            what = f"A {name} page, with 100 and with 10,000 stored runs"
            yield Target(what, "within 25%", figures, large < small * 1.25)


def ready(folder):
    walls, cpus = [], []
    for n in range(ROUNDS):
        (folder / f"{n}").mkdir()
        with serving(folder / f"{n}", start=False) as server:
            walls.append(seconds(server.start))
            cpus.append(cpu_seconds(server.process.pid))
    wall, cpu = statistics.median(walls), statistics.median(cpus)
    figures = f"{wall:.2f} s ({cpu:.2f} s of CPU)"
    yield Target("A server's first start to `/ready`", "under 1 s", figures, wall < 1)
