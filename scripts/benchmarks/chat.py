"""The assistant's targets."""

import asyncio
import statistics
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import psutil
import uvloop

from scripts.benchmarks.rig import Target, cpu_seconds, in_turns, instant_server
from tests.support.cli import COMMAND
from treadle.contracts import projects
from treadle.contracts.api import Caller
from treadle.contracts.identity import CREATE_PRINCIPAL, SCOPES

STARTS = 9
PEOPLE, CONVERSATIONS, RATE, SECONDS = 100, 1_000, 100, 30
AGENTS, TURNS = 5_000, 2_500
TEXT = "What changed in the release notes since last week, and who should I tell about it?"


def with_server(part):
    def measures(folder):
        with instant_server(folder) as server:
            yield from part(server)

    return measures


def members(server):
    """The tokens of ordinary members of a project."""

    async def make(local):
        identity, call = local.service.identity, local.service.call
        owner, tokens = Caller(await identity.ensure_owner(), frozenset(SCOPES)), []
        create, add = projects.CREATE_PROJECT, projects.SET_MEMBER
        project = (await call(owner, create, create.input("bench"))).project_id
        for _ in range(PEOPLE):
            person = (await call(owner, CREATE_PRINCIPAL, CREATE_PRINCIPAL.input("someone"))).id
            await call(owner, add, add.input(project, person, "contributor"))
            tokens.append(await identity.create_token(person, "bench", frozenset(SCOPES)))
        return tokens

    server.start()
    return server.beside(make)


class Crowd:
    def __init__(self, server, tokens, http):
        self._server, self._tokens, self._http = server, tokens, http

    async def _call(self, method, n, path, **options):
        url = f"{self._server.url}/api/v1/chat/c{n}/{path}"
        headers = {"Authorization": f"Bearer {self._tokens[n % PEOPLE]}"}
        async with self._http.request(method, url, headers=headers, **options) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def send(self, n):
        return (await self._call("POST", n, "messages", json={"text": TEXT}))["number"]

    async def reply(self, n, number):
        news = {"messages": [], "next_cursor": number}
        while not (ends := [it for it in news["messages"] if it["answers"] == number]):
            news = await self._call("GET", n, "news", params={"cursor": news["next_cursor"]})
        assert ends[0]["kind"] == "reply", ends

    async def ask(self, n):
        await self.reply(n, await self.send(n))

    async def model(self, what):
        async with self._http.get(f"{self._server.model_url}/{what}") as response:
            return await response.json()


@asynccontextmanager
async def crowd_of(server, tokens):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield Crowd(server, tokens, http)


async def in_lanes(work, items, lanes=16):
    async def lane():
        for item in left:
            await work(item)

    left = iter(items)
    await asyncio.gather(*(lane() for _ in range(lanes)))


@with_server
def cold(server):
    start = partial(subprocess.run, env=server.treadle.environ, check=True, capture_output=True)
    commands = [*COMMAND, "chat", "-m", TEXT], [sys.executable, "-c", "import aiohttp, pydantic"]
    ours, theirs = in_turns([partial(start, it) for it in commands], STARTS)
    yield Target("Cold `treadle chat -m`", "under 1 s", f"{ours:.2f} s", ours < 1)
    what = "The same, against importing aiohttp and pydantic"
    yield Target(what, "at most 2 times", f"{ours / theirs:.2f} times", ours <= 2 * theirs)


@with_server
def load(server):
    async def measure():
        async def timed(n, due):
            await crowd.ask(n % CONVERSATIONS)
            return time.perf_counter() - due  # so a message that is sent late counts as slow

        async with crowd_of(server, tokens) as crowd:
            await crowd.ask(0)
            began, tasks = time.perf_counter(), []
            for n in range(RATE * SECONDS):
                await asyncio.sleep((due := began + n / RATE) - time.perf_counter())
                tasks.append(asyncio.create_task(timed(n, due)))
            return await asyncio.gather(*tasks)

    tokens = members(server)
    used = cpu_seconds(server.process.pid)
    times = uvloop.run(measure())
    cpu = (cpu_seconds(server.process.pid) - used) / len(times)
    cuts = [1000 * it for it in statistics.quantiles(times, n=100)]
    figures = (
        f"p50 {cuts[49]:.1f} ms, p95 {cuts[94]:.1f} ms, p99 {cuts[98]:.1f} ms; "
        f"{1000 * cpu:.1f} ms of the server's CPU each"
    )
    what = f"Message to reply, at {RATE} a second over {CONVERSATIONS:,} conversations"
    yield Target(what, "p95 under 50 ms", figures, cuts[94] < 50)


@with_server
def memory(server):
    def megabytes():
        return process.memory_info().rss / 1e6

    async def measure():
        async with crowd_of(server, tokens) as crowd:
            await in_lanes(crowd.ask, range(AGENTS, AGENTS + 500))
            await asyncio.sleep(1)
            before = megabytes()
            await in_lanes(crowd.ask, range(AGENTS))
            await asyncio.sleep(1)
            idle, descriptors = megabytes(), process.num_fds()
            await crowd.model("hold")
            await in_lanes(crowd.send, range(AGENTS))
            async with asyncio.timeout(120):
                while await crowd.model("count") < AGENTS:
                    await asyncio.sleep(0.2)
            await asyncio.sleep(1)
            busy, descriptors = megabytes(), process.num_fds() - descriptors
            await crowd.model("free")
            await in_lanes(lambda n: crowd.reply(n, 3), range(AGENTS))
            return (idle - before) / AGENTS, (busy - idle) / AGENTS, descriptors

    tokens, process = members(server), psutil.Process(server.process.pid)
    idle, busy, descriptors = uvloop.run(measure())
    figures = f"{busy:.3f} MB and {descriptors / AGENTS:.2f} descriptors each"
    yield Target(f"{AGENTS:,} assistants in mid-turn", "under 0.1 MB each", figures, busy < 0.1)
    figures = f"{idle * 1e6:.0f} bytes each"
    yield Target(f"{AGENTS:,} idle conversations", "under 1 KB each", figures, idle < 0.001)


@with_server
def history(server):
    async def measure():
        async with crowd_of(server, tokens) as crowd:
            times = []
            for _ in range(TURNS):
                began = time.perf_counter()
                await crowd.ask(0)
                times.append(1000 * (time.perf_counter() - began))
            return statistics.median(times[:100]), statistics.median(times[-100:])

    tokens = members(server)
    early, late = uvloop.run(measure())
    figures = f"{early:.1f} ms at first, {late:.1f} ms at the end"
    what = f"A turn at message {2 * TURNS:,}"
    yield Target(what, "within 1.5 times the first", figures, late < 1.5 * early)
