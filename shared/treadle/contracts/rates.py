"""A limit on how often each of any number of callers may ask."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable

from treadle.contracts.errors import Overloaded

MOST_REMEMBERED = 50_000  # past this the longest quiet is forgotten, and starts afresh


class RateLimit:
    """A bucket for each key, which holds a minute's requests and refills evenly."""

    def __init__(
        self, per_minute: int, what: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._per_minute, self._what, self._clock = per_minute, what, clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def spend(self, key: str) -> None:
        now, most = self._clock(), self._per_minute
        left, then = self._buckets.pop(key, (most, now))
        left = min(most, left + (now - then) * most / 60)
        self._buckets[key] = left - 1 if left >= 1 else left, now
        if len(self._buckets) > MOST_REMEMBERED:
            self._buckets.popitem(last=False)
        if left < 1:
            seconds = math.ceil((1 - left) * 60 / most)
            raise Overloaded(
                f"The limit is {most:,} {self._what} a minute. Try again in {seconds} s.", seconds
            )
