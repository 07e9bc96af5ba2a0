"""Seeds that found a fault, with the terms under which they did.

A change to an owner gives a seed another story, so each fault has a direct test as well,
or a mutation that puts it back.
"""

import pytest

from tests.simulation.play import play

LATE = ["frozen git call", "lost message lock", "duplicated message", "delayed message"]
SLOW = ["slow delete", "slow commit", "revoked permission"]
ROUGH = [
    *("frozen worker", "frozen sandbox", "frozen git call", "late git call"),
    *("lost callback answer", "crash after a commit", "lost commit answer", "revoked permission"),
]
FROZEN = [
    *(f"crash after a {it}" for it in ("publish", "command", "snapshot", "commit", "check")),
    *(f"crash before {it}" for it in ("a check", "an fsync", "a commit")),
    *("crash after a ticket is written", "frozen worker", "second answer", "lost chat answer"),
]
FINDINGS = {
    "a late repeat of a landing deleted the branch of the task's next work": (7, "azure", LATE),
    "a late save of an earlier turn took the place of a later one's": (23, "azure", LATE),
    "the end of a run freed the workspace of its retry": (24, "local", SLOW),
    "a stop lost the messages of the turn that it cut short": (94, "local", SLOW),
    "a chat turn that never began kept its share of the daily cap": (2045, "azure", ROUGH),
    "a late refusal took a paid model call off the ledger": (200279, None, None),
    "a request that outlived its turn made a model call again": (500012, "azure", FROZEN),
}


@pytest.mark.parametrize(("seed", "platform", "faults"), FINDINGS.values(), ids=FINDINGS)
def test_a_fault_that_was_found_stays_mended(seed, platform, faults):
    result = play(seed, platform=platform, faults=faults)
    assert not result.promise, f"{result.complaint}\n{result.detail}"
