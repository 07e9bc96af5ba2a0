"""Keys of the graph file whose way from the file to their effect no other test follows."""

from tests.support.model_server import by_step, call
from tests.support.repos import git


def test_a_workstream_starts_at_its_base_and_lands_on_its_target(treadle):
    repo = treadle.repo
    git(repo, "branch", "release")
    git(repo, "checkout", "-qb", "draft")
    (repo / "draft.txt").write_text("drafted\n")
    git(repo, "add", "draft.txt")
    git(repo, "commit", "-qm", "Draft")
    git(repo, "checkout", "-q", "main")
    ends = {"base_branch": "draft", "merge_target_branch": "release", "auto_merge": True}
    task = {"id": "a", "run": "cp draft.txt final.txt"}
    treadle.run(task, workstreams=[{"id": "default", **ends}], expect=0)
    assert git(repo, "show", "release:final.txt").strip() == "drafted"
    assert git(repo, "ls-tree", "--name-only", "main").split() == ["README.md"]


def test_the_graphs_model_credential_and_limits_reach_the_agent(treadle):
    treadle.environ["TREADLE_SECRET_TEAM_A"] = "the-teams-own-key"
    treadle.model.respond = by_step(call("exec", command="sleep 100"), call("list_dir", path="."))
    ran = treadle.run(
        {"id": "a"},
        model="anthropic:graphs-model",
        anthropic_credential="team-a",
        limits={"command_seconds": 0.2, "model_calls_per_turn": 2},
        expect=1,
    )
    first, second = treadle.model.requests
    assert (first.body["model"], first.headers["x-api-key"]) == (
        "graphs-model",
        "the-teams-own-key",
    )
    assert "Timed out after 0.2 seconds" in second.last_text
    assert "model_calls_per_turn" in ran.json["tasks"]["a"]["error"]
