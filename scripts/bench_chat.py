"""Measures the assistant's speed targets on loopback. From the repository's root:

    .venv/bin/python -m scripts.bench_chat [--only cold|load|memory|history]

The model answers at once, over HTTP, from another process. Exits with 1 if a target is missed.
docs/assistant.md says what each figure means.
"""

import argparse
import asyncio
import json
import multiprocessing
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from tests.support.cli import COMMAND
from tests.support.server import serving
from treadle.contracts import projects
from treadle.contracts.api import Caller
from treadle.contracts.identity import CREATE_PRINCIPAL, SCOPES

SETTINGS = "requests_per_minute = 100_000_000\n[assistant]\ndaily_usd = 1_000_000"
STARTS = 15
PEOPLE, CONVERSATIONS, RATE, SECONDS = 100, 1_000, 100, 30
AGENTS, TURNS = 5_000, 2_500
TEXT = "What changed in the release notes since last week, and who should I tell about it?"


def serve_model(listening):
    """Answers at once, unless it is told to hold its answers."""
    choice = {"index": 0, "delta": {"content": f"As for that: {TEXT * 3}"}, "finish_reason": "stop"}
    body = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    free, waiting = asyncio.Event(), set()
    free.set()

    async def complete(request):
        await request.read()
        waiting.add(id(request))
        await free.wait()
        waiting.remove(id(request))
        return web.Response(text=body, content_type="text/event-stream")

    async def control(request):
        {"hold": free.clear, "free": free.set, "count": int}[request.match_info["what"]]()
        return web.json_response(len(waiting))

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/{what}", control)])
    web.run_app(app, sock=listening, print=None, backlog=8192, loop=uvloop.new_event_loop())


@contextmanager
def with_instant_model(folder):
    """A server that is not started yet."""
    with socket.create_server(("127.0.0.1", 0), backlog=8192) as listening:
        model = multiprocessing.Process(target=serve_model, args=(listening,))
        model.start()
        try:
            with serving(folder, SETTINGS, start=False) as server:
                server.model_url = f"http://127.0.0.1:{listening.getsockname()[1]}"
                server.treadle.environ |= {"OPENAI_BASE_URL": f"{server.model_url}/v1"}
                server.treadle.environ |= {"TREADLE_MODEL": "openai:gpt-4.1"}
                yield server
        finally:
            model.kill()
            model.join()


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


def cold(server):
    def seconds(*command):
        began = time.perf_counter()
        subprocess.run(command, env=server.treadle.environ, check=True, capture_output=True)
        return time.perf_counter() - began

    ours, theirs = [], []
    for _ in range(STARTS):
        ours.append(seconds(*COMMAND, "chat", "-m", TEXT))
        theirs.append(seconds(sys.executable, "-c", "import aiohttp, pydantic"))
    median, base = statistics.median(ours), statistics.median(theirs)
    figures = f"{median:.3f} s; {ours[0]:.3f} s the first time, with no home or cache"
    yield "cold `chat -m`, under 1 s", figures, median < 1
    figures = f"{median / base:.2f} times {base:.3f} s"
    yield "and at most twice importing aiohttp and pydantic", figures, median <= 2 * base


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
    used = sum((process := psutil.Process(server.process.pid)).cpu_times()[:2])
    times = uvloop.run(measure())
    cpu = (sum(process.cpu_times()[:2]) - used) / len(times)
    cuts = [1000 * it for it in statistics.quantiles(times, n=100)]
    figures = (
        f"p50 {cuts[49]:.1f} ms, p95 {cuts[94]:.1f} ms, p99 {cuts[98]:.1f} ms; "
        f"{1000 * cpu:.1f} ms of the server's CPU each"
    )
    target = f"{RATE} a second over {CONVERSATIONS:,} conversations, p95 under 50 ms"
    yield target, figures, cuts[94] < 50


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
    yield f"{AGENTS:,} agents in mid-turn, under 0.1 MB each", figures, busy < 0.1
    yield f"{AGENTS:,} idle ones, under 1 KB each", f"{idle * 1e6:.0f} bytes each", idle < 0.001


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
    yield (
        f"a turn at message {2 * TURNS:,}, within 1.5 times the first",
        figures,
        late < 1.5 * early,
    )


def main():
    parts = {part.__name__: part for part in (cold, load, memory, history)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only, all_met = parser.parse_args().only, True
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as folder, with_instant_model(Path(folder)) as server:
            for target, figures, met in parts[name](server):
                print(f"{'met   ' if met else 'MISSED'} {target}: {figures}", flush=True)
                all_met &= met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
