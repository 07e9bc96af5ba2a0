import json
import threading

import pexpect
import pytest

from tests.support.cli import eventually, finish
from tests.support.model_server import by_step, call, say
from tests.support.server import serving

pytestmark = pytest.mark.filterwarnings("ignore:.*use of forkpty")  # the child execs at once
TASK = {"id": "work", "description": "Write the file."}


def follow_and_steer(terminal, agent):
    terminal.expect_exact("Write the file.")
    terminal.expect_exact(r"Starting\x1b]0;title\x07.")
    terminal.expect_exact("== write_file")
    terminal.sendline("/nonsense")
    terminal.expect_exact("/redirect TEXT")
    terminal.sendline("/redirect")
    terminal.expect_exact("need a text")
    terminal.sendline("/etc/hosts is no concern of yours")
    terminal.expect_exact("Accepted for work.")
    agent.go.set()
    terminal.expect_exact("Exit code 0.\r\nsecond-step")
    terminal.expect_exact("All done.")
    terminal.expect_exact("work: succeeded")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_it_shows_the_steps_so_far_and_then_each_one_and_takes_steering(
    treadle, at_terminal, agent
):
    run = treadle.start("run", treadle.graph(TASK))
    assert agent.waiting.wait(90)
    follow_and_steer(at_terminal("attach", "work"), agent)
    finish(run, 3)
    assert "no concern of yours" in str(treadle.model.requests[-1].body)


def test_the_same_on_a_server(tmp_path_factory, at_terminal, agent):
    with serving(tmp_path_factory.mktemp("server")) as server:
        server.model.respond = agent
        server.owner.start_run(server.project(), TASK)
        assert agent.waiting.wait(90)
        token = server.owner.token
        there = {"TREADLE_URL": server.url, "TREADLE_TOKEN": token}
        follow_and_steer(at_terminal("attach", "work", **there), agent)
        assert "machine that holds it" in server.treadle("shell", "work", expect=2, **there).err


def test_a_question_is_answered_there_and_attempts_are_followed(treadle, at_terminal):
    first = by_step(call("ask_user", question="Which colour?"), call("fail", reason="No paint."))
    attached = threading.Event()

    def respond(request):
        assert attached.wait(90)
        return say("Done.") if "earlier attempt" in str(request.body) else first(request)

    treadle.model.respond = respond
    run = treadle.start("run", treadle.graph(TASK, max_task_attempts=2))
    eventually(lambda: treadle.model.requests)
    piped = treadle.start("attach", "work")  # with no terminal, it ends when the run waits
    assert piped.stdout.readline() == "== user\n"
    attached.set()
    assert "Which colour?" in finish(piped).err
    finish(run, 3)
    terminal = at_terminal("attach", "work")
    terminal.expect_exact("Your answer")
    terminal.sendline("teal")
    terminal.expect_exact("treadle resume")
    treadle("resume")
    for words in ("teal", "No paint.", "Attempt 2", "Done.", "work: succeeded"):
        terminal.expect_exact(words)
    steps = [json.loads(it) for it in treadle("attach", "work@1", "--json").out.splitlines()]
    assert {it["session"] for it in steps} == {"work@1"} and steps[0]["step"]["step"] == "input"
    assert 'Did you mean "work"?' in treadle("attach", "wrok", expect=2).err
