"""The built-in memory provider: BM25 over words, with no model and no service."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from math import log

from treadle.contracts.knowledge import Passage

SATURATION, LENGTH_EFFECT, USUAL_WORDS = 1.2, 0.75, 50
HEADING_WEIGHT = 2
# The rarest words of a query say the most, so the commonest are dropped past this much work.
MOST_POSTINGS = 60_000

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese: each character is a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ENDING = re.compile(r"(?<=...)(?:ings?|ed|es|(?<!s)s|e)\Z")


Posting = tuple["array[int]", "array[float]"]  # the slots that have a term, and its weight in each


class WordIndex:
    """Ranks by the words that a record shares with the task."""

    def __init__(self) -> None:
        self._ids: list[str] = []  # by slot
        self._slots: dict[str, int] = {}  # a replaced passage leaves its old slot behind
        self._dampings: list[float] = []  # by slot: a long passage's words count for less
        # By term, a slot for each use. Most terms are never asked for, and so never weighed.
        self._unweighed: defaultdict[str, array[int]] = defaultdict(partial(array, "I"))
        self._postings: dict[str, Posting] = {}
        self._frequencies: Counter[str] = Counter()

    def put(self, passages: Sequence[Passage]) -> None:
        uses: defaultdict[str, list[int]] = defaultdict(list)  # so each spelling is parsed once
        for passage in passages:
            slot = self._slots[passage.id] = len(self._ids)
            self._ids.append(passage.id)
            text = " ".join((*(passage.title, *passage.tags) * HEADING_WEIGHT, passage.text))
            spellings = text.split()
            length = max(len(spellings), len(text) // 10) / USUAL_WORDS  # some text has no spaces
            self._dampings.append(SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * length))
            for spelling in spellings:
                uses[spelling].append(slot)
        for spelling, slots in uses.items():
            for term in _terms(spelling):
                self._unweighed[term].fromlist(slots)
                self._frequencies[term] += len(slots)

    def rank(self, query: str) -> Iterable[str]:
        ids, work = self._ids, 0
        scores = [0.0] * len(ids)
        known = filter(self._frequencies.get, dict.fromkeys(_terms(query)))
        for term in sorted(known, key=self._frequencies.__getitem__):
            if work >= MOST_POSTINGS:
                break
            slots, weights = self._weighed(term)
            work += len(slots)
            rarity = log(1 + (len(ids) - len(slots) + 0.5) / (len(slots) + 0.5))
            for slot, weight in zip(slots, weights, strict=True):
                scores[slot] += rarity * weight
        matched = [slot for slot in self._slots.values() if scores[slot]]
        matched.sort(key=scores.__getitem__, reverse=True)
        return [ids[slot] for slot in matched]

    def _weighed(self, term: str) -> Posting:
        if uses := self._unweighed.pop(term, None):
            slots, weights = self._postings.setdefault(term, (array("I"), array("f")))
            counts, dampings = Counter(uses), self._dampings
            slots.extend(counts)
            weights.extend(count / (count + dampings[slot]) for slot, count in counts.items())
        return self._postings[term]


def _terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(text) for term in _stems(word)]


@lru_cache(maxsize=50_000)
def _stems(word: str) -> tuple[str, ...]:
    """A name such as rateLimits is found whole, and by each of its parts."""
    parts = _HUMP.split(word)
    return tuple(_ENDING.sub("", it.casefold()) for it in dict.fromkeys((word, *parts)))
