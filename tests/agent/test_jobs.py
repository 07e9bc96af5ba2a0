import asyncio
import fcntl

import pytest

from tests.agent.rig import DONE, SECRET, Script, call, calls
from treadle.contracts.turns import Answered, Asked, Completed, NeedsApproval

HOLD = "flock held sh -c 'echo x >> starts; sleep 600'"
HELD = call("exec", command="until [ -s starts ]; do sleep 0.01; done", timeout_seconds=30)
SERVE = """perl -MIO::Socket::IP -e '
$s = IO::Socket::IP->new(LocalHost => "{host}", LocalPort => {port}, Listen => 5) or die $@;
while ($c = $s->accept) {{ print $c {answer}; close $c }}'"""
FETCH = """perl -MIO::Socket::IP -e '$c = IO::Socket::IP->new("localhost:{}") or exit 1;
print $c "x" x 300000; shutdown $c, 1; print <$c>'"""


def job(command, **more):
    return call("exec", command=command, background=True, **more)


def check(number, **more):
    return call("check_job", job=number, **more)


def is_running(rig):
    with (rig.root / "held").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def texts(rig, *made):
    assert await rig.run(*(calls(it) for it in made), DONE) == Completed("Done.")
    return [step.result.text for step in rig.log.of(Answered)]


@pytest.fixture(autouse=True)
def short_first_wait(monkeypatch):
    monkeypatch.setattr("treadle.agent.jobs.FIRST_WAIT_SECONDS", 0)


async def test_output_comes_once_and_redacted(rig):
    started, _, ended, again, unknown = await texts(
        rig,
        job(f"until [ -e go ]; do sleep 0.01; done; cat; echo {SECRET} end >&2; exit 3"),
        call("write_file", path="go", content=""),
        check(1, wait_seconds=30),
        check(1),
        check(2),
    )
    assert started == "Job 1 is running.\n(no new output)"
    assert ended.startswith("Job 1 ended with exit code 3.\n") and ended.endswith(" end")
    assert SECRET not in ended and again.endswith("(no new output)") and "no job 2" in unknown


async def test_a_server_is_reached_by_commands_and_by_other_jobs_until_it_stops(rig):
    def patiently(port):
        command = f"until {FETCH.format(port)}; do sleep 0.05; done; wait"
        return call("exec", command=command, timeout_seconds=15)

    relay = (
        'do { <$c>; $b = IO::Socket::IP->new("localhost:8123"); print $b "four"; '
        'shutdown $b, 1; <$b> . " bytes" }'
    )
    results = await texts(
        rig,
        job(SERVE.format(host="127.0.0.1", port=8123, answer="length <$c>")),
        patiently(8123),
        job(SERVE.format(host="localhost", port=8124, answer=relay)),
        patiently(8124),
        check(1, stop=True),
        call("exec", command=FETCH.format(8123)),
    )
    assert (results[1], results[3]) == ("Exit code 0.\n300000", "Exit code 0.\n4 bytes")
    assert results[4].startswith("Job 1 was stopped.") and results[5] == "Exit code 1."


async def test_jobs_and_their_output_are_bounded(rig, monkeypatch):
    monkeypatch.setattr("treadle.agent.jobs.MOST_PRINTED_BYTES", 2**24)
    results = await texts(
        rig,
        job("until [ -e go ]; do sleep 0.01; done; yes"),
        *[job("sleep 600")] * 4,
        call("write_file", path="go", content=""),
        check(1, wait_seconds=30),
        job("sleep 600", timeout_seconds=0.1),
        check(5, wait_seconds=30),
    )
    assert "Stop one first" in results[4] and "timed out after 0.1" in results[8]
    assert "printed over 16 MiB" in results[6] and "bytes left out" in results[6]
    assert len(results[6]) < 16_200


@pytest.mark.parametrize("end", ["done", "asks", "crashes"])
async def test_none_outlives_its_turn_or_runs_again_and_the_agent_is_told_once(rig, end):
    def watch(request):
        if request.speaker.replies_so_far == 2 and not seen:
            seen.append(is_running(rig))
            rig.log.crashes = {rig.log.saves + 1: True} if end == "crashes" else {}

    seen, look = [], calls(call("list_dir"))
    third = {"done": DONE, "asks": calls(call("ask_user", question="?")), "crashes": look}[end]
    script = Script(calls(job(HOLD)), calls(HELD), third, calls(check(1)), DONE, before=watch)
    outcome = await rig.run_through_crashes(models=script)
    assert seen == [True] and not is_running(rig)
    if end != "crashes":
        assert isinstance(outcome, Asked if end == "asks" else Completed)
        rig.log.open_turn("Go on.")
        await rig.run(models=script)
    *messages, last = script.requests[-1].messages
    assert sum("no longer running: 1." in it.text for it in messages) == 1
    assert last.is_error and "Job 1 is not running" in last.text
    assert (rig.root / "starts").read_text() == "x\n"


async def test_none_outlives_a_cancelled_turn(rig):
    turn = asyncio.create_task(rig.run(calls(job(HOLD)), calls(check(1, wait_seconds=600))))
    async with asyncio.timeout(30):
        while not (rig.root / "starts").exists():
            await asyncio.sleep(0.01)
    turn.cancel()
    await asyncio.wait([turn])
    assert not is_running(rig)


async def test_what_governs_exec_governs_jobs(rig):
    assert isinstance(await rig.run(calls(job(HOLD)), ask_before=("exec",)), NeedsApproval)
    await rig.results(call("list_dir"), tools=("exec", "list_dir"))
    assert [it.name for it in rig.models.requests[0].tools] == ["check_job", "exec", "list_dir"]
