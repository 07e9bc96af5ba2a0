"""Compiling context from many records."""

import random
import statistics
import time
from itertools import accumulate

import uvloop

from scripts.benchmarks.rig import Target
from tests.support.repos import make_repo
from treadle.bootstrap.local import local_engine, local_git
from treadle.contracts.api import LOCAL_PROJECT, Caller
from treadle.contracts.knowledge import ADD_RECORD, AddRecord
from treadle.contracts.library import Shelf

TARGET_MS, RECORDS, ROUNDS = 50, 10_000, 50
VOCABULARY = [f"word{rank}" for rank in range(1, 20_001)]
ZIPF = list(accumulate(1 / rank for rank in range(1, 20_001)))  # as words occur in prose


async def compile_context_ms(folder):
    """Through the engine's own path: a repository's shelf, in SQLite. Records have 66 words."""
    choose = random.Random(1).choices

    def prose(words: int) -> str:
        return " ".join(choose(VOCABULARY, cum_weights=ZIPF, k=words))

    repo, home = make_repo(folder / "repo", {"README.md": ""}), str(folder / "home")
    shelf = Shelf(LOCAL_PROJECT, await local_git().top_folder(str(repo)))
    async with local_engine({"HOME": home, "TREADLE_HOME": home}) as local:
        provisioning = local.engine.provisioning
        handler = dict(provisioning.knowledge.operations)[ADD_RECORD]

        async def add() -> None:
            place = {"project_id": shelf.project, "repository": shelf.repository}
            await handler(Caller("bench"), AddRecord(**place, title=prose(6), text=prose(60)))

        async def recall() -> float:
            about, started = prose(200), time.perf_counter()
            recalled = await provisioning.recall(shelf, about)
            assert recalled.records, recalled.failure
            return (time.perf_counter() - started) * 1000

        for _ in range(RECORDS):
            await add()
        first, unchanged, changed = await recall(), [], []
        for _ in range(ROUNDS):
            unchanged.append(await recall())
            await add()
            changed.append(await recall())
    return first, statistics.median(unchanged), statistics.median(changed)


def context(folder):
    first, median, changed = uvloop.run(compile_context_ms(folder))
    figures = f"{median:.0f} ms; {changed:.0f} ms after a change; {first:,.0f} ms in a new process"
    what = f"Context from {RECORDS:,} records of 66 words, for a task of 200"
    yield Target(what, f"under {TARGET_MS} ms", figures, median < TARGET_MS)
