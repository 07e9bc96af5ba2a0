"""Telegram's HTML."""

import re
from collections.abc import Sequence
from html import escape, unescape

from treadle.platforms.chat.parts import Dialect, utf16_length
from treadle.platforms.chat.spans import Span

MESSAGE_LENGTH = 4096  # of the text without its tags
MOST_ENTITIES = 100  # later ones are ignored, and an @name in code would then ping
MOST_LINK_BYTES = 6000  # all entities together may take about 9,500

_TAGS = {"bold": "b", "italic": "i", "struck": "s"}
# Telegram finds mentions in plain text, and has no switch for it. A word joiner hides them.
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w|\Z)")


def _write(spans: Sequence[Span]) -> str:
    return "".join(map(_span, spans))


def _span(span: Span) -> str:
    text, style = escape(span.text, quote=False), span.style
    if not text.strip():
        return text
    if style.fence:
        return f'<pre><code class="language-{style.fence}">{text}</code></pre>'
    if style.fence is not None:
        return f"<pre>{text}</pre>"
    if style.code:
        return f"<code>{text}</code>"
    text = _MENTION.sub("@\u2060", text)
    if style.link:
        text = f'<a href="{escape(style.link)}">{text}</a>'
    for mark in sorted(style.marks):
        text = f"<{_TAGS[mark]}>{text}</{_TAGS[mark]}>"
    return text


def _size(part: str) -> int:
    links = sum(len(link.encode()) for link in re.findall(r'<a href="([^"]*)">', part))
    if part.count("</") > MOST_ENTITIES or links > MOST_LINK_BYTES:
        return MESSAGE_LENGTH + 1
    return utf16_length(unescape(re.sub(r"<[^>]*>", "", part)))


HTML = Dialect(_write, MESSAGE_LENGTH, _size)
