"""Keeps a result small enough for a model's context, and true to its schema."""

from bisect import bisect_left
from functools import cache
from typing import Any

import msgspec

from treadle.contracts.text import clip

MOST_RESULT_BYTES = 60_000
MOST_RECORD_FIELDS = 30  # a mapping with more keys is no record, so some of them can go
_ROOM = MOST_RESULT_BYTES - 2_000
# The bytes of a text and the entries of a list, ever fewer.
BOUNDS = [
    *((_ROOM >> halvings, _ROOM) for halvings in range(9)),
    *((_ROOM >> 8, 512 >> halvings) for halvings in range(10)),
]


def fits(value: object) -> bool:
    return len(msgspec.json.encode(value)) <= MOST_RESULT_BYTES


def shortened(value: Any) -> Any:
    """Long texts lose their middles first, and then long lists do."""
    cut = cache(lambda bounds: _cut(value, *bounds))
    first = bisect_left(BOUNDS, True, hi=len(BOUNDS) - 1, key=lambda bounds: fits(cut(bounds)))
    return cut(BOUNDS[first])


def _cut(value: Any, text_bytes: int, entries: int) -> Any:
    if isinstance(value, str):
        return clip(value, text_bytes)
    if isinstance(value, list | tuple):
        return [_cut(item, text_bytes, entries) for item in _ends(list(value), entries)]
    if isinstance(value, dict):
        keys = _ends(list(value), max(entries, MOST_RECORD_FIELDS))
        return {key: _cut(value[key], text_bytes, entries) for key in keys}
    return value


def _ends(items: list[Any], most: int) -> list[Any]:
    return items if len(items) <= most else items[: most // 2] + items[most // 2 - most :]
