import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import eventually, finish
from treadle.interfaces.cli.panes import _saved


@pytest.fixture
def tmux(treadle):
    """A server of the test's own, which was started with another home."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket
        treadle.environ |= {"TMUX_TMPDIR": folder, "TMPDIR": folder}
        environ = treadle.environ | {"TREADLE_HOME": f"{folder}/other", "TREADLE_URL": "nowhere"}

        def ask(*arguments):
            done = subprocess.run(["tmux", *arguments], env=environ, capture_output=True, text=True)
            return done.stdout

        ask("-f", "/dev/null", "new-session", "-d", "-s", "mine", "-n", "cat", "cat")
        yield ask
        ask("kill-server")


def windows(tmux):
    lines = tmux("list-windows", "-a", "-F", "#S|#W|#{pane_dead}").splitlines()
    return sorted(line for line in lines if not line.startswith("mine|cat"))


def test_a_pane_follows_its_agent_takes_steering_and_closes(treadle, tmux, agent):
    (treadle.repo / "treadle.py").write_text("raise SystemExit('not the real one')")
    treadle.environ["PYTHONSAFEPATH"] = "1"  # for the test's own command, and not for the pane
    task = {"id": "work", "primary_agent": {"environment": {"type": "tmux", "session": "mine"}}}
    run = treadle.start("run", treadle.graph(task))
    eventually(lambda: "write_file" in tmux("capture-pane", "-p", "-t", "mine:1"))
    tmux("send-keys", "-t", "mine:1", "Mind the tabs", "Enter")
    eventually(lambda: "Accepted for work" in tmux("capture-pane", "-p", "-t", "mine:1"))
    agent.go.set()
    assert "tmux attach -t mine" in finish(run, 3).err
    assert "Mind the tabs" in str(treadle.model.requests[-1].body)
    eventually(lambda: not windows(tmux))


def test_keep_panes_keeps_one_for_each_agent_and_a_name_stays_text(treadle, tmux):
    treadle.model.respond = lambda _: "NO FINDINGS"
    paned = {"environment": {"session": "a.b:#(touch ran);"}}
    task = {"id": "work", "primary_agent": paned, "review": {"agent": {"environment": {}}}}
    run = treadle.run(task, {"id": "plain"}, keep_panes=True, expect=0).json["run_id"][:6]
    kept = [f"a_b___touch ran__|work {run}|1", f"treadle|work@1-review-1 {run}|1"]
    eventually(lambda: windows(tmux) == kept)
    assert "work: succeeded" in tmux("capture-pane", "-p", "-S", "-", "-t", "a_b:")
    assert not (treadle.repo / "ran").exists()
    assert not list(Path(treadle.environ["TMPDIR"]).glob("treadle-pane-*"))


def test_without_tmux_the_run_goes_on_and_says_so(treadle):
    (folder := treadle.folder / "bin").mkdir()
    for name in ("bwrap", "git"):
        (folder / name).symlink_to(shutil.which(name))
    treadle.environ["PATH"] = str(folder)
    ran = treadle.run({"id": "work", "primary_agent": {"environment": {}}}, expect=0)
    assert "Install tmux. To follow an agent: treadle attach work" in ran.err


def test_a_pane_gets_what_reaches_the_server_and_no_model_key(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    saved = _saved({"TREADLE_ALLOW_HTTP": "1", "OPENAI_API_KEY": "key"})
    assert Path(saved).read_text() == "export TREADLE_ALLOW_HTTP=1\n"
