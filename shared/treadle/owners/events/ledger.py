"""What the journal keeps beside its pages, so that usage and messages are read without them."""

from treadle.contracts.journal import Spender, Usage
from treadle.contracts.records import Record


class Ledger(Record, frozen=True):
    position: int = 0
    usage: Usage = Usage()
    models: dict[str, Usage] = {}
    followers: tuple[str, ...] = ()  # conversations


class Receipt(Record, frozen=True):
    """Its existence says that a batch is in the journal. A session's sort together, by its name."""

    spender: Spender | None = None
    usage: Usage | None = None
