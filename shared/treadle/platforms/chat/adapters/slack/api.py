"""Slack's errors, as the port's."""

import re
from collections.abc import Awaitable
from typing import Any

from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from treadle.contracts.errors import Unavailable
from treadle.platforms.chat.remote import failure, reaching

# Slack answers most failures with status 200 and a word.
_STATUSES = {
    word: status
    for status, words in {
        401: "invalid_auth not_authed token_revoked token_expired account_inactive "
        "not_allowed_token_type",
        429: "ratelimited rate_limited",
        503: "internal_error fatal_error service_unavailable request_timeout team_added_to_org "
        "org_login_required",
    }.items()
    for word in words.split()
}


async def answer(call: Awaitable[AsyncSlackResponse]) -> Any:
    try:
        with reaching("Slack"):
            return (await call).data
    except SlackRequestError:
        raise Unavailable("Slack did not take the file's content.") from None
    except SlackApiError as error:
        response = error.response
        if not isinstance(response, AsyncSlackResponse):
            raise Unavailable("Slack's answer is not JSON.") from None
        data = response.data if isinstance(response.data, dict) else {}
        word = _word(data.get("error"))
        status = response.status_code
        if status == 200:
            status = _STATUSES.get(word, 400) if word else 502
        if needed := _word(data.get("needed")):
            word += f". Give the app the scope {needed}, and install it again"
        raise failure("Slack", status, word, response.headers) from None


def _word(given: object) -> str:
    """Anything longer is not Slack's, and may repeat the request with its token."""
    return given if isinstance(given, str) and re.fullmatch(r"[a-z0-9_:.,]{1,200}", given) else ""
