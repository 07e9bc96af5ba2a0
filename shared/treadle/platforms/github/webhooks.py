"""A webhook's signature, and what its payload hints at."""

import hmac
from collections.abc import Mapping
from urllib.parse import parse_qs

import msgspec
from msgspec import Struct

from treadle.contracts.errors import BadInput
from treadle.contracts.forge import Hint


class Named(Struct):
    full_name: str


class Numbered(Struct):
    number: int


class Checked(Struct):
    head_sha: str


class Payload(Struct):
    repository: Named | None = None
    action: str = ""
    pull_request: Numbered | None = None
    issue: Numbered | None = None
    check_run: Checked | None = None
    check_suite: Checked | None = None
    sha: str | None = None
    state: str | None = None


def is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    given = headers.get("x-hub-signature-256", "")
    return hmac.compare_digest(expected.encode(), given.encode(errors="replace"))


def hint_in(headers: Mapping[str, str], body: bytes) -> Hint | None:
    if "x-www-form-urlencoded" in headers.get("content-type", ""):  # GitHub's default
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    try:
        payload = msgspec.json.decode(body, type=Payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"This is not a webhook of GitHub's: {error}") from None
    if not payload.repository:
        return None
    name, checked = payload.repository.full_name, payload.check_run or payload.check_suite
    match headers.get("x-github-event"):
        case "issues" if payload.action == "labeled":
            return Hint(name, labelled=True)
        case "issue_comment" if payload.issue:
            return Hint(name, pull=payload.issue.number)
        case "check_run" | "check_suite" if checked and payload.action == "completed":
            return Hint(name, commit=checked.head_sha)
        case "status" if payload.state != "pending":
            return Hint(name, commit=payload.sha)
        case _:
            return Hint(name, pull=payload.pull_request.number) if payload.pull_request else None
