"""Keeps one `treadle serve` busy, and checks that nothing which it holds keeps growing.

The server's clock skips two days before each sample, and retention keeps one. Before the last it
skips a month, which is how long the answers to idempotent requests are kept.
"""

import argparse
import asyncio
import json
import os
import re
import shutil
import socket
import sys
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil

from tests.durability.state import query
from tests.durability.traffic import Traffic, respond
from tests.support import server as support
from tests.support.cli import eventually
from tests.support.slack import Slack

SETTINGS = """requests_per_minute = 1_000_000
[channels.team]
kind = "slack"
api_url = "{}/api"
messages_per_minute = 6_000
"""
DAY = 86_400
COLUMNS = "RSS MB", "blocks", "handles", "threads", "tasks", "documents", "blobs", "files", "DB kB"
# Growth in a round. Two tables of ids, bounded at 10,000 and 20,000, take some blocks to fill.
LEAST_LEAK = {"blocks": 100, "RSS MB": 0.05}


def probe(server, skip=0):
    with socket.socket(socket.AF_UNIX) as asking:
        asking.connect(server.treadle.environ["PROBE_SOCKET"])
        asking.sendall(b"%d" % skip)
        return json.load(asking.makefile())


def kind_of(name):
    return re.sub(r"[0-9a-f]{8,}|\d+", "N", name)


def sample(server, days):
    """The totals, and each kind of thing that they count."""
    treadle = server.treadle
    eventually(lambda: not query(treadle, "SELECT 1 FROM outbox"))
    for skip in days * DAY, 7_200:  # unused blobs get an hour's grace
        probe(server, skip)
        cleaned = server.owner.post("/storage/clean", run_days=1, conversation_days=1)
        assert not cleaned["kept"], cleaned
    for results in server.home.glob("projects/*/*"):  # like branches, they are their owner's
        shutil.rmtree(results)
    census, process = probe(server), psutil.Process(server.process.pid)
    documents = query(treadle, "SELECT owner || ' ' || partition || ' ' || id FROM documents")
    files = [
        os.path.relpath(f"{folder}/{name}", server.home)
        for folder, folders, names in os.walk(server.home)
        for name in folders + names
    ]
    (pages, size), *_ = query(treadle, "SELECT * FROM pragma_page_count, pragma_page_size")
    totals = (
        *(process.memory_info().rss >> 20, census["blocks"], process.num_fds()),
        *(process.num_threads(), census["tasks"], len(documents)),
        *(len(query(treadle, "SELECT 1 FROM blobs")), len(files), pages * size >> 10),
    )
    kinds = Counter({f"object {name}": count for name, count in census["types"].items()})
    kinds.update(f"document {kind_of(name)}" for (name,) in documents)
    kinds.update(f"file {kind_of(name)}" for name in files)
    kinds.update(dict(zip(COLUMNS, totals, strict=True)))
    return kinds


async def soak(folder, samples, rounds):
    """Yields a sample after every so many rounds."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("probe.py"))]
    async with Slack() as slack:
        with support.serving(folder, SETTINGS.format(slack.url), start=False) as server:
            server.treadle.environ |= slack.secrets | {"PROBE_SOCKET": f"{folder}/probe"}
            server.model.respond = respond
            with patch.object(support, "COMMAND", command):
                await asyncio.to_thread(server.start)
            await slack.connected()
            traffic = await asyncio.to_thread(Traffic, server, slack)
            await traffic.pair()
            for left in reversed(range(samples)):
                for _ in range(rounds):
                    await traffic.round()
                    server.model.requests.clear()
                yield await asyncio.to_thread(sample, server, 2 if left else 31)
            assert not server.log().count("ERROR"), server.log()


def leaks(samples, rounds):
    """What grew from each sample to the next, and by how much a round. The first warms up."""
    steps = list(pairwise(samples[1:]))
    growth = {name: min(b[name] - a[name] for a, b in steps) / rounds for name in samples[-1]}
    return {name: rate for name, rate in growth.items() if rate >= LEAST_LEAK.get(name, 0.5)}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=12, help="between two samples")
    options, samples, began = parser.parse_args(), [], time.monotonic()
    print(*(f"{name:>9}" for name in ("seconds", "rounds", *COLUMNS)))
    with TemporaryDirectory() as folder:
        async for found in soak(Path(folder), options.samples, options.rounds):
            samples.append(found)
            row = round(time.monotonic() - began), len(samples) * options.rounds
            print(*(f"{it:9}" for it in (*row, *map(found.get, COLUMNS))), flush=True)
    for name, rate in (found := leaks(samples, options.rounds)).items():
        print(f"LEAK: {name}: at least {rate:.1f} a round")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
