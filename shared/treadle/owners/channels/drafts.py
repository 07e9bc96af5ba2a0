"""Replies as they are being written. They are in this process's memory alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial


class Draft:
    """Implements Listener."""

    __slots__ = ("_changed", "_whole", "parts")

    def __init__(self, changed: Callable[[], None]) -> None:
        self.parts: list[str] = []
        self._changed, self._whole = changed, False

    def write(self, text: str) -> None:
        if self._whole:
            self.restart()
        self.parts.append(text)
        self._changed()

    def restart(self) -> None:
        self.parts, self._whole = [], False

    def end(self) -> None:
        self._whole = True


class Drafts:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._drafts: dict[tuple[str, str], Draft] = {}

    @contextmanager
    def drafting(self, conversation: str, session: str) -> Iterator[Draft]:
        key = conversation, session
        self._drafts[key] = draft = Draft(partial(self._notify, conversation))
        try:
            yield draft
        finally:
            if self._drafts.get(key) is draft:
                del self._drafts[key]

    def text(self, conversation: str, session: str) -> str:
        draft = self._drafts.get((conversation, session))
        return "".join(draft.parts) if draft else ""
