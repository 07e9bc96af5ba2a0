"""A power cut is played by dating the record before this machine's start, and undoing writes."""

import pytest

from tests.agent.rig import DONE, call, calls
from tests.support.repos import files_in, write_files
from treadle.contracts.models import Reply
from treadle.contracts.records import changed
from treadle.contracts.turns import Completed

WRITES = (
    calls(
        call("append_file", path="old", content="1"), call("write_file", path="a/new", content="n")
    ),
    calls(call("edit_file", path="./old", old_text="1", new_text="12")),
    calls(call("edit_file", path="old", old_text="absent", new_text="")),
    calls(
        call("append_file", path="old", content="3"), call("append_file", path="a/new", content="+")
    ),
)
WHOLE = {"old": b"0123", "a/new": b"n+"}
MENDED = Reply("Mended.")


async def after_a_cut(rig, replies, left, *, restarted=True, **spec):
    """The turn had its last reply, and its files were not committed yet."""
    write_files(rig.root, {"old": "0"})
    await rig.run(*replies, DONE)
    write_files(rig.root, left)
    if restarted:
        rig.log.steps = [changed(step, time=0) for step in rig.log.steps]
    return await rig.run(MENDED, **spec)


@pytest.mark.parametrize("old", ["0", "01", "012", "0123"])
@pytest.mark.parametrize("new", [None, "", "n"])
async def test_lost_writes_are_made_again_with_no_model_call(rig, old, new):
    outcome = await after_a_cut(rig, WRITES, {"old": old, "a/new": new}, ask_before=("*",))
    assert (outcome, files_in(rig.root), rig.models.requests) == (Completed("Done."), WHOLE, [])


@pytest.mark.parametrize(
    ("replies", "old"), [(WRITES, ""), ((*WRITES, calls(call("exec", command="true"))), "01")]
)
async def test_the_agent_is_told_once_of_what_cannot_be_rebuilt_or_a_command_may_have_done(
    rig, replies, old
):
    assert await after_a_cut(rig, replies, {"old": old}) == Completed("Mended.")
    assert "wrote: old. " in rig.models.requests[0].messages[-1].text
    assert (rig.root / "old").read_text() == old
    await rig.run(DONE)
    assert not rig.models.requests


@pytest.mark.parametrize(("old", "restarted"), [("a person's", True), ("0", False)])
async def test_what_no_power_cut_did_is_left_alone(rig, old, restarted):
    outcome = await after_a_cut(rig, WRITES, {"old": old}, restarted=restarted)
    assert (outcome, (rig.root / "old").read_text()) == (Completed("Done."), old)
