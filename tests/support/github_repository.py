"""What the stand-in for GitHub holds: a real bare repository, and what people and CI do to it."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count

import pygit2

from tests.support.repos import commit_on

NAME = "acme/widgets"


def stamp(seconds=None):
    return datetime.fromtimestamp(seconds or time.time(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def account(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


@dataclass
class Pull:
    number: int
    branch: str
    base: str
    title: str
    body: str
    head: str = ""
    state: str = "open"
    draft: bool = False
    merged: str | None = None
    merged_by: str | None = None
    reviews: list = field(default_factory=list)
    line_comments: list = field(default_factory=list)
    comments: list = field(default_factory=list)


class Repository:
    """`roles` says who may do what. Branch protection is `required_checks`, `required_reviews` and
    `up_to_date`. As on GitHub, it does not bind an admin, and our token is an admin's.
    """

    def __init__(self, bare):
        self.bare, self.ids = bare, count(1000)
        self.pulls, self.issues = [], []
        self.roles = {"maria": "write", "admin": "admin", "reader": "read"}
        self.required_checks, self.required_reviews, self.up_to_date = (), 0, False
        self.methods = ("merge", "squash", "rebase")
        self.check_runs, self.statuses, self.logs = [], [], {}
        self.merges = []  # each is the head commit that a request named

    @property
    def pull(self):
        """The latest."""
        return self.refreshed(self.pulls[-1])

    def head(self, branch="main"):
        found = pygit2.Repository(self.bare).references.get(f"refs/heads/{branch}")
        return found and str(found.target)

    def branches(self):
        return sorted(pygit2.Repository(self.bare).branches.local)

    def file(self, path, revision="main"):
        tree = pygit2.Repository(self.bare).revparse_single(revision).peel(pygit2.Tree)
        return tree[path].data.decode() if path in tree else None

    def refreshed(self, pull):
        if pull.state == "open":
            head = self.head(pull.branch)
            pull.head, pull.state = head or pull.head, "open" if head else "closed"
        return pull

    def mergeable_state(self, pull):
        repo, base = pygit2.Repository(self.bare), self.head(pull.base)
        passed = {it["name"] for it in self.checks_of(pull.head) if it["conclusion"] == "success"}
        approvals = sum(it["state"] == "APPROVED" for it in pull.reviews)
        if repo.merge_commits(base, pull.head).conflicts:
            return "dirty"
        if self.up_to_date and not repo.descendant_of(pull.head, base):
            return "behind"
        unmet = set(self.required_checks) - passed or approvals < self.required_reviews
        return "blocked" if unmet else "clean"

    def checks_of(self, commit):
        return list({it["name"]: it for it in self.check_runs if it["head_sha"] == commit}.values())

    # What people and CI do. Each acts on the latest pull request.

    def push(self, files, branch=None, onto=None):
        branch = branch or self.pull.branch
        return commit_on(self.bare, onto or branch, files, branch)

    def check(self, name, conclusion, summary=None, *, log=None, annotations=()):
        """With no conclusion it is still running. With a log it is a job of Actions."""
        id = next(self.ids)
        self.logs[id] = log, list(annotations)
        self.check_runs.append(
            {
                "id": id,
                "name": name,
                "head_sha": self.pull.head,
                "status": "completed" if conclusion else "in_progress",
                "conclusion": conclusion,
                "output": {"summary": summary, "annotations_count": len(annotations)},
                "app": {"slug": "github-actions" if log else "some-ci", "owner": account("ci")},
            }
        )

    def status(self, context, state, description=None):
        said = {"context": context, "state": state, "description": description}
        self.statuses.append((self.pull.head, said))

    def review(self, login, state, body="", lines=()):
        """`lines` are (path, line, text)."""
        pull, id, user = self.pull, next(self.ids), account(login)
        review = {"id": id, "user": user, "state": state, "body": body, "commit_id": pull.head}
        pull.reviews.append(review)
        for path, line, text in lines:
            at = {"path": path, "line": line, "pull_request_review_id": id}
            pull.line_comments.append({"id": next(self.ids), "user": user, "body": text, **at})
        return review

    def comment(self, login, text):
        self.pull.comments.append({"id": next(self.ids), "user": account(login), "body": text})

    def merge(self, login="maria", method="squash", pull=None):
        pull, repo = pull or self.pull, pygit2.Repository(self.bare)
        base, who = self.head(pull.base), pygit2.Signature("GitHub", "noreply@example.com")
        tree = repo.merge_commits(base, pull.head).write_tree(repo)
        parents = [base, pull.head] if method == "merge" else [base]
        made = repo.create_commit(f"refs/heads/{pull.base}", who, who, pull.title, tree, parents)
        pull.state, pull.merged, pull.merged_by = "closed", str(made), login

    def next_number(self):
        return len(self.pulls) + len(self.issues) + 1

    def issue(self, title, body=None):
        self.issues.append(
            {"number": self.next_number(), "title": title, "body": body, "events": []}
        )
        return self.issues[-1]

    def label(self, issue, name, login, at=None):
        event = {"id": next(self.ids), "event": "labeled", "actor": account(login)}
        issue["events"].append(event | {"label": {"name": name}, "created_at": stamp(at)})
