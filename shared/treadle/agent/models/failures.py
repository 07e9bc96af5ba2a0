"""What a provider's error means: try again, shorten the history, or stop."""

import json
import re
from typing import Any

from treadle.agent.models.endpoint import Endpoint
from treadle.contracts.errors import ContextOverflow, Unavailable, WorkFailed

OVERFLOW = (
    r"context[_ ]length[_ ]exceeded|maximum context length|(prompt|input) (is )?too long"
    r"|exceed[^.]{0,40}context[_ ](size|window|length|limit)"
    r"|context (size|window) [^.]{0,20}exceed"
    r"|input token count[^.]{0,40}exceeds|maximum prompt length|maximum model length"
    r"|reduce the length of the messages|context length of only|greater than the context length"
    r"|longer than the model's context|exceeded model token limit|prompt token count of \d+ exceeds"
)
NO_CREDIT = r"insufficient[_ ](quota|balance|credits)|credit balance is too low|api usage limits"
BAD_KEY = r"api[_ ]key[_ ](not valid|invalid)|(invalid|incorrect)[_ ]api[_ ]key"
NO_MODEL = r"model[_ ]not[_ ](found|exist)|not a valid model|(invalid|unknown)[_ ]model\b"
# Some servers give this as a 404 or a 500.
NO_IMAGES = (
    r"image input|support[^.]{0,30}(image|vision|multimodal)|not a multimodal"
    r"|(load|decode|process) image|image: unknown format"
)
BAD_SAMPLE = "tool_use_failed"  # the server could not parse the model's own call
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class Passing(Exception):
    """Another try may work."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class ErrorAnswer(Exception):
    """An error as the server gave it: unredacted, so never shown."""

    def __init__(self, status: int, body: str, retry_after: float | None = None) -> None:
        self.status, self.body, self.retry_after = status, body, retry_after

    @classmethod
    def in_stream(cls, error: Any) -> "ErrorAnswer":
        fields = error if isinstance(error, dict) else {}
        code = str(fields.get("code"))
        by_type = STATUS_OF_TYPE.get(str(fields.get("type")), 500)
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else by_type
        return cls(400 if code == "content_filter" else status, json.dumps(error))


class Rejected(WorkFailed):
    """The server finds fault with the request. Leaving something out of it may help."""

    def __init__(self, message: str, body: str) -> None:
        super().__init__(message)
        self.body = body


class TooLarge(ContextOverflow):
    """In bytes, which need not mean in tokens."""


def meaning(answer: ErrorAnswer, endpoint: Endpoint, model: str) -> Exception:
    status = answer.status
    said = f"{status}: {endpoint.quote(_message(answer.body))}".removesuffix(": ")
    cause = f"{endpoint.shown} answered {said}".rstrip(".")

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, answer.body, re.I))

    if status < 400:
        return Unavailable(
            f"{cause}. Redirects are not followed, as the key would go with them. "
            f"Set {endpoint.url_variable} to the final address."
        )
    if status == 402 or says(NO_CREDIT):
        return Unavailable(f"{cause}. Add credit to the account of {endpoint.key_variable}.")
    if status in (401, 403) or (status == 400 and says(BAD_KEY)):
        return Unavailable(f"{cause}. Check {endpoint.key_variable}, and that it may use {model}.")
    if status == 407:
        return Unavailable(f"{cause}. Check the user and password in HTTP_PROXY.")
    if status == 413:
        return TooLarge(cause)
    if status != 429 and says(OVERFLOW):
        return ContextOverflow(cause)
    if status in (404, 500) and says(NO_IMAGES):
        return Rejected(f"{model} does not accept the request. {cause}.", answer.body)
    if status in (404, 405, 410) or (status == 400 and says(NO_MODEL)):
        return Unavailable(
            f"{cause}. Check the name {model} (--model, TREADLE_MODEL or the graph's `model`) "
            f"and the path in {endpoint.url_variable}."
        )
    if status in (408, 409, 429) or status >= 500 or says(BAD_SAMPLE):
        return Passing(f"it answered {said}", answer.retry_after)
    fix = ""
    if says("/responses"):
        fix = f' To use that API, set api = "responses" under [models."{model}"] in treadle.toml.'
    elif says(r"effort|thinking\.type|adaptive thinking"):
        fix = " Change reasoning_effort, or leave it out."
    return Rejected(f"{model} does not accept the request. {cause}.{fix}", answer.body)


def refusal(detail: str) -> WorkFailed:
    return WorkFailed(f"The model refused to answer ({detail}). Reword the task or change model.")


def _message(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return body
    if isinstance(found, list) and found:
        found = found[0]
    for key in ("error", "message", "detail"):
        if isinstance(found, dict):
            found = found.get(key, found)
    return found if isinstance(found, str) else body
