"""What a provider must do, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from treadle.contracts.models import Listener, ModelChoice, ModelRequest, Reply
from treadle.contracts.settings import ModelFacts

if TYPE_CHECKING:
    from treadle.agent.models.transport import Transport

DEFAULT_WINDOW = 128_000
DEFAULT_OUTPUT = 16_384


@dataclass
class Services:
    environ: Mapping[str, str]
    facts: Mapping[str, ModelFacts]
    cache: Path
    backoff_seconds: float
    stall_seconds: float
    redeem: Callable[[str, str], Awaitable[str]]
    tokens: Callable[[str], Awaitable[str]] | None  # of the host's own identity, by scope

    def facts_of(self, provider: str, name: str) -> ModelFacts:
        return self.facts.get(f"{provider}:{name}") or ModelFacts()

    @cached_property
    def transport(self) -> "Transport":
        from treadle.agent.models.transport import Transport  # aiohttp is slow to import

        return Transport(self.backoff_seconds, self.stall_seconds)

    async def close(self) -> None:
        if transport := vars(self).pop("transport", None):
            await transport.close()


class Provider(ABC):
    # The starts of the names that imply this provider, as a regular expression.
    own_names: ClassVar[str] = "(?!)"
    # Nicknames that the API does not know, each with a name to suggest.
    nicknames: ClassVar[Mapping[str, str]] = {}

    def __init__(self, services: Services) -> None:
        self.services = services

    def has_key(self) -> bool | None:
        """Whether the operator's set-up can call it. None if it takes no key."""
        return None

    def full_name(self, name: str) -> str:
        return name

    def choose_for(self, project: str, name: str, secret: str | None) -> ModelChoice:
        return self.choose(name, None)

    @abstractmethod
    def choose(self, name: str, anthropic_credential: str | None) -> ModelChoice: ...

    @abstractmethod
    async def complete(
        self, model: ModelChoice, request: ModelRequest, listener: Listener | None
    ) -> Reply: ...
