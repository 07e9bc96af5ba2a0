"""What a home holds, read from outside, and how to catch its run at a seeded moment."""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress

import psutil

PHASES = (
    "start-up", "starting commit", "workspace and setup", "model call", "file tool", "command",
    "snapshot", "merge queue", "check", "task's landing", "proposal", "decision", "merge",
    "your checkout", "clean-up",
)  # fmt: skip
_OF_TASK = {"preparing": "starting commit", "checking": "merge queue", "landing": "task's landing"}
_OF_WORKSTREAM = {"checking": "proposal", "merging": "merge"}
_OF_MESSAGE = {"CheckRequested": "check", "WorkspaceReleased": "clean-up", "RunEnded": "clean-up"}


def query(treadle, sql):
    """Empty until the database is there."""
    uri = f"file:{treadle.home}/treadle.db?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute(sql).fetchall()
    return []


def documents(treadle, condition):
    rows = query(treadle, f"SELECT partition, body FROM documents WHERE {condition} ORDER BY id")
    return [(partition, json.loads(body)) for partition, body in rows]


def position(treadle):
    return sum(ledger["position"] for _, ledger in documents(treadle, "id = 'ledger'"))


def recorded_replies(treadle):
    """For each agent, how many replies are on disk."""
    counts = Counter()
    blobs = dict(query(treadle, "SELECT digest, content FROM blobs"))
    for partition, document in documents(treadle, "owner = 'agenthost'"):
        steps, seal = document.get("steps", []), document.get("seal")
        while seal:
            sealed = json.loads(blobs[seal])
            steps, seal = steps + sealed["steps"], sealed.get("previous")
        counts[partition.split(":")[1].split("@")[0]] += sum(s["step"] == "replied" for s in steps)
    return counts


def phases(treadle):
    """What is under way, by the record. Tasks run in parallel, so there may be several."""
    messages = query(treadle, "SELECT type, body FROM outbox")
    found = {_OF_MESSAGE.get(type) for type, _ in messages}
    jobs = {json.loads(body)["id"] for type, body in messages if type == "JobRequested"}
    heads, last_steps = {}, {}
    for partition, it in documents(treadle, "owner = 'agenthost' OR id GLOB 'part:*'"):
        if it.get("id") in jobs:
            found.add((_OF_TASK if it["type"] == "task" else _OF_WORKSTREAM).get(it.get("status")))
        elif it.get("steps"):
            last_steps[partition] = it["steps"][-1]
        elif "id" not in it and not it.get("finished"):
            heads[partition] = it
    found |= {_phase_of_turn(head, last_steps.get(key, {})) for key, head in heads.items()}
    if (treadle.repo / ".git/index.lock").exists():
        found.add("your checkout")
    return found - {None}


def _phase_of_turn(head, step):
    match step.get("step"):
        case "intended":
            return "file tool" if step.get("change") else "command"
        case "ran" | "replied" if not step.get("reply", {}).get("calls"):
            return "snapshot"
    return "model call" if head.get("prepared") else "workspace and setup"


def draw_aim(dice):
    """None, or one of the phases that are brief or come once."""
    brief = ["start-up", "file tool", "task's landing", "proposal", "your checkout"]
    return dice.choice([None] * 6 + brief)


def await_moment(treadle, process, dice, aim=None):
    """Until a random way past a random count of events, or into a phase. False if it ended first.

    A time drawn at random would miss the brief phases, and depend on the machine's speed.
    """
    moment, stamp = position(treadle) + dice.randint(1, 20 if aim else 9), None
    while process.poll() is None and not _is_up(process):
        time.sleep(0.01)
    while process.poll() is None and aim != "start-up":
        if stamp != (stamp := _stamp(treadle)) and (
            position(treadle) >= moment or (aim and aim in phases(treadle))
        ):
            break
        time.sleep(0.003)
    time.sleep(dice.random() ** 2 * 0.08)
    return process.poll() is None


def _is_up(process):
    """Whether it has got as far as opening the database."""
    with suppress(psutil.Error):
        return psutil.Process(process.pid).num_fds() > 12
    return False


def _stamp(treadle):
    """Cheaper than a query. A commit is in the log a little before it can be read."""
    with suppress(FileNotFoundError):
        written = (treadle.home / "treadle.db-wal").stat().st_mtime
        return written, time.time() - written > 0.01, (treadle.repo / ".git/index.lock").exists()
    return None
