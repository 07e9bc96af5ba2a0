"""Bounding and wording of text, the same everywhere."""

from collections.abc import Iterable


def clip(text: str, most_bytes: int) -> str:
    """Keep the start and the end of `text`, about `most_bytes` of UTF-8 in all."""
    if len(text) * 4 <= most_bytes:
        return text
    data = text.encode(errors="replace")
    if len(data) <= most_bytes:
        return text
    half = most_bytes // 2
    start, end = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{start}\n[... {len(data) - 2 * half} bytes left out ...]\n{end}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, with its leading space, or nothing."""
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[close[0]]}"?' if close else ""


def inert(text: str, keep: str = "") -> str:
    """Spell out every character that a terminal would act on or hide, apart from `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str, most: int = 100) -> str:
    words = " ".join(text[: most * 4].split())
    return words if len(words) <= most else words[: most - 3] + "..."
