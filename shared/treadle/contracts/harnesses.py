"""Agents that are other people's programs: how the operator sets one up, and what a run pins."""

from collections.abc import Mapping
from typing import Literal, Protocol

from treadle.contracts.graph import Amount, Spec
from treadle.contracts.models import ModelChoice
from treadle.contracts.records import Record

SUBSCRIPTION = "subscription"  # the provider of a model that a harness calls with its own login
DEFAULT_MODEL = "default"  # whichever the harness picks


class HarnessSettings(Spec, frozen=True):
    """`[harnesses.NAME]`. Under a preset's name it changes that preset."""

    command: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    readable: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()  # patterns of the files in `{state}` that hold its conversation
    mode: str | None = None  # the id of an ACP session mode
    subscription: bool = False
    login: str | None = None  # the variable that holds the subscription's token
    allow_hosts: tuple[str, ...] = ()  # the vendor's, reached only with a subscription
    quiet_seconds: Amount | None = None


class HarnessChoice(Record, frozen=True):
    """A harness, pinned when the run is accepted."""

    name: str
    command: tuple[str, ...]
    protocol: Literal["acp", "copilot"] = "acp"
    env: Mapping[str, str] = {}
    proxy_env: Mapping[str, str] = {}  # under `env`, unless it has a login
    files: Mapping[str, str] = {}  # written under `{state}` before it starts
    readable: tuple[str, ...] = ()
    keep: tuple[str, ...] = ("*",)
    mode: str | None = None
    login: str | None = None  # a variable's name. With one, its model calls pass no meter.
    allow_hosts: tuple[str, ...] = ()
    quiet_seconds: float = 120  # for how long it may show no sign of life, with no tool running
    install: str = ""  # the command that installs it

    def subscribed_to(self, model: str | None) -> ModelChoice:
        """Only the harness knows its window and its price."""
        return ModelChoice(SUBSCRIPTION, model or DEFAULT_MODEL, 128_000, 16_384)


class Harnesses(Protocol):
    def choose(self, name: str) -> HarnessChoice:
        """BadInput, with the fix, if it is unknown, not installed or not signed in."""

    def require(self, harness: HarnessChoice) -> None:
        """The same, for one that was chosen earlier."""
