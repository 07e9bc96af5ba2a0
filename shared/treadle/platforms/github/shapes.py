"""The parts of GitHub's replies that are read."""

from datetime import datetime

from msgspec import Struct


class Account(Struct):
    login: str
    type: str = "User"


def person(account: Account | None) -> str | None:
    """Not a bot, nor a deleted account."""
    return account.login if account and account.type == "User" else None


class Repository(Struct):
    full_name: str
    default_branch: str = ""
    archived: bool = False
    permissions: dict[str, bool] = {}
    allow_merge_commit: bool = True
    allow_squash_merge: bool = True
    allow_rebase_merge: bool = True


class Installation(Struct):
    id: int
    permissions: dict[str, str]


class InstallationToken(Struct):
    token: str
    expires_at: datetime


class Tip(Struct):
    ref: str
    sha: str


class PullRequest(Struct):
    number: int
    html_url: str
    state: str
    head: Tip
    base: Tip
    draft: bool = False
    merged_at: str | None = None
    merge_commit_sha: str | None = None  # of a trial merge, until it is merged
    merged_by: Account | None = None
    mergeable_state: str = "unknown"


class CheckOutput(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None
    annotations_count: int = 0


class App(Struct):
    slug: str = ""


class CheckRun(Struct):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    output: CheckOutput | None = None
    app: App | None = None


class CheckRuns(Struct):
    check_runs: list[CheckRun]


class Annotation(Struct):
    path: str
    start_line: int
    annotation_level: str | None = None
    message: str | None = None


class Status(Struct):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class Statuses(Struct):
    statuses: list[Status]


class Review(Struct):
    id: int
    user: Account | None
    state: str
    body: str | None = None
    commit_id: str | None = None


class Remark(Struct):
    """A comment on a line, or in the conversation."""

    id: int
    user: Account | None
    body: str = ""
    pull_request_review_id: int | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None


class Permission(Struct):
    permission: str


class Label(Struct):
    name: str


class Issue(Struct):
    number: int
    html_url: str
    title: str
    body: str | None = None
    pull_request: dict[str, object] | None = None  # GitHub counts those as issues


class IssueEvent(Struct):
    id: int
    event: str
    created_at: datetime
    actor: Account | None = None
    label: Label | None = None


class Cause(Struct):
    message: str = ""


class Failure(Struct):
    message: str = ""
    errors: list[Cause | str] = []
