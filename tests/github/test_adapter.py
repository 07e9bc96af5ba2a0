"""The adapter alone: credentials, paging, caching, rate limits, and GitHub's description."""

import time

import msgspec
import pytest
from joserfc.jwk import RSAKey

from tests.support.github import TOKEN, hosting
from tests.support.github_api import APP_ID
from tests.support.github_openapi import branches_of, fields_of, operations
from tests.support.repos import commit_on, make_repo
from treadle.bootstrap.forge import github as open_github
from treadle.bootstrap.local import local_git
from treadle.contracts.forge import ForgeTrouble, GitHubSettings
from treadle.platforms.github import api, shapes


class Adapter:
    def __init__(self, github, repo):
        self.github, self.repo = github, repo
        self.configure()

    def configure(self, **settings):
        settings = GitHubSettings(url=self.github.url, **settings)
        self.forges = open_github(settings, {"GITHUB_TOKEN": TOKEN}, local_git, None)

    async def __call__(self, method, *arguments, tier="standard"):
        async with self.forges.reach(await self.forges.locate(str(self.repo), None), tier) as forge:
            return await getattr(forge, method)(*arguments)

    async def opened(self):
        assert await self("push", "work", None, commit_on(self.repo, "main", {"a": "a"}))
        return await self("open", "work", "main", "Title", "Body")


@pytest.fixture
def forge(tmp_path):
    with hosting(tmp_path, repo := make_repo(tmp_path / "repo", {"README.md": ""})) as github:
        yield Adapter(github, repo)


async def test_an_app_uses_short_lived_tokens_for_one_repository_and_one_tier(forge, tmp_path):
    github, key = forge.github, RSAKey.generate_key(2048)
    github.app_key, file = key, tmp_path / "app.pem"
    forge.configure(app_id=APP_ID, private_key_file=str(file))
    for content, words in (None, "No such file"), (b"junk", "not an RSA private key"):
        if content:
            file.write_bytes(content)
        with pytest.raises(ForgeTrouble, match=f"{words}.*private_key_file"):
            await forge("inspect")
    file.write_bytes(b"\xef\xbb\xbf" + key.as_pem(private=True).replace(b"\n", b"\r\n"))

    del github.granted["actions"], github.granted["workflows"]
    await forge("inspect")
    pull = await forge.opened()
    github.check("tests", "failure", "Summary.", log="Out of reach.")
    assert await forge("output", (await forge("standing", pull)).checks[0]) == "Summary."
    reading, writing = github.minted
    assert writing == {
        "repositories": ["widgets"],
        "permissions": {"contents": "write", "pull_requests": "write"},
    }
    assert set(reading["permissions"].values()) == {"read"}
    assert TOKEN not in {call.token for call in github.calls}
    with pytest.raises(ForgeTrouble, match=r"these permissions: workflows \(write\)"):
        await forge("inspect", tier="elevated")

    github.tokens.clear()  # revoked, and the next ones are about to expire
    github.token_seconds = 60
    with pytest.raises(ForgeTrouble, match="401"):
        await forge("pull", 1)
    await forge("pull", 1)
    await forge("pull", 1)
    assert len(github.minted) == 4


async def test_every_page_is_read_and_an_unchanged_one_costs_nothing(forge):
    github, pull = forge.github, await forge.opened()
    github.page_size = 2
    for number in range(5):
        github.check(f"job {number}", "success")
        github.status(f"status {number}", "pending")
        github.review("maria", "COMMENTED", lines=[("a", number + 1, "Line.")])
    github.review("maria", "PENDING", "Unfinished.", lines=[("a", 9, "Unfinished.")])
    github.review("admin", "CHANGES_REQUESTED")["state"] = "DISMISSED"
    first = await forge("standing", pull)
    assert (len(first.checks), first.objectors) == (10, ())
    assert [it.place for it in first.comments] == [f"a:{line}" for line in range(1, 6)]

    github.calls.clear()
    assert await forge("standing", pull) == first
    assert {call.status for call in github.calls} == {304}


async def test_a_comment_after_a_full_last_page_is_found(forge):
    github, pull = forge.github, await forge.opened()
    for _ in range(100):
        github.comment("ci[bot]", "Noise.")
    assert not (await forge("standing", pull)).comments
    github.comment("maria", "Here.")
    assert [it.text for it in (await forge("standing", pull)).comments] == ["Here."]


async def test_opening_twice_gives_one_and_a_push_compares_and_swaps(forge):
    pull = await forge.opened()
    assert await forge("open", "work", "main", "Title", "Body") == pull
    assert not await forge("push", "work", None, commit_on(forge.repo, "main", {"b": "b"}))
    await forge("delete", "work", forge.github.head())
    assert forge.github.head("work") == pull.head


