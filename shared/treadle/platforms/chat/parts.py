"""Cutting text into messages. Each is written on its own, so a cut never leaves a style open."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from treadle.platforms.chat.spans import Span, read

GAP = "\u200b"  # no width, but it keeps two pieces of markup apart
_JOINER = "\u200d"


@dataclass(frozen=True)
class Dialect:
    write: Callable[[Sequence[Span]], str]
    limit: int
    size: Callable[[str], int]  # of what `write` returns, as the platform counts it

    def parts(self, markdown: str) -> list[str]:
        return list(_Cutter(self, read(markdown)).parts())


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def fenced(code: str, language: str) -> str:
    """Slack and Discord have no longer fence, so three backticks inside would end the block."""
    return f"```{language}\n{without_fences(code)}\n```"


def without_fences(text: str) -> str:
    return text.replace("```", f"`{GAP}`{GAP}`{GAP}")


def marked(spans: Sequence[Span], marks: dict[str, str], plain: Callable[[Span], str]) -> str:
    """For markup such as *this*, which counts only if it hugs its text and stands clear."""
    pieces: list[str] = []
    was_marked = False
    for span in spans:
        core = span.text.strip()
        signs = "".join(sign for mark, sign in marks.items() if mark in span.style.marks)
        if signs and core:
            before, _, after = span.text.partition(core)
            piece = f"{before}{signs}{plain(span._replace(text=core))}{signs[::-1]}{after}"
        else:
            piece = plain(span)
        is_marked = bool(signs) or span.style.code
        if pieces and (was_marked or is_marked):
            touching = pieces[-1][-1] + piece[0]
            if all(c.isalnum() or c in "*_~`<>" for c in touching):
                pieces.append(GAP)
        pieces.append(piece)
        was_marked = is_marked
    return "".join(pieces)


class _Cutter:
    def __init__(self, dialect: Dialect, spans: list[Span]) -> None:
        self._dialect, self._spans = dialect, spans
        self._text = "".join(span.text for span in spans)
        self._starts = [0, *accumulate(len(span.text) for span in spans)]

    def parts(self) -> Iterator[str]:
        text, start = self._text, 0
        while start < len(text):
            if text[start] == "\n":
                start += 1
                continue
            end = self._end(start)
            if text[start:end].strip():
                yield self._written(start, end)
            start = end

    def _end(self, start: int) -> int:
        most = min(start + self._dialect.limit, len(self._text))
        if most == len(self._text) and self._fits(start, most):
            return most
        ends = range(start + 1, most + 1)
        end = start + bisect_left(ends, True, key=lambda at: not self._fits(start, at))
        return next(cut for cut in self._cuts(start, end) if self._fits(start, cut))

    def _cuts(self, start: int, end: int) -> Iterator[int]:
        """Best first: between paragraphs, lines, words, then characters as people see them."""
        text, early = self._text, start + (end - start) // 3
        gap = end
        while (gap := text.rfind("\n\n", early, gap)) > start:
            if self._spans[bisect_right(self._starts, gap) - 1].style.fence is None:
                yield gap
        for space, least in (("\n", early), (" ", start)):
            if (cut := text.rfind(space, least, end)) > start:
                yield cut + 1
        for cut in range(end, max(start, end - 30), -1):
            around = text[cut - 1 : cut + 1]
            if _JOINER not in around and unicodedata.category(around[-1]) not in ("Mn", "Mc", "Sk"):
                yield cut
        yield from range(end, start, -1)

    def _fits(self, start: int, end: int) -> bool:
        return self._dialect.size(self._written(start, end)) <= self._dialect.limit

    def _written(self, start: int, end: int) -> str:
        end = start + len(self._text[start:end].rstrip("\n"))
        spans = []
        for index in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)):
            at, (whole, style) = self._starts[index], self._spans[index]
            text = whole[max(start - at, 0) : end - at]
            if style.bare and text != whole:
                style = style._replace(link=None, bare=False)
            spans.append(Span(text, style))
        return self._dialect.write(spans)
