from tests.support.model_server import by_step, call, say
from tests.support.repos import git


def test_a_retry_starts_from_the_changes_that_were_not_refused(treadle):
    treadle.model.respond = by_step(
        call("exec", command="touch good; truncate -s 101M big"), "Done."
    )
    failed = treadle.run({"id": "a", "description": "A", "max_gate_attempts": 1}, expect=1)
    assert "over the limit" in failed.json["tasks"]["a"]["error"]
    treadle.model.respond = by_step(say("Nothing is left to do."))
    treadle.approve_and_resume(treadle("retry", "--json", expect=3))
    assert git(treadle.repo, "ls-files").split() == ["README.md", "good"]