async def test_a_push_that_can_never_work_says_why(forge):
    commit, hook = (
        commit_on(forge.repo, "main", {"a": "a"}),
        forge.github.bare / "hooks/pre-receive",
    )
    with pytest.raises(ForgeTrouble, match="in the way"):
        await forge("push", "main/work", None, commit)
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\necho GH013: a secret was found\nexit 1\n")
    hook.chmod(0o755)
    with pytest.raises(ForgeTrouble, match=r"refused a push to work.*GH013: a secret was found"):
        await forge("push", "work", None, commit)


@pytest.mark.parametrize(
    ("status", "message", "headers", "seconds"),
    [
        (403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0"}, 1800),
        (403, "You have exceeded a secondary rate limit.", {"Retry-After": "120"}, 120),
        (403, "You have exceeded a secondary rate limit.", {}, 60),
        (429, "Too many requests", {}, 60),
    ],
)
async def test_nothing_is_sent_while_a_rate_limit_lasts(forge, status, message, headers, seconds):
    headers |= {"X-RateLimit-Reset": int(time.time()) + 1800}
    forge.github.fail("repos/get", status, message, headers)
    for _ in range(2):
        with pytest.raises(ForgeTrouble, match="rate limit is used up") as error:
            await forge("inspect")
    assert seconds / 2 < error.value.retry_after <= seconds and len(forge.github.calls) == 1


async def test_a_short_limit_and_a_passing_fault_are_waited_out(forge, monkeypatch):
    monkeypatch.setattr(api, "RETRY_SECONDS", (0, 0))
    forge.github.fail("repos/get", 429, headers={"Retry-After": "0"})
    forge.github.fail("repos/get", 502)
    assert await forge("inspect") == ("acme/widgets", "main")


async def test_a_rename_is_followed_but_the_token_never_leaves_the_api(forge):
    github = forge.github
    github.fail("repos/get", 301, headers={"Location": f"{github.url}/api/v3/repos/Acme/Widgets"})
    assert await forge("inspect") == ("acme/widgets", "main")
    github.fail("repos/get", 301, headers={"Location": f"{github.url}/logs/1"})
    with pytest.raises(ForgeTrouble, match="sent us away"):
        await forge("inspect")


READ = {
    "apps/create-installation-access-token": shapes.InstallationToken,
    "apps/get-repo-installation": shapes.Installation,
    "checks/get": shapes.CheckRun,
    "checks/list-annotations": list[shapes.Annotation],
    "checks/list-for-ref": shapes.CheckRuns,
    "issues/list-comments": list[shapes.Remark],
    "issues/list-events": list[shapes.IssueEvent],
    "issues/list-for-repo": list[shapes.Issue],
    "pulls/get": shapes.PullRequest,
    "pulls/list": list[shapes.PullRequest],
    "pulls/list-review-comments": list[shapes.Remark],
    "pulls/list-reviews": list[shapes.Review],
    "repos/get": shapes.Repository,
    "repos/get-collaborator-permission-level": shapes.Permission,
    "repos/get-combined-status-for-ref": shapes.Statuses,
}
# A shape that serves two operations has fields that only one of them gives.
ELSEWHERE = {
    "issues/list-comments": {"pull_request_review_id", "path", "line", "original_line"},
    "pulls/list": {"merged_by", "mergeable_state"},
}


def unknown_fields(kind, schema):
    match kind:
        case msgspec.inspect.UnionType(types=types):
            return {name for it in types for name in unknown_fields(it, schema)}
        case msgspec.inspect.ListType(item_type=item):
            return unknown_fields(item, next(iter(branches_of(schema)), schema)["items"])
        case msgspec.inspect.StructType(fields=ours):
            theirs = fields_of(schema)
            known = (unknown_fields(it.type, theirs[it.name]) for it in ours if it.name in theirs)
            return {it.name for it in ours if it.name not in theirs}.union(*known)
    return set()


@pytest.mark.parametrize("site", ["api.github.com", "ghes-3.17"])
def test_each_field_that_we_read_is_published_and_githubs_own_examples_decode(site):
    for id, kind in READ.items():
        content = (operation := operations(site)[id]).content(operation.success)
        lacking = unknown_fields(msgspec.inspect.type_info(kind), content["schema"])
        assert lacking == ELSEWHERE.get(id, set()), id
        for example in content["examples"].values():
            assert msgspec.convert(example["value"], kind), id
