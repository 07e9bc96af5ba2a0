"""What the parts share: a server with the instant model, clocks, and the rows that they report."""

import statistics
import time
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from scripts.benchmarks.model import instant_model
from tests.support.server import serving

# Only limits that a benchmark would run into are raised.
SETTINGS = """requests_per_minute = 100_000_000
[assistant]
daily_usd = 1_000_000
[limits]
model_calls_per_turn = 10_000
[schedules]
per_person = 1_000
[unattended]
name = "bench"
max_tasks = 256
"""
INTERFACES = "CLI", "HTTP", "MCP", "Queue", "Console"
# Ten times the work may take this many times as long.
MOST_GROWTH = 12.5


class Target(NamedTuple):
    measure: str
    target: str
    measured: str
    met: bool

    HEADING = "Measure", "Target", "Measured"

    @property
    def cells(self):
        return self.measure, self.target, self.measured + ("" if self.met else " **Missed**")


class Growth(NamedTuple):
    feature: str
    seconds: dict[str, tuple[float, float]]  # by interface: at the usual size, and at ten times it

    HEADING = "Feature, at its usual size", *INTERFACES

    @property
    def met(self):
        return all(large < MOST_GROWTH * usual for usual, large in self.seconds.values())

    @property
    def cells(self):
        return self.feature, *(
            _growth(*it) if (it := self.seconds.get(by)) else "" for by in INTERFACES
        )


def _growth(usual, large):
    usual_ms, large_ms = (f"{1e3 * it:,.{int(it < 0.01)}f}" for it in (usual, large))
    missed = "**" * (large >= MOST_GROWTH * usual)
    return f"{usual_ms} → {large_ms} ({missed}{large / usual:.1f}x{missed})"


@contextmanager
def instant_server(folder):
    """A server that is not started yet. Its `treadle` is the command line on the same home."""
    folder.mkdir(exist_ok=True)
    with instant_model() as url, serving(folder, SETTINGS, start=False) as server:
        server.model_url = url
        server.treadle.environ |= {
            "OPENAI_BASE_URL": f"{url}/v1",
            "TREADLE_MODEL": "openai:gpt-4.1",
        }
        yield server


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def in_turns(works, rounds):
    """The median time of each. They take turns, so that a noisy moment slows all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return tuple(map(statistics.median, zip(*times, strict=True)))


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])
