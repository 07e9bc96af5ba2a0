"""Kills Functions workers in the middle of real git runs, and checks every promise about crashes.

python -m tests.azure.kills 50    # until 50 are killed; a second number is the first seed
"""

import asyncio
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

import httpx

from tests.azure.rig import team_on
from tests.support.azure import empty_stack
from tests.support.cli import eventually
from tests.support.model_server import call, say
from tests.support.repos import git
from tests.support.server import graph_text
from treadle.platforms.azure.topology import TOPICS

AGENTS = "one", "two"
TASKS = *AGENTS, "last"
KILLS_A_RUN = 10
MESSAGES_A_RUN = 60  # about; moments are counted in them, to spread over a run on any machine
PATIENCE = 900  # seconds for a run, on a busy machine


def marking(task):
    """Each time that this runs, it leaves a line like no other."""
    return f"cat /proc/sys/kernel/random/uuid >> {task}.log; sleep 0.05"


def task_of(request):
    return next(task for task in AGENTS if f"Be agent {task}." in request.first_user_text)


def respond(request):
    task = task_of(request)
    return [
        call("append_file", path=f"{task}.txt", content="once\n"),
        call("exec", command=marking(task)),
        say("Done, though the check will fail."),
        call("append_file", path=f"{task}.txt", content="mended\n"),
        say("Mended."),
    ][request.replies]


GRAPH = graph_text(
    *(
        {"id": id, "description": f"Be agent {id}.", "completion_gate": f"grep mended {id}.txt"}
        for id in AGENTS
    ),
    {
        "id": "last",
        "run": f"cat one.txt two.txt >> both.txt; {marking('last')}",
        "dependencies": AGENTS,
    },
    max_concurrency=2,
    workstreams=[{"id": "default", "max_active_tasks": 2}],
)


def survive_kills(team, seed, spares):
    """One run, from its request to its approved merge. Each kill uses up a spare worker.

    Returns the invocations that each one cut short.
    """
    project, repo = team.project(f"seed-{seed}")
    marks, over = {task: set() for task in TASKS}, Event()

    def collect_marks(machine):  # from every disk, so that a repeat in a lost sandbox shows too
        for task in TASKS:
            for log in machine.disk.rglob(f"{task}.log"):
                marks[task] |= set(log.read_text().split())

    team.app.sandboxes.last_look, team.model.respond = collect_marks, respond
    asked_before = len(team.model.requests)
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(team.app.run, _kill(team, random.Random(seed), spares, over))
        try:
            run = _ask(team, "POST", f"/projects/{project}/runs", graph=GRAPH)["run_id"]
            (gate,) = _reached(team, run, "waiting")["gates"]
            _ask(team, "POST", f"/gates/{gate['id']}/approve")
            _reached(team, run, "succeeded")
        finally:
            over.set()
        killed = killing.result()
    team.app.settle(PATIENCE)

    view, asked = team.owner.get(f"/runs/{run}"), len(team.model.requests) - asked_before
    assert [view["tasks"][task]["attempts"] for task in TASKS] == [1, 1, 1]
    assert asked <= 10 + len(AGENTS) * len(killed)  # only a call in flight is made again
    _check_repository(repo, marks)
    _check_journal(team.owner.events(run), view["usage"])
    assert not team.owner.get("/dead-letters/engine")["letters"]
    leases = team.owner.get(f"/runs/{run}/leases", limit=200)["leases"]
    assert {lease["state"] for lease in leases} == {"released"}, leases
    assert not team.host.failures
    return killed


async def _warmed(host, workers):
    return await asyncio.gather(*(host.spare_worker() for _ in range(workers)))


async def _kill(team, dice, spares, over):
    host, killed = team.host, []

    def progress():
        return sum(host.invocations[owner] for owner in TOPICS)

    start = progress()
    for moment in sorted(dice.randrange(MESSAGES_A_RUN) for _ in spares):
        delay, choice = dice.random() ** 2 * 2, dice.random()
        while not over.is_set() and progress() < start + moment:
            await asyncio.sleep(0.002)
        await asyncio.sleep(delay)
        while not (over.is_set() or (busy := [it for it in host.workers if it.at_work])):
            await asyncio.sleep(0.002)
        if over.is_set():
            break
        victim = busy[int(choice * len(busy))]
        killed.append(victim.at_work)
        host.workers.append(spares.pop())
        await victim.kill()
        # The timer does this too, but only after 45 s. Sooner, it also repeats live messages.
        await asyncio.to_thread(team.app.beside, lambda it: it.azure.sweep(older_than=0))
    return killed


def _ask(team, method, path, **body):
    """As a client does: again under the same key, for as long as the service is at fault."""

    def answered():
        headers = {} if method == "GET" else {"Idempotency-Key": path.replace("/", "-")}
        with suppress(httpx.TransportError):
            response = team.owner.send(method, path, headers=headers, json=body or None)
            if response.status_code < 500:
                assert response.is_success, response.text
                return response
        return None

    return eventually(answered, PATIENCE).json()


def _reached(team, run, status):
    def view():
        time.sleep(1)
        found = _ask(team, "GET", f"/runs/{run}")
        assert found["status"] in (status, "running"), found
        return found["status"] == status and found

    return eventually(view, PATIENCE)


def _check_repository(repo, marks):
    for task in AGENTS:
        assert git(repo, "show", f"main:{task}.txt") == "once\nmended"
    assert git(repo, "show", "main:both.txt") == "once\nmended\nonce\nmended"
    for task in TASKS:
        assert len(marks[task]) == 1, f"the command of {task} ran {len(marks[task])} times"
        assert [git(repo, "show", f"main:{task}.log")] == [*marks[task]]
    landed = git(repo, "log", "--format=%(trailers:key=Treadle-Task,valueonly)", "main").split()
    assert sorted(landed) == sorted(TASKS)
    assert git(repo, "branch", "--format=%(refname:short)") == "main"
    git(repo, "fsck", "--strict")


def _check_journal(events, usage):
    assert [event["position"] for event in events] == list(range(1, len(events) + 1))
    counts = Counter(event["type"] for event in events)
    once = {"run.started": 1, "workstream.merged": 1, "run.succeeded": 1, "task.landed": 3}
    each = {"model.replied": 10, "tool.finished": 6, "check.failed": 2, "check.passed": 2}
    assert {type: counts[type] for type in once | each} == once | each
    assert counts["turn.started"] == counts["turn.finished"]
    assert (usage["model_calls"], usage["input_tokens"]) == (10, 1000)


def main(kills, first=0):
    met, left, spares, began = Counter(), kills, [], time.monotonic()
    with team_on(empty_stack(), environ={"TREADLE_SILENCE_SECONDS": "60"}, minute=10) as team:
        for seed in count(first):
            print(f"seed {seed}: ", end="", flush=True)
            spares += team.app.run(_warmed(team.host, min(left, KILLS_A_RUN) - len(spares)))
            killed = survive_kills(team, seed, spares)
            print(f"survived {len(killed)} kills, in", *map("+".join, killed), flush=True)
            met.update(function for functions in killed for function in functions)
            if not (left := left - len(killed)):
                break
    print(
        f"{kills} kills in {seed - first + 1} runs and {time.monotonic() - began:.0f} s cut short:"
    )
    print(", ".join(f"{times} {function}" for function, times in met.most_common()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
