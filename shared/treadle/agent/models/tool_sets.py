"""Every request repeats its tools' schemas, so what is made from them is made once."""

from collections.abc import Callable
from typing import TypeVar

from treadle.contracts.models import ToolSpec

T = TypeVar("T")
Tools = tuple[ToolSpec, ...]
MOST_SETS = 128


def once_for_tools(make: Callable[[Tools], T]) -> Callable[[Tools], T]:
    # A spec holds a dict, so it has no hash. Keeping it here keeps its id its own.
    known: dict[tuple[int, ...], tuple[Tools, T]] = {}

    def made(tools: Tools) -> T:
        if (ids := tuple(map(id, tools))) not in known:
            if len(known) >= MOST_SETS:
                del known[next(iter(known))]
            known[ids] = tools, make(tools)
        return known[ids][1]

    return made
