"""`treadle chat`, as a whole process: alone, beside a server, and against one."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest

from tests.support.chat import echo, last_input, role_of
from tests.support.cli import COMMAND, Treadle, eventually, finish, kill_tree
from tests.support.model_server import ModelServer, Raw, call, error, say
from tests.support.server import graph_text, serving

pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty")  # the child execs at once


@pytest.fixture
def treadle(tmp_path):
    with ModelServer(echo) as model:
        yield (made := Treadle(tmp_path, model))
        made.close()


def in_two_parts(first, gate, second):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    def chunks():
        yield chunk({"content": first})
        gate.wait(60)
        yield chunk({"content": second}) + chunk({}, "stop") + b"data: [DONE]\n\n"

    return Raw(chunks(), headers={"Content-Type": "text/event-stream"})


def test_messages_files_and_the_list(treadle):
    (note := treadle.folder / "note.txt").write_text("a note")
    typed = "\ufeffone\r\n\r\nred \x1b[31m".encode()
    piped = subprocess.run(
        [*COMMAND, "chat"], input=typed, env=treadle.environ, capture_output=True
    )
    assert (piped.returncode, piped.stdout) == (0, b"Heard: one\nHeard: red \\x1b[31m\n")
    treadle.model.respond = lambda _: error(400, "no way")
    answer = treadle("chat", "-c", "Work", "-m", "hi", "--file", note, "--json", expect=1).json
    assert (answer["conversation"], answer["status"]) == ("work", "failed")
    listed = treadle("chat", "--list", "--json").json["conversations"]
    assert [(it["conversation"], it["messages"]) for it in listed] == [("main", 4), ("work", 2)]
    treadle("chat", "-c", "work", "--save", 1)
    assert (treadle.repo / "note.txt").read_text() == "a note"
    assert "no model" in treadle("chat", "-m", "hi", TREADLE_MODEL=None, expect=2).err


def test_one_message_waits_for_its_subagent_and_its_run(treadle):
    graph = graph_text({"id": "a", "run": "echo a > a.txt"})

    def respond(request):
        if role_of(request) == "subagent":
            return say("Found it.")
        if request.replies == 0:
            return call("spawn", task="Find it.") + call("start_run", graph=graph)
        return say("On it.") if request.last_results else echo(request)

    treadle.model.respond = respond
    answer = treadle("chat", "-m", "go", "--json").json
    assert answer["reply"].endswith("Found it.")
    (notice,) = [it for it in answer["messages"] if it["gate_id"]]
    treadle("approve", notice["gate_id"])
    treadle("resume")
    assert (treadle.repo / "a.txt").exists()
    treadle("chat", "-m", "and?")
    assert "succeeded" in treadle.model.requests[-1].last_text


def test_at_a_terminal_replies_stream_and_ctrl_c_stops_the_turn(treadle):
    gates = {"one": threading.Event(), "two": threading.Event()}
    treadle.model.respond = lambda it: in_two_parts(
        "First half", gates[last_input(it)], ", second."
    )
    options = {"env": treadle.environ, "cwd": treadle.repo, "encoding": "utf-8"}
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], "chat"], 60, **options) as terminal:
        terminal.expect_exact("> ")
        terminal.sendline("one")
        terminal.expect_exact("First half")
        gates["one"].set()
        terminal.expect_exact("> ")
        assert terminal.before.strip() == ", second."
        terminal.sendline("two")
        terminal.expect_exact("First half")
        terminal.sendintr()
        terminal.expect_exact("Stopped.")
        terminal.expect(pexpect.EOF)
    gates["two"].set()
    messages = treadle("chat", "--history", "--json").json["messages"]
    assert [it["kind"] for it in messages] == ["person", "reply", "person", "failure"]


def test_beside_a_server_and_against_it(tmp_path):
    gate = threading.Event()

    def respond(request):
        assert last_input(request) != "slow" or gate.wait(60)
        return echo(request)

    with serving(tmp_path) as server:
        treadle, model, owner = server.treadle, server.model, server.owner
        model.respond = respond
        first = treadle.start("chat", "-m", "slow")
        eventually(lambda: model.requests)
        remote = {"TREADLE_URL": server.url, "TREADLE_TOKEN": owner.token, "TREADLE_MODEL": None}
        second = treadle.start("chat", "-m", "next", "--json", **remote)
        eventually(lambda: len(owner.get("/chat/main/messages")["messages"]) == 2)
        assert len(model.requests) == 1  # the server leaves it to the command that drives it
        kill_tree(first)
        eventually(lambda: len(model.requests) == 2)
        gate.set()
        assert finish(second).json["reply"] == "Heard: next"
        texts = [it["text"] for it in owner.get("/chat/main/messages")["messages"]]
        assert texts == ["slow", "next", "Heard: slow", "Heard: next"]
        key = {"Idempotency-Key": "once"}
        assert [owner.post("/chat/b/messages", text="hi", headers=key)["number"] for _ in "12"] == [
            1,
            1,
        ]
        with ThreadPoolExecutor(1) as thread:  # a follower does not hold up the server's end
            following = thread.submit(owner.get, "/chat/quiet/news")
            treadle("chat", "--list", **remote)
            assert server.stop() == 0 and following.result()["messages"] == []
