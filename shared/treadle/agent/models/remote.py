"""What every provider behind HTTP shares. A subclass adds only its wire format."""

import re
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

from treadle.agent.models.endpoint import Api, Endpoint
from treadle.agent.models.failures import Rejected, TooLarge
from treadle.agent.models.prices import Listing, look_up
from treadle.agent.models.provider import DEFAULT_OUTPUT, DEFAULT_WINDOW, Provider, Services
from treadle.agent.models.wire import encode
from treadle.contracts.access import MOVED_ENDPOINT
from treadle.contracts.errors import BadInput, Forbidden, NotFound, Unavailable
from treadle.contracts.models import (
    Listener,
    ModelChoice,
    ModelRequest,
    Reply,
    images_in,
    without_images,
)
from treadle.contracts.records import changed

# How servers say that the output cap is too high, with the highest that they take.
HIGHEST_CAP = (
    r"(?s)max_(?:completion_|output_)?tokens.{0,120}?"
    r"(?:at most|less than or equal to|\d >|\d \\u003e|\[1,) `?([1-9]\d{2,6})\b"
)
# Made under another account's key. That is one conversation's trouble, and not the model's.
STALE_REASONING = "invalid_encrypted_content"
THINKING_OUTPUT = 32_000


class Reader(Protocol):
    """Builds one reply from the events of one response."""

    finished: bool
    text: list[str]  # the pieces of the reply's text so far

    def take(self, data: bytes) -> None: ...

    def reply(self) -> Reply: ...


class Dialect(NamedTuple):
    """What a server's refusals have taught us about one of its models."""

    without: frozenset[str] = frozenset()
    highest_cap: int | None = None

    def cap(self, request: ModelRequest) -> int:
        return min(request.max_output_tokens, self.highest_cap or request.max_output_tokens)


class Format(NamedTuple):
    body: Callable[[ModelChoice, ModelRequest, Dialect], dict[str, Any]]
    reader: Callable[[], Reader]
    optional: tuple[str, ...]  # what `body` can do without
    path: str | None = None  # if not the provider's usual one

    def encoded(self, model: ModelChoice, request: ModelRequest, dialect: Dialect) -> bytes:
        return encode(self.body(model, request, dialect))

    def adapted(
        self, model: ModelChoice, request: ModelRequest, dialect: Dialect, complaint: str
    ) -> Dialect | None:
        """The first change that the complaint suggests and that makes the request different."""
        changes = [
            dialect._replace(without=dialect.without | {field})
            for field in self.optional
            if re.search(rf"\b{field}\b", complaint)
        ]
        if (found := re.search(HIGHEST_CAP, complaint)) and int(found[1]) < dialect.cap(request):
            changes.insert(0, dialect._replace(highest_cap=int(found[1])))
        sent = self.encoded(model, request, dialect)
        return next((new for new in changes if self.encoded(model, request, new) != sent), None)


class RemoteProvider(Provider):
    name: ClassVar[str]
    api: ClassVar[Api]
    output_caps: ClassVar[dict[str, int]]  # by a pattern of names, where under the default

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._endpoints: dict[str | None, Endpoint] = {}
        self._dialects: dict[str, Dialect] = {}

    @abstractmethod
    def format_of(self, model: ModelChoice, endpoint: Endpoint) -> Format: ...

    def assumed_window(self) -> int:
        return DEFAULT_WINDOW

    def has_key(self) -> bool:
        try:
            self._endpoint(None)
        except BadInput:
            return False
        return True

    def choose(self, name: str, anthropic_credential: str | None) -> ModelChoice:
        credential = anthropic_credential if self.name == "anthropic" else None
        return self._choice(name, self._endpoint(credential).shown, credential)

    def choose_for(self, project: str, name: str, secret: str | None) -> ModelChoice:
        # The secret is redeemed for each call. Only the address matters here.
        environ = self.services.environ
        endpoint = Endpoint(self.api, environ, secret, "-") if secret else self._endpoint(None)
        choice = self._choice(name, endpoint.shown, secret)
        return changed(choice, project=project, endpoint=endpoint.fingerprint)

    def _choice(self, name: str, url: str, credential: str | None) -> ModelChoice:
        facts = self.services.facts_of(self.name, name)
        listed = Listing()
        if not (facts.price and facts.context_window):
            vendor = self.name if re.match(self.own_names, name, re.I) else None
            listed = look_up(name, url, vendor, self.services.cache)
        window = facts.context_window or listed.context_window or self.assumed_window()
        own_caps = [cap for names, cap in self.output_caps.items() if re.match(names, name)]
        # The history may fill three quarters of the window, and the reply must fit beside it.
        output, thinking = (
            facts.max_output_tokens or min(wanted, max(window // 4, 1), *own_caps)
            for wanted in (DEFAULT_OUTPUT, THINKING_OUTPUT)
        )
        model = ModelChoice(
            self.name, name, window, output, facts.price or listed.price, credential
        )
        return changed(model, thinking_output_tokens=thinking, images=facts.images)

    async def complete(
        self, model: ModelChoice, request: ModelRequest, listener: Listener | None
    ) -> Reply:
        try:
            endpoint = await self.endpoint_now(model)
        except (BadInput, NotFound, Forbidden) as error:  # the set-up has changed since the start
            raise Unavailable(str(error)) from None
        if model.endpoint and model.endpoint != endpoint.fingerprint:
            raise Unavailable(MOVED_ENDPOINT.format(model=model))
        try:
            return await self._ask(endpoint, model, request, listener)
        except (Rejected, TooLarge) as error:
            if not images_in(request.messages):
                raise
            complaint = str(error)
        # Servers have no common way to say that a picture is the trouble, so this finds out.
        request = changed(request, messages=without_images(request.messages, complaint))
        reply = await self._ask(endpoint, model, request, listener)
        return changed(reply, images_refused=complaint)

    async def _ask(
        self,
        endpoint: Endpoint,
        model: ModelChoice,
        request: ModelRequest,
        listener: Listener | None,
    ) -> Reply:
        form = self.format_of(model, endpoint)
        endpoint = endpoint.at(form.path) if form.path else endpoint
        dialect = known = self._dialects.get(model.name, Dialect())
        while True:
            body = partial(form.encoded, model, request, dialect)
            try:
                reply = await self.services.transport.ask(
                    endpoint, model, body, form.reader, listener
                )
            except Rejected as rejected:
                if (adapted := form.adapted(model, request, dialect, rejected.body)) is None:
                    raise
                dialect = adapted
            else:
                if dialect is not known:  # kept only now that it is known to help
                    lasting = dialect.without - {STALE_REASONING}
                    self._dialects[model.name] = dialect._replace(without=lasting)
                return reply

    async def endpoint_now(self, model: ModelChoice) -> Endpoint:
        """For one call."""
        if model.project and model.credential:
            key = await self.services.redeem(model.project, model.credential)
            return Endpoint(self.api, self.services.environ, model.credential, key)
        return self._endpoint(model.credential)

    def _endpoint(self, credential: str | None) -> Endpoint:
        if credential not in self._endpoints:
            self._endpoints[credential] = Endpoint(self.api, self.services.environ, credential)
        return self._endpoints[credential]

    def _is_set(self, variable: str) -> bool:
        return bool(self.services.environ.get(variable, "").strip())
