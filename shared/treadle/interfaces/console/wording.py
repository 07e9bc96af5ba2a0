"""How states and amounts are shown."""

import re
from typing import Any

import msgspec

from treadle.contracts.text import inert

TONES = {
    "good": "succeeded merged passed approved confirmed answered accepted done listening webhook",
    "busy": "starting running preparing reviewing queued checking landing publishing merging "
    "active",
    "attention": "waiting open proposed manual sent_back paused delayed",
    "bad": "failed failing rejected",
}
TONE_OF = {status: tone for tone, statuses in TONES.items() for status in statuses.split()}
TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def tone(status: str) -> str:
    return TONE_OF.get(status, "quiet")


def urgency(status: str) -> int:
    """Lowest for what most needs a look."""
    return ("attention", "bad", "busy", "quiet", "good").index(tone(status))


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def money(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def arguments(text: str) -> dict[str, str]:
    """Of a tool call, by name."""
    try:
        given = msgspec.json.decode(text, type=dict[str, Any])
        return {
            name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for name, value in given.items()
        }
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return {"arguments": text}


def visible(text: str) -> str:
    """With whatever would hide or reorder it spelt out."""
    return inert(text.replace("\r\n", "\n"), keep="\n\t")


def uncoloured(output: str) -> str:
    return TERMINAL_COLOURS.sub("", output)
