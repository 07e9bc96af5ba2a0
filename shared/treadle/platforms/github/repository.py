"""The Forge port: one repository on GitHub."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote

from treadle.contracts.forge import (
    Check,
    ForgeTrouble,
    Issue,
    Labelling,
    MergeMethod,
    Pull,
    Readiness,
    Standing,
)
from treadle.contracts.records import changed
from treadle.platforms.github import checks, reviews, shapes
from treadle.platforms.github.api import Api, Refused
from treadle.platforms.github.transfer import Transfer

READINESS: dict[str, Readiness] = {
    # `unstable` has a check that is not passing and is not required.
    **dict.fromkeys(("clean", "unstable", "has_hooks"), "ready"),
    "blocked": "blocked",
    "behind": "behind",
    "dirty": "conflicts",
}


class GitHubRepository:
    def __init__(
        self,
        name: str,
        reading: Api,
        writing: Api,
        transfer: Transfer,
        merge_method: MergeMethod | None,
        vet: Callable[[shapes.Repository], Awaitable[None]],
    ) -> None:
        self._name, self._at = name, f"/repos/{name}"
        self._reading, self._writing, self._merge_method = reading, writing, merge_method
        self._vet = vet
        self.fetch, self.fetch_commit = transfer.fetch, transfer.fetch_commit
        self.push, self.delete = transfer.push, transfer.delete

    async def inspect(self) -> tuple[str, str]:
        repository = await self._reading.get(self._at, shapes.Repository)
        await self._vet(repository)
        checked = f"{self._at}/commits/{quote(repository.default_branch, safe='')}/check-runs"
        try:
            await self._reading.get(f"{checked}?per_page=1", shapes.CheckRuns, expect=(403,))
        except Refused:
            raise ForgeTrouble(
                f"This token may not read the checks of {self._name}. GitHub does not offer that "
                "to a fine-grained token: use a classic one, or a GitHub App."
            ) from None
        return repository.full_name, repository.default_branch

    async def find(self, branch: str, after: int) -> Pull | None:
        head = f"{self._name.partition('/')[0]}:{branch}"
        listed = await self._reading.all(
            f"{self._at}/pulls", shapes.PullRequest, head=head, state="all"
        )
        # GitHub ignores a filter that it cannot use, as after a change of the owner's name.
        own = [it for it in listed if it.head.ref == branch]
        found = [(it.state == "open", it.number) for it in own]
        is_open, number = max(found, default=(False, 0))
        return await self.pull(number) if is_open or number > after else None

    async def open(self, branch: str, target: str, title: str, body: str) -> Pull:
        wanted = {"head": branch, "base": target, "title": title, "body": body}
        path = f"{self._at}/pulls"
        try:
            return _pull(await self._writing.send("POST", path, wanted, shapes.PullRequest, (422,)))
        except Refused as refusal:
            if (found := await self.find(branch, 0)) and found.status == "open":
                return found
            raise ForgeTrouble(f"GitHub would not open a pull request: {refusal}") from None

    async def pull(self, number: int) -> Pull:
        return _pull(await self._reading.get(f"{self._at}/pulls/{number}", shapes.PullRequest))

    async def describe(self, number: int, body: str) -> None:
        await self._writing.send("PATCH", f"{self._at}/pulls/{number}", {"body": body}, object)

    async def close(self, number: int) -> None:
        await self._writing.send("PATCH", f"{self._at}/pulls/{number}", {"state": "closed"}, object)

    async def standing(self, pull: Pull) -> Standing:
        said = await reviews.reviews_of(self._reading, self._at, pull)
        return changed(said, checks=await checks.checks_of(self._reading, self._at, pull.head))

    async def output(self, check: Check) -> str:
        return await checks.output_of(self._reading, self._at, check)

    async def merge(self, number: int, head: str) -> str | None:
        wanted = {"sha": head, "merge_method": self._merge_method or await self._allowed_method()}
        path = f"{self._at}/pulls/{number}/merge"
        try:
            await self._writing.send("PUT", path, wanted, object, (405, 409, 422))
        except Refused as refusal:
            return str(refusal)
        return None

    async def issues(self, label: str) -> list[Issue]:
        listed = await self._reading.all(
            f"{self._at}/issues", shapes.Issue, labels=label, state="open"
        )
        return [
            Issue(it.number, it.html_url, it.title, it.body or "")
            for it in listed
            if it.pull_request is None
        ]

    async def labelling(self, issue: int, label: str) -> Labelling | None:
        events = await self._reading.all(f"{self._at}/issues/{issue}/events", shapes.IssueEvent)
        labellings = [
            Labelling(it.id, shapes.person(it.actor), it.created_at.timestamp())
            for it in events
            if it.event == "labeled" and it.label and it.label.name.casefold() == label.casefold()
        ]
        return max(labellings, key=lambda it: it.id, default=None)

    async def _allowed_method(self) -> MergeMethod:
        """GitHub shows these settings only to a credential that may write."""
        allows = await self._writing.get(self._at, shapes.Repository)
        if allows.allow_merge_commit:
            return "merge"
        return "squash" if allows.allow_squash_merge else "rebase"


def _pull(pull: shapes.PullRequest) -> Pull:
    return Pull(
        number=pull.number,
        url=pull.html_url,
        status="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
        head=pull.head.sha,
        target=pull.base.ref,
        readiness="draft" if pull.draft else READINESS.get(pull.mergeable_state, "unknown"),
        merged=pull.merge_commit_sha if pull.merged_at else None,
        merged_by=pull.merged_by.login if pull.merged_by else None,
    )
