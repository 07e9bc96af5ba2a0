"""All the pages of a list."""

from collections.abc import Awaitable, Callable
from typing import Any

from treadle.contracts.records import changed


async def whole(
    ask: Callable[..., Awaitable[Any]], operation: object, items: str, /, **fields: Any
) -> Any:
    """The last page, with the `items` of all of them."""
    found, cursor = [], ""
    while True:
        page = await ask(operation, cursor=cursor, limit=200, **fields)
        found += getattr(page, items)
        if not page.has_more:
            return changed(page, **{items: found})
        cursor = page.next_cursor
