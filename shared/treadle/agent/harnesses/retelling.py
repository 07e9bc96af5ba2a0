"""Joins a harness's conversation with the steps of the log that the harness does not hold.

It never holds the calls of Treadle's own tools, refused calls or messages sent in mid-turn, and
after a crash it lacks all since its last save. The model must see them, each in its place. Places
are found from what the harness does hold: a call's id names its step, and a prompt can name a range
of steps. So they last through a restore, and go when the harness compacts that part.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from treadle.agent.context import tokens_of
from treadle.agent.history import NOT_RUN, OUTCOME_UNKNOWN
from treadle.contracts.models import ChatMessage, Reply, ToolResult, UserText
from treadle.contracts.records import changed
from treadle.contracts.turns import Answered, AnyStep, Input, Intended, Received, Replied

WAITING = "[Treadle: this turn waits.]"  # a reply that ends the harness's turn. No model sees it.
NO_REPLY = "(no reply)"
LEFT_OUT = "[Earlier messages were removed to save room. Their work is still in the workspace.]"
_GO_ON = re.compile(r"\[Treadle: go on from steps (\d{1,9}) to (\d{1,9})\.\]")
_CALL_ID = re.compile(r"call_(\d{1,9})_(\d{1,9})_t")


def go_on(steps: range) -> str:
    return f"[Treadle: go on from steps {steps.start} to {steps.stop}.]"


def call_id(step: int, position: int) -> str:
    return f"call_{step}_{position}_t"


def plain_id(given: str) -> str:
    """Some harnesses add to an id."""
    return found[0] if (found := _CALL_ID.search(given)) else given


class Retelling:
    def __init__(self, steps: Sequence[AnyStep], own: set[str], room: int) -> None:
        self._steps, self._own, self._room = steps, own, room
        self._read = 0
        self.last_reply = -1
        self._made_by: dict[str, tuple[int, int]] = {}  # by the model's id of a call
        self._results: dict[tuple[int, int], ToolResult] = {}
        self._held: set[int] = set()  # the steps that went to the harness
        self._by_text: defaultdict[str, list[int]] = defaultdict(list)  # replies with no call

    def catch_up(self) -> None:
        for index in range(self._read, len(self._steps)):
            match step := self._steps[index]:
                case Input() | Received(opens_turn=True):
                    self._held.add(index)
                case Replied(reply=reply):
                    self.last_reply = index
                    self._made_by |= {it.id: (index, n) for n, it in enumerate(reply.calls)}
                    if not reply.calls:
                        self._held.add(index)
                        self._by_text[reply.text.strip() or NO_REPLY].append(index)
                case Intended() if place := self._made_by.get(step.call_id):
                    self._results[place] = ToolResult(step.call_id, OUTCOME_UNKNOWN, True)
                    if self._reply(place[0]).calls[place[1]].name not in self._own:
                        self._held.add(place[0])
                case Answered() if place := self._made_by.get(step.result.call_id):
                    self._results[place] = step.result
        self._read = len(self._steps)

    def untold_from(self, index: int) -> int:
        """Where the steps begin that lead up to `index`, and that the harness was never given."""
        while index and index - 1 not in self._held:
            index -= 1
        return index

    def spoken(self, steps: Iterable[int]) -> list[int]:
        return [it for it in steps if isinstance(self._steps[it], Input | Received | Replied)]

    def joined(
        self, native: Sequence[ChatMessage], *, to_the_end: bool = True
    ) -> list[ChatMessage]:
        self.catch_up()
        results = {plain_id(it.call_id): it for it in native if isinstance(it, ToolResult)}
        joined: list[ChatMessage] = []
        told: set[int] = set()
        latest = -1

        def tell(steps: range) -> None:
            nonlocal latest
            if untold := [it for it in self.spoken(steps) if it not in told]:
                told.update(untold)
                latest = max(latest, untold[-1])
                joined.extend(self.retold(untold, results))

        for message in native:
            if isinstance(message, Reply):
                if (index := self._step_of(message, latest)) is not None:
                    if index not in told:
                        tell(range(self.untold_from(index), index + 1))
                elif message.text.strip() != WAITING:
                    joined.append(message)
            elif isinstance(message, ToolResult):
                if self._step_named(message.call_id) is None:
                    joined.append(message)
            elif found := _GO_ON.search(message.text):
                if rest := message.text.replace(found[0], "").strip():
                    joined.append(UserText(rest))
                tell(range(int(found[1]), min(int(found[2]), self._read)))
            else:
                joined.append(message)
        if to_the_end:
            tell(range(self.untold_from(self._read), self._read))
        return joined

    def retold(self, steps: list[int], results: dict[str, ToolResult]) -> list[ChatMessage]:
        """The first and the last, every input, and as many of the latest as there is room for."""
        kept: list[list[ChatMessage]] = []
        room = self._room
        for index in reversed(steps[1:]):
            messages = list(self._messages(index, results))
            room -= sum(map(tokens_of, messages))
            if room < 0 and kept and not isinstance(self._steps[index], Input):
                if kept[-1] != [UserText(LEFT_OUT)]:
                    kept.append([UserText(LEFT_OUT)])
            else:
                kept.append(messages)
        return [*self._messages(steps[0], results), *(it for part in kept[::-1] for it in part)]

    def _messages(self, index: int, native: dict[str, ToolResult]) -> Iterator[ChatMessage]:
        step = self._steps[index]
        if isinstance(step, Input | Received):
            yield UserText(step.text)
            return
        yield (reply := self._reply(index))
        for position, call in enumerate(reply.calls):
            result = native.get(call_id(index, position)) or self._results.get((index, position))
            yield changed(result, call_id=call.id) if result else ToolResult(call.id, NOT_RUN, True)

    def _reply(self, index: int) -> Reply:
        step = self._steps[index]
        assert isinstance(step, Replied)
        return step.reply

    def _step_of(self, reply: Reply, after: int) -> int | None:
        if reply.calls:
            return self._step_named(reply.calls[0].id)
        same = self._by_text.get(reply.text.strip(), [])
        position = bisect_right(same, after)
        return same[position] if position < len(same) else None

    def _step_named(self, id: str) -> int | None:
        index = int(found[1]) if (found := _CALL_ID.search(id)) else self._read
        return index if index < self._read and isinstance(self._steps[index], Replied) else None
