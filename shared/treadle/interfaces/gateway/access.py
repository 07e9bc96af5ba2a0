"""Who is calling, and whether they call too often."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from starlette.requests import Request

from treadle.contracts.api import Caller, Service
from treadle.contracts.errors import Unauthenticated
from treadle.contracts.identity import API_RESOURCE, MCP_RESOURCE
from treadle.contracts.rates import RateLimit
from treadle.interfaces.gateway.origins import Origins

FAILURES_PER_MINUTE = 120
OPEN_REQUESTS_PER_MINUTE = 600


class SessionCookie(NamedTuple):
    """A browser's way in, for a request with no bearer token from the server's own pages."""

    name: str
    authenticate: Callable[[str], Awaitable[Caller]]


class Credential(NamedTuple):
    secret: str
    check: Callable[[], Awaitable[Caller]]  # live, each time that it is called


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def resource_of(request: Request) -> str:
    """What an OAuth token must be meant for."""
    return MCP_RESOURCE if request.scope["path"].startswith(MCP_RESOURCE) else API_RESOURCE


def caller_of(request: Request) -> Caller:
    """For a route that is not open."""
    caller: Caller = request.scope["user"]
    return caller


class Access:
    def __init__(
        self,
        service: Service,
        origins: Origins,
        requests_per_minute: int,
        cookie: SessionCookie | None,
    ) -> None:
        self._service, self._origins, self._cookie = service, origins, cookie
        self._requests = RateLimit(requests_per_minute, "requests")
        self._failures = RateLimit(FAILURES_PER_MINUTE, "failures to sign in")
        self._open = RateLimit(OPEN_REQUESTS_PER_MINUTE, "requests with no token")

    def admit_anyone(self, request: Request) -> None:
        self._open.spend(_address(request))

    def count_failure(self, request: Request) -> None:
        self._failures.spend(_address(request))

    async def admit(self, request: Request) -> None:
        """Sets `request.user` to the caller, and `request.auth` to their Credential."""
        try:
            credential = self._credential_of(request)
            caller = await credential.check()
        except Unauthenticated:
            # Counted only after the check: many people can share an address, and one's stale
            # token must not lock the others out.
            self.count_failure(request)
            raise
        self._requests.spend(caller.principal)
        request.scope["user"], request.scope["auth"] = caller, credential

    def _credential_of(self, request: Request) -> Credential:
        if token := bearer_token(request):
            check = partial(self._service.authenticate, token, resource_of(request))
            return Credential(token, check)
        cookie = self._cookie if self._may_use_cookie(request) else None
        if cookie and (value := request.cookies.get(cookie.name)):
            return Credential(f"{cookie.name}={value}", partial(cookie.authenticate, value))
        raise Unauthenticated(
            "Send Authorization: Bearer <token>. Make one with: treadle token create"
        )

    def _may_use_cookie(self, request: Request) -> bool:
        """An origin listed for CORS may call with a token, but never as the browser's user."""
        if not self._origins.is_own(request) or resource_of(request) == MCP_RESOURCE:
            return False
        if request.method not in ("GET", "HEAD"):
            return "origin" in request.headers
        # Any site may link to a page, but none may embed what the person can read.
        site = request.headers.get("sec-fetch-site", "none")
        return (
            site in ("same-origin", "none") or request.headers.get("sec-fetch-dest") == "document"
        )


def _address(request: Request) -> str:
    return request.client.host if request.client else ""
