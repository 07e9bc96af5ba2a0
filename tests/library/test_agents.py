import json

import pytest

from tests.goals.team import Team, outcome, plan, task, workflow
from tests.support.service import OPERATOR, graph_of, running
from treadle.contracts import library_operations as ops
from treadle.contracts.errors import BadInput, Conflict, NotFound
from treadle.contracts.library_operations import NamedAgent, SkillFile
from treadle.contracts.operations import APPROVE_GATE
from treadle.contracts.planning import GET_GOAL, START_GOAL
from treadle.contracts.settings import UnattendedPolicy
from treadle.owners.orchestrator.roles import ROLES

SKILL = (SkillFile("SKILL.md", b"---\nname: style\ndescription: Ours.\n---\n"),)


async def define(rig, project, name, **fields):
    return await rig.call(OPERATOR, ops.SET_AGENT, project, name, NamedAgent(**fields))


async def test_a_task_s_role_is_a_named_agent_and_its_reviewer_is_not(rig, model):
    project = await rig.project()
    await rig.call(OPERATOR, ops.UPLOAD_SKILL, project, SKILL)
    own = {"instructions": "Be terse.", "model": "openai:small", "tools": ("search",)}
    await define(rig, project, "tester", role="test_writer", skills=(), proposes=True, **own)
    model.respond = lambda request: "NO FINDINGS"
    graph = graph_of(
        {"id": "a", "role": "Tester", "review": {"agent": {}}},
        {"id": "b", "role": "tester", "primary_agent": {"model": "openai:large"}},
    )
    assert (await rig.at_rest(await rig.start(OPERATOR, project, graph))).status == "succeeded"
    asked = {request.model: request for request in model.requests}
    assert asked["small"].system.endswith(f"{ROLES['test_writer']}\n\nBe terse.")
    assert asked["small"].tools == asked["large"].tools == ["search", "propose_memory"]
    assert "Be terse." not in asked["test-model"].system
    assert "load_skill" in asked["test-model"].tools


async def test_a_role_that_cannot_be_filled_is_refused_before_anything_starts(rig, model):
    project = await rig.project(models=("openai:test-*",))
    await rig.call(OPERATOR, ops.UPLOAD_SKILL, project, SKILL)
    await define(rig, project, "stylist", skills=("style",))
    await define(rig, project, "costly", model="openai:huge")
    assert (await rig.call(OPERATOR, ops.REMOVE_ITEM, project, "style", "skill")).removed
    for role, message in {
        "stylst": r'graph.yaml:4: tasks\[0\].role: .* Did you mean "stylist"\?',
        "stylist": 'has no skill called "style"',
        "costly": 'does not allow the model "openai:huge"',
    }.items():
        with pytest.raises(BadInput, match=message):
            await rig.start(rig.admin, project, f"name: g\ntasks:\n- id: a\n  role: {role}\n")
    with pytest.raises(BadInput, match="no agent of this project"):
        await rig.start(rig.admin, await rig.project(), graph_of({"id": "a", "role": "costly"}))
    assert not model.requests


async def test_a_bad_definition_is_refused_and_the_library_is_bounded(rig, monkeypatch):
    project = await rig.project()
    for name, fields, message in [
        ("a/b", {}, "use up to 64 letters"),
        ("Implementer", {}, "is a built-in role"),
        ("a", {"tools": ("read-file",)}, 'Did you mean "read_file"'),
        ("a", {"ask_before": ("exce",)}, 'agent.ask_before: no tool matches "exce"'),
        ("a", {"mcp_servers": ("x",)}, 'no MCP server called "x"'),
        ("a", {"model": "nobody:x"}, "nobody"),
    ]:
        with pytest.raises(BadInput, match=message):
            await define(rig, project, name, **fields)
    with pytest.raises(BadInput, match=r"workflow.yaml:1: steps\[1\].kind"):
        await rig.call(OPERATOR, ops.SET_WORKFLOW, project, json.dumps(workflow("marge")))
    monkeypatch.setattr(ops, "MOST_OF_A_KIND", 2)
    for name in "two", "one", "one":
        await define(rig, project, name)
    with pytest.raises(Conflict, match="at most 2"):
        await define(rig, project, "three")
    with pytest.raises(NotFound, match='Did you mean "one"'):
        await rig.call(OPERATOR, ops.GET_AGENT, project, "onee")
    first = await rig.call(OPERATOR, ops.LIST_LIBRARY, project, limit=1)
    rest = await rig.call(OPERATOR, ops.LIST_LIBRARY, project, cursor=first.next_cursor)
    assert [it.name for it in first.items + rest.items] == ["one", "two"]
    assert first.has_more and not rest.has_more


async def test_a_goal_runs_the_project_s_workflow_with_its_agent(rig, repo, model):
    project = await rig.project(repository=str(repo))
    await define(rig, project, "builder", instructions="Build well.", model="openai:small")
    file = workflow("merge")
    file["steps"][0]["roles"] = ["builder"]
    await rig.call(OPERATOR, ops.SET_WORKFLOW, project, text := json.dumps(file))
    assert (await rig.call(OPERATOR, ops.GET_WORKFLOW, project, "mine")).text == text
    model.respond = Team(coordinator=[outcome(workflow="mine"), plan(task("a", role="builder"))])
    run = (await rig.call(rig.admin, START_GOAL, goal="limit it", project_id=project)).run_id
    while gates := (view := await rig.at_rest(run)).gates:
        await rig.call(rig.admin, APPROVE_GATE, gates[0].id)
    assert (view.status, (repo / "src/a").read_text()) == ("succeeded", "a\n")
    assert model.requests[-1].model == "small" and "Build well." in model.requests[-1].system


async def test_a_project_cannot_redefine_a_workflow_that_the_operators_policy_names(
    tmp_path, repo, model
):
    policy = UnattendedPolicy("nightly", ("feature", "mine"))
    model.respond = Team(coordinator=[outcome(workflow="feature"), plan(task("a"))])
    environ = model.environ | {"TREADLE_MODEL": "openai:test-model"}
    async with running(tmp_path, environ, unattended=policy) as rig:
        project = await rig.project(repository=str(repo), unattended=policy)
        for name in policy.workflows:
            unreviewed = workflow("merge") | {"name": name}
            await rig.call(OPERATOR, ops.SET_WORKFLOW, project, json.dumps(unreviewed))
        fields = {"project_id": project, "unattended": True, "branch": "new"}
        with pytest.raises(BadInput, match='"mine"'):
            await rig.call(rig.admin, START_GOAL, "Limit it.", "mine", **fields)
        accepted = await rig.call(rig.admin, START_GOAL, "Limit it.", "feature", **fields)
        await rig.at_rest(accepted.run_id)
        steps = (await rig.call(rig.admin, GET_GOAL, accepted.run_id)).workflow.steps
    assert "independent_review" in [step.kind for step in steps]
    assert any("own workflows are left out" in note for note in accepted.notes)
