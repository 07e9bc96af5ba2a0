"""Tool calls, through the real loop. No shell runs, and every path leads to the test's folder."""

import json

import pytest
from hypothesis import strategies as st

from tests.agent.rig import DONE, MemoryLog, Rig, calls, open_workspace
from tests.fuzz.mutants import as_json, garbled, mutated, pick, shaped, text_of
from tests.fuzz.running import fuzz, surviving
from treadle.agent.tools import TOOLS
from treadle.contracts.errors import WorkFailed
from treadle.contracts.workspaces import CommandResult
from treadle.platforms.local.workspaces.workspace import LocalWorkspace

PATHS = "a.txt", "folder", "folder/b.txt", "new/c.txt", "../dep", "../beside.txt", "one\n"


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    async def run(self, script, seconds, **_):
        assert "\0" not in script and script.encode() and 0 < seconds < 1e9
        return CommandResult(0, "", 0.0)

    def start(*_):
        raise WorkFailed("No program starts here.")

    monkeypatch.setattr(LocalWorkspace, "run", run)
    monkeypatch.setattr(LocalWorkspace, "start", start)
    return Rig(await open_workspace(tmp_path / "1/2/3"))


@st.composite
def tool_calls(draw):
    name = pick(draw, list(TOOLS))
    arguments = mutated(draw(shaped(TOOLS[name], PATHS)), words=PATHS)
    return name, text_of(draw(garbled(as_json(arguments))))


def stays_near(arguments):
    try:
        path = json.loads(arguments)["path"]
    except (ValueError, RecursionError, LookupError, TypeError):
        return True
    return not (
        isinstance(path, str) and (path.strip().startswith(("/", "~")) or path.count("..") > 3)
    )


@fuzz(200, made=tool_calls().filter(lambda it: stays_near(it[1])))
async def test_any_call_is_answered_and_writes_only_in_the_workspace(rig, made):
    (rig.root / "folder").mkdir(exist_ok=True)
    for name in "a.txt", "folder/b.txt":
        (rig.root / name).write_text("one\na\na\n")
    rig.log = MemoryLog()
    with surviving(WorkFailed):
        await rig.run(calls(made), DONE)
    rig.log.saved = len(rig.log.steps)
    rig.log.restart()  # each step can be stored and read back
    assert {it.name for it in rig.root.parent.iterdir()} == {"dep", "task"}
    assert not any((rig.root.parent / "dep").iterdir())
