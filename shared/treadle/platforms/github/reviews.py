"""What people have said of a pull request. Bots, and those who may not write, are not heard."""

from urllib.parse import quote

from treadle.contracts.forge import Comment, Pull, Standing
from treadle.contracts.text import clip
from treadle.platforms.github import shapes
from treadle.platforms.github.api import Api, Refused

COMMENT_BYTES = 8_000
VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")  # each replaces its author's last
SILENT = "(They ask for changes, and say no more here.)"


async def may_write(api: Api, repo: str, login: str) -> bool:
    """`author_association` would not do: a member of the organisation may only read."""
    path = f"{repo}/collaborators/{quote(login, safe='')}/permission"
    try:
        granted = await api.get(path, shapes.Permission, expect=(404,))
    except Refused:
        return False
    return granted.permission in ("admin", "write")


async def reviews_of(api: Api, repo: str, pull: Pull) -> Standing:
    # Reviews come first, so that a comment's review is never newer than this list.
    reviews = await api.all(f"{repo}/pulls/{pull.number}/reviews", shapes.Review)
    on_lines = await api.all(f"{repo}/pulls/{pull.number}/comments", shapes.Remark)
    talk = await api.all(f"{repo}/issues/{pull.number}/comments", shapes.Remark)
    users = [it.user for it in reviews] + [it.user for it in (*on_lines, *talk)]
    people = sorted(set(filter(None, map(shapes.person, users))))
    writers = {login for login in people if await may_write(api, repo, login)}

    def writer(user: shapes.Account | None) -> str:
        return login if (login := shapes.person(user) or "") in writers else ""

    # A token's own user is shown the review that they are still writing.
    submitted = {it.id for it in reviews if it.state != "PENDING"} | {None}
    with_remarks = {it.pull_request_review_id for it in on_lines}
    comments = [
        Comment(f"review-{it.id}", writer(it.user), _words(it, it.id in with_remarks))
        for it in reviews
    ]
    comments += (
        Comment(f"line-{it.id}", writer(it.user), it.body, _place(it))
        for it in on_lines
        if it.pull_request_review_id in submitted
    )
    comments += (Comment(f"talk-{it.id}", writer(it.user), it.body) for it in talk)
    latest = {login: it for it in reviews if it.state in VERDICTS and (login := writer(it.user))}
    return Standing(
        comments=tuple(
            Comment(it.id, it.author, clip(it.text.strip(), COMMENT_BYTES), it.place)
            for it in comments
            if it.author and it.text.strip()
        ),
        approvers=tuple(
            login
            for login, it in latest.items()
            if (it.state, it.commit_id) == ("APPROVED", pull.head)
        ),
        objectors=tuple(login for login, it in latest.items() if it.state == "CHANGES_REQUESTED"),
    )


def _words(review: shapes.Review, has_remarks: bool) -> str:
    """The words of an approval ask for nothing."""
    if review.state == "CHANGES_REQUESTED" and not has_remarks:
        return review.body or SILENT
    return (review.body or "") if review.state in ("CHANGES_REQUESTED", "COMMENTED") else ""


def _place(remark: shapes.Remark) -> str | None:
    line = remark.line or remark.original_line
    return clip(f"{remark.path}:{line}" if line else remark.path or "", 1_000) or None
