import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.__main__ import main
from tests.simulation.mutations import MUTATIONS
from tests.simulation.play import play
from tests.simulation.world import FAULTS

SEEDS = 200
# These follow from a fault, or from what people do.
CONSEQUENCES = {
    "stale read": "slow read",
    "reordered message": "delayed message",
    "lost lease": "lost sandbox",
    "late answer": "second answer",
}
STATES = {
    *(f"world: {it}" for it in ("local", "azure")),
    *(f"end: {it}" for it in ("succeeded", "failed", "cancelled", "waiting")),
    *(f"gate: {it}" for it in ("merge", "question", "budget", "outcome", "plan", "tool")),
    *(f"chat: {it}" for it in ("person", "reply")),
    *(f"event: task.{it}" for it in ("retrying", "reset", "undone", "reopened")),
    *(f"event: {it}" for it in ("check.failed", "goal.dispatched", "session.spawned")),
    *(f"event: {it}" for it in ("message.delivered", "review.finished", "run.resumed")),
    "state: a commit lost a race",
    "state: a schedule fired",
    "state: a crash took back unflushed commits",
    "state: a model call in flight was asked again",
    "state: a target that had moved was merged in",
    "state: an agent was told that an outcome is unknown",
    "state: files were restored in a new sandbox",
    "state: the sweep published what a crash left",
}


def kept(seed, **terms):
    """What it reached, if it kept every promise."""
    result = play(seed, **terms)
    assert not result.promise, f"{result.complaint}\n{result.detail}"
    return result.seen


def test_random_worlds_keep_every_promise_and_meet_every_kind_of_fault():
    seen = Counter()
    for seed in range(1, SEEDS + 1):
        seen += kept(seed)
    # Any change to an owner changes what a seed meets, so what is rare is then looked for.
    for seed in range(1, 2000):
        if missing := [it for it in (*FAULTS, *CONSEQUENCES) if not seen[f"fault: {it}"]]:
            causes = sorted({CONSEQUENCES.get(it, it) for it in missing})
            seen += kept(seed, platform="azure" if seed % 4 else "local", faults=causes)
    assert not missing
    for seed in range(1, 2000):
        if STATES - seen.keys():
            seen += kept(seed, faults=["second answer"])  # people meddle more there
    assert not STATES - seen.keys()


@pytest.mark.parametrize(("platform", "tries"), [("local", 10), ("azure", 5)])
def test_one_crash_anywhere_in_a_run_loses_nothing(platform, tries):
    calm = (play(seed, platform=platform, crash_at=0) for seed in range(1, 100))
    whole = next(it for it in calm if it.seen["event: workstream.merged"])
    for point in range(1, whole.points, whole.points // tries):  # --every-crash tries them all
        seen = kept(whole.seed, platform=platform, crash_at=point)
        assert sum(count for kind, count in seen.items() if "fault: crash" in kind) == 1


def test_a_seed_replays_exactly_in_another_process():
    seeds = [*range(1, 11)]
    program = (
        "from tests.simulation.play import play\n"
        f"print(*[play(seed).trace_hash for seed in {seeds[::-1]}][::-1])"
    )
    other = str(int(os.environ.get("PYTHONHASHSEED", "0").replace("random", "0")) + 1)
    environ = os.environ | {"PYTHONHASHSEED": other, "PYTHONPATH": os.pathsep.join(sys.path)}
    there = subprocess.check_output([sys.executable, "-c", program], env=environ, text=True)

    here = [play(seed).trace_hash for seed in seeds]
    assert there.split() == here
    assert len(set(here)) == len(seeds)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_product_is_caught(name):
    mutation = MUTATIONS[name]
    with mutation.applied():
        results = (play(seed, **mutation.terms) for seed in range(1, 500))
        caught = next((it for it in results if it.promise == mutation.promise), None)
    assert caught
    kept(caught.seed, **mutation.terms)


def test_a_failure_prints_the_command_that_replays_it(capsys):
    assert main(["1-8", "-j1", "--platform", "local", "--mutate", "no-approval"]) == 1
    told = capsys.readouterr().out
    command = told.partition("Replay it: scripts/simulate ")[2].partition("\n")[0]

    assert main(command.split()) == 1
    assert "BROKEN: nothing merges unapproved" in capsys.readouterr().out
    assert main(command.split()[:1]) == 0
