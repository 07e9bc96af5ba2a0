"""Several commands on one home."""

import json
import os
import signal
import subprocess
import threading

import psutil

from tests.durability.races import survive_races
from tests.support.cli import COMMAND, eventually, finish, kill_tree
from tests.support.model_server import by_step, call, say

TASK = {"id": "a", "description": "Go."}
WRITE = call("write_file", path="a.txt", content="a\n")


def open_gate(treadle):
    return eventually(lambda: treadle("status", "--json", expect=None).json.get("gates"))[0]


def test_a_gate_outlives_a_kill_and_takes_one_answer_and_one_of_two_resumes_drives(treadle):
    release = threading.Event()

    def respond(request):
        if "Wait." in request.first_user_text:
            release.wait()
            return say("Waited.")
        return by_step(call("ask_user", question="Which?"), say("Done."))(request)

    treadle.model.respond = respond
    graph = treadle.graph(TASK, {"id": "b", "description": "Wait."}, max_concurrency=2)
    process = treadle.start("run", graph, "--out", treadle.folder / "out")
    gate = open_gate(treadle)
    kill_tree(process)
    assert open_gate(treadle) == gate

    answers = {text: treadle.start("answer", gate["id"], text) for text in ("red", "blue")}
    by_status = {finish(process, None).code: text for text, process in answers.items()}
    assert sorted(by_status) == [0, 2]

    resumes = [treadle.start("resume", "--json") for _ in range(2)]
    (loser,) = eventually(lambda: [process for process in resumes if process.poll() is not None])
    assert finish(loser, 2).json["error"]["code"] == "conflict"
    release.set()
    resumes.remove(loser)
    assert finish(resumes[0]).json["usage"]["model_calls"] == 3
    (told,) = (request.last_text for request in treadle.model.requests if request.replies)
    assert by_status[0] in told


def test_two_processes_race_at_every_resume_and_decision(treadle):
    assert survive_races(treadle, 75, most_agents=2)["to decide, with one refused"]


def test_decisions_reach_a_live_run_and_cancel_ends_its_commands(treadle):
    def respond(request):
        if "Wait." in request.first_user_text:
            return call("exec", command="echo kept > b.txt; sleep 201")
        return by_step(call("ask_user", question="Which?"), WRITE, say("Done."))(request)

    treadle.model.respond = respond
    graph = treadle.graph(
        TASK | {"workstream_id": "x"},
        {"id": "b", "description": "Wait.", "workstream_id": "y"},
        workstreams=[{"id": "x"}, {"id": "y"}],
        max_concurrency=2,
    )
    process = treadle.start("run", graph, "--json")
    question = open_gate(treadle)
    follower = treadle.start("events", "--follow", "--json")
    assert "live run carries on" in treadle("answer", question["id"], "That one.").out
    treadle("approve", open_gate(treadle)["id"])
    eventually((treadle.repo / "a.txt").exists)
    assert treadle("clean", "--json").json == {"freed_bytes": 0, "unfinished_runs": 1}
    below = psutil.Process(process.pid).children(recursive=True)
    (sleep,) = (child for child in below if child.cmdline() == ["sleep", "201"])

    cancelled = treadle("cancel", "--json")
    assert cancelled.json["status"] == finish(process, 1).json["status"] == "cancelled"
    eventually(lambda: not sleep.is_running() or sleep.status() == psutil.STATUS_ZOMBIE)
    assert "+kept" in treadle("diff").out
    assert [json.loads(line) for line in finish(follower).out.splitlines()] == treadle.events()


def test_runs_and_readers_share_a_home_even_while_one_run_is_suspended(treadle):
    treadle.model.respond = by_step(WRITE, say("Done."))
    tasks = ({"id": f"t{number}", "description": "Go."} for number in range(60))
    graph = treadle.graph(*tasks, max_concurrency=8)
    first = subprocess.Popen(
        [*COMMAND, "run", graph, "--out", treadle.folder / "1", "--json"],
        env=treadle.environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,  # as a shell starts it; Ctrl-Z does nothing to an orphaned group
    )
    treadle.started.append(first)
    eventually(lambda: treadle.model.requests)
    first.send_signal(signal.SIGTSTP)
    os.waitpid(first.pid, os.WUNTRACED)
    second = treadle.start("run", graph, "--out", treadle.folder / "2", "--json")
    eventually((treadle.folder / "2/t9/a.txt").exists)
    first.send_signal(signal.SIGCONT)
    readers = [treadle.start(command, "--json") for command in ("runs", "status")]
    assert [finish(run).json["usage"]["model_calls"] for run in (first, second)] == [120, 120]
    assert len(finish(readers[0]).json["runs"]) == 2
    assert len(finish(readers[1]).json["tasks"]) == 60
    assert len(treadle.model.requests) == 240
