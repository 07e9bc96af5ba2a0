"""A session's finished steps, as a chain of blobs."""

import msgspec

from treadle.contracts.records import Record
from treadle.contracts.store import Blobs
from treadle.contracts.turns import AnyStep


class Seal(Record, frozen=True):
    steps: list[AnyStep]
    previous: str | None = None


async def seal(blobs: Blobs, steps: list[AnyStep], previous: str | None = None) -> str:
    return await blobs.put(msgspec.json.encode(Seal(steps, previous)))


async def unseal(blobs: Blobs, digest: str | None) -> list[AnyStep]:
    seals = []
    while digest:
        seals.append(msgspec.json.decode(await blobs.get(digest), type=Seal))
        digest = seals[-1].previous
    return [step for it in reversed(seals) for step in it.steps]
