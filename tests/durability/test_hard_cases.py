"""A full disk, and text of unusual size or content."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, finish
from tests.support.model_server import by_step, call, say
from tests.support.repos import git

NOISE = os.urandom(15_000).hex()


@pytest.fixture
def small_disk(treadle):
    """A tmpfs in a mount namespace. Gives its path there, its path from here, and a way in."""
    disk = treadle.folder / "disk"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && read _'
    pipes = {"stdout": subprocess.PIPE, "text": True, "env": treadle.environ}
    holding = ["unshare", "-rm", "sh", "-c", mount, disk]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, **pipes) as holder:
        assert holder.stdout.readline() == "mounted\n"
        enter = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]

        def inside(*command, expect=0):
            process = subprocess.Popen([*enter, *command], stderr=subprocess.PIPE, **pipes)
            treadle.started.append(process)
            return finish(process, expect)

        yield disk, Path(f"/proc/{holder.pid}/root{disk}"), inside


if sys.platform == "linux":  # elsewhere a user cannot mount a disk

    @pytest.mark.parametrize("full", ["home", "out"])
    def test_a_full_disk_stops_the_run_and_spends_no_attempt(treadle, small_disk, full):
        disk, from_here, inside = small_disk
        filler, place = from_here / "filler", ["--out", treadle.folder / "out"]
        if full == "home":
            treadle.environ["TREADLE_HOME"] = str(disk / "home")
        else:
            place = ["--out", disk / "out"]

        def respond(request):
            if len(treadle.model.requests) == 1:
                with suppress(OSError):
                    filler.write_bytes(bytes(9_000_000))
            return by_step(call("append_file", path="a.txt", content=NOISE), say("Done."))(request)

        treadle.model.respond = respond
        graph = treadle.graph({"id": "a", "description": "Go."})
        for command in ["run", graph, *place], ["resume"]:
            stopped = inside(*COMMAND, *command, "--json", expect=None)
            assert stopped.code in (1, 2) and "space" in stopped.err, stopped
        filler.unlink()
        task = inside(*COMMAND, "resume", "--json").json["tasks"]["a"]
        assert (task["status"], task["attempts"]) == ("succeeded", 1)
        assert inside("cat", place[1] / "a/a.txt").out == NOISE

    def test_a_git_run_survives_a_full_repository_at_any_moment():
        trial = "from tests.durability.disks import trial; assert trial(58, 2, 2)['fills']"
        root = Path(__file__).parents[2]
        subprocess.run(["unshare", "-rm", sys.executable, "-c", trial], cwd=root, check=True)


def test_huge_and_broken_text_is_stored_and_read_back(treadle):
    odd, description = "nul \0 half \ud83d end", "Long. " * 400_000 + "End."
    treadle.settings('[models."openai:test-model"]\ncontext_window = 5000000\n')
    treadle.model.respond = by_step(
        say(odd) + call("write_file", path="odd.txt", content=odd) + call(odd, path=odd),
        call("exec", command=odd) + call("raise_concern", kind="ops", text=odd),
        call("write_file", path="big.txt", content=NOISE * 100),
        say(odd + NOISE * 100),
    )
    waiting = treadle.run({"id": "a", "description": description}, flags=["--budget", "100"])
    assert description in treadle.model.requests[0].first_user_text
    treadle.approve_and_resume(waiting)
    assert (treadle.repo / "big.txt").read_text() == NOISE * 100
    git(treadle.repo, "fsck", "--strict")
    last = treadle("transcript", "a", "--json").json["steps"][-1]
    assert last["reply"]["text"] == "nul \0 half \ufffd end" + NOISE * 100
    assert len(treadle("events").out) < 20_000
