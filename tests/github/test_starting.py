"""Opting in, and what is refused before any work."""

import json
import os
from unittest.mock import patch

import pytest

from tests.github.rig import command
from tests.goals.team import workflow
from tests.support.github import TOKEN
from tests.support.repos import git
from treadle.contracts import operations as ops
from treadle.contracts.errors import BadInput
from treadle.contracts.forge import ForgeTrouble
from treadle.interfaces.cli import doctor
from treadle.platforms.github.addresses import api_url, repository_name, web_url


async def test_what_cannot_work_is_refused_with_its_fix(run, github, treadle):
    async def refused(words, **options):
        with pytest.raises(BadInput, match=words) as error:
            await run.open(**options)
        assert TOKEN not in str(error.value)

    await refused("leave out --branch", fields={"branch": "out"})
    await refused("needs a repository", fields={"repo": None, "out": str(treadle.folder / "out")})
    await refused('no branch "mine" on GitHub.*--base', fields={"base": "mine"})
    await refused('no branch "--upload-pack=x"', fields={"base": "--upload-pack=x"})
    await refused("github.max_token_tier", isolation={"token_tier": "elevated"})
    github.tokens[TOKEN] = {"contents": "write", "pull_requests": "write"}
    await refused("may not read the checks")
    github.may_push = False
    await refused("may not push to acme/widgets. Set GITHUB_TOKEN")
    for token, words in (
        ("wrong", "401 Bad credentials. Set GITHUB_TOKEN"),
        (" ", "no credential for GitHub. Set GITHUB_TOKEN"),
        ("two\nlines", "That is no token"),
    ):
        treadle.environ["GITHUB_TOKEN"] = token
        await refused(words)
    git(run.repo, "remote", "set-url", "origin", f"https://me:{TOKEN}@elsewhere.invalid/a/b.git")
    await refused('no remote "origin" on')
    assert not treadle.model.requests and not (await run.call(ops.LIST_RUNS)).runs


async def test_the_setting_opts_in_and_a_run_can_opt_out(run, github):
    await run.open(command(), fields={"pull_request": None})
    assert not github.calls

    run.settings(pull_requests=True)
    await run.open(command(), fields={"pull_request": False})
    await run.open(command(), fields={"pull_request": None, "branch": "out"})
    assert not github.calls

    # As a CI job has it: detached, with a header of its own for the same host.
    git(run.repo, "checkout", "--quiet", "--detach")
    git(run.repo, "config", f"http.{github.url}/.extraheader", "AUTHORIZATION: basic eDp5")
    await run.open(command(), fields={"pull_request": None, "unattended": True})
    assert (run.run.status, github.pull.base, github.merges) == ("waiting", "main", [])


async def test_a_workflows_step_opens_one_with_the_outcome_and_its_evidence(run, github):
    await run.start(workflow_text=json.dumps(workflow("human_review", "pull_request", "scribe")))
    await run.approve("outcome", "plan")
    body = github.pull.body
    assert github.pull.title == "Add rate limiting" and run.gate.assessment
    assert "Requests past the limit are refused." in body and "a: Summary of a." in body
    assert "Passed: The limiter exists" in body and "For you to judge: It reads well" in body

    github.review("maria", "CHANGES_REQUESTED", "Once more.")
    await run.resume()
    assert "Once more." in run.team.heard["a"][1] and "maria asks for changes" in run.gate.text
    assert (await run.approve("merge")).status == "succeeded"
    assert github.file("src/a") == "a\na\n" and len(github.pulls) == 1 and run.team.heard["scribe"]


@pytest.mark.parametrize(
    ("remote", "name"),
    [
        ("https://github.com/acme/widgets", "acme/widgets"),
        ("https://me:token@GitHub.com/acme/wid.gets.git/", "acme/wid.gets"),
        ("git@github.com:acme/.github.git", "acme/.github"),
        ("ssh://git@ssh.github.com:443/acme/widgets.git", "acme/widgets"),
        ("https://github.com.example.org/acme/widgets", None),
        ("https://github.com@example.org/acme/widgets", None),
        ("https://github.com/acme/..", None),
        ("https://github.com/acme/widgets/pulls", None),
        ("../widgets", None),
        ("https://[", None),
    ],
)
def test_a_remote_names_a_repository_only_on_the_operators_site(remote, name):
    assert repository_name(remote, "https://github.com") == name


def test_each_kind_of_site_has_its_api():
    assert api_url(web_url(" https://GitHub.com/")) == "https://api.github.com"
    assert api_url(web_url("https://acme.ghe.com")) == "https://api.acme.ghe.com"
    assert api_url(web_url("https://git.example:8443")) == "https://git.example:8443/api/v3"
    for bad in "github.com", "http://git.example", "https://git.example/api/v3", "https://a:b@c":
        with pytest.raises(BadInput, match=r"github\.url"):
            web_url(bad)


async def test_the_doctor_tries_the_credential(run, github, treadle, monkeypatch):
    async def finding():
        with patch.dict(os.environ, treadle.environ, clear=True):
            return await doctor._github_check()["github"]()

    monkeypatch.chdir(run.repo)
    assert await finding() == f"acme/widgets on {github.url} takes pull requests into main"
    github.may_push = False
    assert "only --pull-request needs it" in await finding()
    run.settings(pull_requests=True)
    with pytest.raises(ForgeTrouble, match="may not push"):
        await finding()
