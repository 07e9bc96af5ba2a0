"""Slack's markup. Every mention is written <like this>, so escaping < rules them all out."""

import re
from collections.abc import Sequence
from html import escape

from treadle.platforms.chat.parts import Dialect, fenced, marked, utf16_length, without_fences
from treadle.platforms.chat.spans import Span

SECTION_LENGTH = 3000


def _write(spans: Sequence[Span]) -> str:
    return marked(spans, {"bold": "*", "italic": "_", "struck": "~"}, _span)


def _span(span: Span) -> str:
    text, style = escape(span.text, quote=False), span.style
    if style.fence is not None:
        return fenced(text, "")  # Slack would show the language as code
    if style.link:
        return f"<{text}>" if style.bare else f"<{escape(style.link, quote=False)}|{text}>"
    return f"`{text}`" if style.code and "`" not in text else without_fences(text)


def as_typed(text: str) -> str:
    """Undoes what Slack does to a person's message."""
    text = re.sub(r"<([^<>|]*)(?:\|([^<>]*))?>", _reference, text)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def _reference(match: re.Match[str]) -> str:
    target, label = match.groups()
    if target.startswith(("@", "#", "!")):
        return ("#" if target[0] == "#" else "@") + (label or target[1:]).lstrip("@")
    if not label:
        return target
    guessed = target in (label, f"http://{label}", f"mailto:{label}", f"tel:{label}")
    return label if guessed else f"[{label}]({target})"


MRKDWN = Dialect(_write, SECTION_LENGTH, utf16_length)
