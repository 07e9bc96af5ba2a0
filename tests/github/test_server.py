"""A project's runs on a server: its own secrets and roles, webhooks, polling and issues."""

import json
import time
from urllib.parse import urlencode

import pytest

from tests.github.rig import command
from tests.goals.team import Team
from tests.support.github import TOKEN, hosting
from tests.support.model_server import ModelServer
from tests.support.repos import make_repo
from tests.support.server import serving
from tests.support.service import graph_of, running
from treadle.contracts import operations as ops
from treadle.contracts.errors import BadInput, Unauthenticated
from treadle.contracts.forge import GitHubSettings, ProjectGitHub
from treadle.contracts.hooks import HookRequest
from treadle.contracts.projects import UPDATE_PROJECT
from treadle.owners.orchestrator.pulls.watching import WATCHED, Watch
from treadle.platforms.github import api
from treadle.platforms.github.webhooks import hint_in

SECRET = "it's a secret to everybody"


@pytest.fixture
async def rig(tmp_path):
    repo = make_repo(tmp_path / "repos/widgets", {"README.md": ""})
    with hosting(tmp_path, repo) as github, ModelServer(Team()) as model:
        settings = GitHubSettings(url=github.url, settle_seconds=0, poll_seconds=0.001)
        environ = model.environ | {"TREADLE_MODEL": "openai:test-model", "GITHUB_TOKEN": TOKEN}
        async with running(tmp_path, environ, github=settings) as rig:
            rig.github, rig.model, rig.id = github, model, await rig.project(repository=str(repo))
            rig.maria = await rig.person("contributor", rig.id)
            viewer = await rig.person("viewer", rig.id)
            people = {"Maria": rig.maria.principal, "admin": viewer.principal}
            choices = ProjectGitHub(pull_requests=True, people=people, label="treadle")
            await rig.configure(rig.admin, rig.id, repository=str(repo), github=choices)
            await rig.secret(rig.id, "github-webhook", SECRET, "git")
            yield rig


async def deliver(rig, event, secret=SECRET, project=None, **payload):
    request = HookRequest(project or rig.id, *rig.github.webhook(secret, event, **payload))
    await rig.service.hook("github", request)


async def test_a_webhook_is_only_a_hint_and_a_review_needs_a_role_here(rig):
    with pytest.raises(BadInput, match='project\'s secret "github"'):  # never the operator's
        await rig.start(rig.maria, rig.id, graph_of(command()))
    await rig.secret(rig.id, "github", TOKEN, "git")
    github, run = rig.github, await rig.start(rig.maria, rig.id, graph_of(command()))
    (gate,), about = (await rig.at_rest(run)).gates, {"pull_request": {"number": 1, "merged": True}}

    github.calls.clear()
    for secret, project in ("guess", None), ("", "local"), (SECRET, "no/such?project"):
        with pytest.raises(Unauthenticated):
            await deliver(rig, "pull_request", secret, project, **about)
    await deliver(rig, "pull_request", pull_request={"number": 2})
    await deliver(rig, "pull_request", repository={"full_name": "acme/other"}, **about)
    await rig.at_rest(run)
    assert not github.calls

    github.review("admin", "APPROVED")  # only a viewer in Treadle
    await deliver(rig, "pull_request_review", **about)
    view = await rig.at_rest(run)
    assert view.gates == [gate] and view.workstreams["default"].pull_request.approvers == ("admin",)

    github.review("maria", "APPROVED")
    await rig.call(rig.admin, UPDATE_PROJECT, rig.id, archived=True)
    await deliver(rig, "pull_request_review", **about)
    assert (await rig.at_rest(run)).gates == [gate]

    await rig.call(rig.admin, UPDATE_PROJECT, rig.id, archived=False)
    await deliver(rig, "check_run", action="completed", check_run={"head_sha": github.pull.head})
    assert (await rig.at_rest(run)).status == "succeeded"


async def test_polling_writes_nothing_until_something_changes_and_ends_an_outage(rig, monkeypatch):
    monkeypatch.setattr(api, "RETRY_SECONDS", ())
    await rig.secret(rig.id, "github", TOKEN, "git")
    github, tick = rig.github, rig.service.forge.tick
    github.fail("pulls/create", 500)
    run = await rig.start(rig.maria, rig.id, graph_of(command()))
    assert not (await rig.at_rest(run)).gates
    await tick()
    assert (await rig.at_rest(run)).gates

    await tick()
    github.calls.clear()
    version = (await rig.local.engine.engine.head_of(run)).version
    await tick()
    assert {call.status for call in github.calls} == {304}
    assert (await rig.local.engine.engine.head_of(run)).version == version

    github.merge()
    await tick()
    assert (await rig.at_rest(run)).status == "succeeded"
    await tick()
    assert not await rig.local.engine.engine.ports.store("orchestrator").scan(WATCHED, "", Watch)


async def test_a_labelled_issue_starts_one_goal_as_the_person_who_may(rig, caplog):
    await rig.secret(rig.id, "github", TOKEN, "git")
    github = rig.github

    async def runs():
        await deliver(rig, "issues", action="labeled", sender={"login": "maria"})
        await rig.service.forge.tick()
        return (await rig.call(rig.admin, ops.LIST_RUNS, rig.id)).runs

    github.label(github.issue("From before the label was set up"), "treadle", "maria", at=1e9)
    issue = github.issue("Limit the rate", "Ten a second.")
    for login in "reader", "admin", "triage[bot]":
        github.label(issue, "treadle", login)
        assert not await runs()
    assert caplog.text.count("starts no run") == 3 and "needs the role contributor" in caplog.text

    github.label(issue, "Treadle", "maria", at=time.time())
    github.fail("repos/get", 429, headers={"Retry-After": "0"}, times=3)  # the webhook's try
    (run,) = await runs()
    assert run.started_by == rig.maria.principal
    assert [gate.kind for gate in (await rig.at_rest(run.run_id)).gates] == ["outcome"]
    assert "Limit the rate\n\nTen a second." in rig.model.requests[0].first_user_text
    github.label(issue, "treadle", "maria")
    assert len(await runs()) == 1


def test_a_payload_may_come_as_a_form():
    payload = json.dumps({"repository": {"full_name": "a/b"}, "sha": "c0ffee", "state": "failure"})
    headers = {"x-github-event": "status", "content-type": "application/x-www-form-urlencoded"}
    assert hint_in(headers, urlencode({"payload": payload}).encode()).commit == "c0ffee"
    with pytest.raises(BadInput):
        hint_in(headers, b"\xff")


def test_a_real_server_takes_a_signed_webhook(tmp_path):
    repo = make_repo(tmp_path / "widgets", {"README.md": ""})
    with (
        hosting(tmp_path, repo) as github,
        serving(tmp_path, github.settings(poll_seconds=3600)) as server,
    ):
        project, owner = server.project(repo), server.owner
        for name, value in ("github", TOKEN), ("github-webhook", SECRET):
            owner.put(f"/projects/{project}/secrets/{name}", value=value, purposes=["git"])
        owner.wait(
            run := owner.start_run(project, command(), fields={"pull_request": True}), "waiting"
        )
        github.merge()
        for secret, status in ("guess", 401), (SECRET, 202):
            headers, body = github.webhook(secret, "pull_request", pull_request={"number": 1})
            reply = server.http.post(f"/hooks/github/{project}", headers=headers, content=body)
            assert reply.status_code == status
        assert owner.wait(run, "succeeded")["workstreams"]["default"]["commit"] == github.head()
        assert TOKEN not in server.log() + str(owner.events(run))
