"""Rules that outcomes, workflows and plans share."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

import msgspec

from treadle.contracts.graph import Role
from treadle.contracts.planning import Workflow
from treadle.contracts.settings import UnattendedPolicy
from treadle.contracts.text import did_you_mean
from treadle.graphs.faults import Fault, Place, quoted, shortened
from treadle.graphs.names import folded, id_objection

COORDINATOR, ACCEPTANCE = "coordinator", "acceptance"  # tasks that the engine adds
MOST_COMMAND_CHARACTERS = 2_000
MOST_CHOICES_SHOWN = 20


@dataclass(frozen=True)
class Bounds:
    """What people and settings have fixed for a goal. No proposal changes them."""

    git: bool = True
    workflows: dict[str, Workflow] = field(default_factory=dict)  # those that can run here
    roles: Collection[str] = get_args(Role)
    policy: UnattendedPolicy | None = None
    forge: bool = False  # its work lands by pull request


def id_faults(name: str, place: Place, taken: set[str]) -> Iterator[Fault]:
    """Adds the name to `taken`."""
    if objection := id_objection(name):
        yield Fault("bad_id", place, f"{quoted(name)} cannot be an id: {objection}.")
    elif (fold := folded(name)) in taken or fold in (COORDINATOR, ACCEPTANCE):
        message = f"{quoted(name)} is already the id of a step or a task. Choose another."
        yield Fault("duplicate_id", place, message)
    taken.add(folded(name))


def command_faults(command: str | None, place: Place) -> Iterator[Fault]:
    if command and len(command) > MOST_COMMAND_CHARACTERS:
        message = f"is longer than {MOST_COMMAND_CHARACTERS:,} characters. Put it in a script."
        yield Fault("too_large", place, message)


def size_faults(content: msgspec.Struct, most_bytes: int) -> Iterator[Fault]:
    if len(msgspec.json.encode(content)) > most_bytes:
        yield Fault("too_large", (), f"is over {most_bytes:,} bytes as JSON. Shorten it.")


def count_faults(items: Sequence[object], most: int, place: Place) -> Iterator[Fault]:
    if len(items) > most:
        yield Fault("too_many", place, f"has {len(items):,} entries, and the limit is {most}.")


def unknown(noun: str, name: str, choices: Collection[str], place: Place) -> Fault:
    advice = f" Choose from: {', '.join(choices)}." if choices else ""
    if len(choices) > MOST_CHOICES_SHOWN:
        advice = did_you_mean(shortened(name), choices)
    code = f"unknown_{noun.split()[-1]}"
    return Fault(code, place, f"no {noun} here is called {quoted(name)}.{advice}")
