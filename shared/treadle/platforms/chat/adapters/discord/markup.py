"""Discord's Markdown. Mentions and previews are turned off when a message is sent."""

import re
from collections.abc import Sequence

from treadle.platforms.chat.parts import GAP, Dialect, fenced, marked
from treadle.platforms.chat.spans import Span

MESSAGE_LENGTH = 2000  # code points, markup included

_ACTIVE = re.compile(r"[\\*_~|`\[\]<]|^#|(?<=^-)#", re.MULTILINE)


def _write(spans: Sequence[Span]) -> str:
    return marked(spans, {"struck": "~~", "bold": "**", "italic": "*"}, _span)


def _span(span: Span) -> str:
    text, style = span
    if style.fence is not None:
        return fenced(text, style.fence)
    if style.code:
        return f"`` {text.replace('`', f'`{GAP}')} ``" if "`" in text else f"`{text}`"
    if style.bare:
        return f"<{text}>"
    text = _ACTIVE.sub(r"\\\g<0>", text)
    if not style.link:
        return text
    # Discord will not mask one address with another.
    return f"{text} (<{style.link}>)" if "://" in text else f"[{text}](<{style.link}>)"


MARKDOWN = Dialect(_write, MESSAGE_LENGTH, len)
