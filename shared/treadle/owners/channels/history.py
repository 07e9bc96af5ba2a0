"""Keeps the assistant's history short. The messages that people read are never changed."""

from collections.abc import Sequence

from treadle.contracts.models import Tokens
from treadle.contracts.records import changed
from treadle.contracts.text import clip
from treadle.contracts.turns import Answered, AnyStep, Compacted, Input, Replied
from treadle.owners.channels.documents import Summary

KEPT_TURNS = 4
# In characters for each token of the window. A token has about 2.5 or more.
KEPT_SIZE, RECORD_SIZE = 0.5, 1.5
CALL_BYTES = 1_500
HEADING = "[A summary of the conversation so far. The latest messages follow it.]\n"


def older_part(steps: Sequence[AnyStep], window: int) -> tuple[str, int]:
    """The record to summarise, and how many steps it stands for. It ends where a turn does."""
    starts = [index for index, step in enumerate(steps) if isinstance(step, Input)]
    turns = [steps[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    older, room = len(turns), KEPT_SIZE * window
    while older > max(1, len(turns) - KEPT_TURNS):
        if (room := room - len(_as_text(turns[older - 1], 10**9))) < 0:
            break
        older -= 1
    most, texts, size = int(RECORD_SIZE * window), list[str](), 0
    for turn in turns[:older]:
        text = _as_text(turn, CALL_BYTES)
        # The rest waits for the next summary. The first may be only the last one's text.
        if (size := size + len(text)) > most and len(texts) > 1:
            break
        texts.append(text)
    return clip("\n\n".join(texts), most), [*starts, len(steps)][len(texts)]


def rewritten(steps: Sequence[AnyStep], summary: Summary, now: float) -> list[AnyStep]:
    """The summary, then every step that it does not stand for, however late it came."""
    kept: list[AnyStep] = [Input(now, HEADING + summary.text)]
    for step in steps[summary.cut :]:
        if isinstance(step, Compacted):
            step = changed(step, keep_from=max(step.keep_from - summary.cut + 1, 1))
        elif isinstance(step, Replied) and (tokens := step.reply.tokens):
            # Its count was of the longer history.
            step = changed(step, reply=changed(step.reply, tokens=Tokens(output=tokens.output)))
        kept.append(step)
    return kept


def messages_in(steps: Sequence[AnyStep]) -> int:
    """In a rewritten history."""
    return 2 * sum(isinstance(step, Input) for step in steps[1:])


def _as_text(turn: Sequence[AnyStep], call_bytes: int) -> str:
    parts = []
    for step in turn:
        if isinstance(step, Input):
            parts.append(f"[input]\n{step.text}")
        elif isinstance(step, Replied):
            parts.append(f"[assistant]\n{step.reply.text}")
            parts += [f"[call] {c.name} {clip(c.arguments, call_bytes)}" for c in step.reply.calls]
        elif isinstance(step, Answered):
            parts.append(f"[result]\n{clip(step.result.text, call_bytes)}")
    return "\n".join(parts)
