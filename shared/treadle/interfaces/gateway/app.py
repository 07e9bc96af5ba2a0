"""The ASGI application. Every request passes the same checks, whoever wrote its route."""

import math
from collections.abc import Sequence
from functools import cache
from urllib.parse import quote

import msgspec
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.contracts.api import Service
from treadle.contracts.errors import BadInput, Unavailable
from treadle.contracts.settings import ServerSettings
from treadle.interfaces.gateway.access import Access, SessionCookie, bearer_token, resource_of
from treadle.interfaces.gateway.bodies import bounded
from treadle.interfaces.gateway.hooks import HOOK_PATH, hook_route
from treadle.interfaces.gateway.oauth import RESOURCE_METADATA
from treadle.interfaces.gateway.oauth.browser import HOME, sign_in_first
from treadle.interfaces.gateway.origins import Origins
from treadle.interfaces.gateway.routes import (
    API,
    RouteTable,
    WrongMethod,
    json_response,
    operation_route,
)
from treadle.interfaces.gateway.streams import STREAM_PATH, Streams
from treadle.interfaces.problems import MEDIA_TYPE, problem_of

MOST_OPEN_BODY_BYTES = 100_000
UNAVAILABLE_RETRY_SECONDS = 5


class Gateway:
    def __init__(
        self,
        service: Service,
        settings: ServerSettings,
        *,
        public_url: str,
        extra_routes: Sequence[Route] = (),
        signed_in_routes: Sequence[Route] = (),
        session_cookie: SessionCookie | None = None,
    ) -> None:
        """`extra_routes` are open, and limited by address.

        `signed_in_routes` have the limits of the API, and find their caller with `caller_of`.
        """
        self._settings, self._public_url = settings, public_url.rstrip("/")
        self._origins = Origins(settings, public_url)
        self._access = Access(service, self._origins, settings.requests_per_minute, session_cookie)
        self.streams = Streams(service, settings)
        probes = _probes(service)
        self._unlimited = {route.path for route in probes}
        self._open = {id(route) for route in extra_routes}
        self._routes = RouteTable(
            [
                *(operation_route(service, operation) for operation in service.operations),
                Route(STREAM_PATH, self.streams, methods=["GET"]),
                _openapi_route(service, self._public_url),
                hook_route(service, self._access),
                *signed_in_routes,
                *extra_routes,
                *probes,
            ]
        )
        self._app: ASGIApp = self._answer
        if self._origins.cors:
            self._app = CORSMiddleware(
                self._answer,
                allow_origins=self._origins.cors,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Location", "Retry-After", "WWW-Authenticate"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        scope["app"] = self
        request = Request(scope)
        try:
            self._origins.check(request)
        except Exception as error:
            await self._problem(error, request)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), False

        async def noting_start(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            route, most_bytes = await self._admit(request)
            await route.app(scope, await bounded(request, most_bytes), noting_start)
        except ClientDisconnect:
            return
        except Exception as error:
            if started:
                raise
            await self._problem(error, request)(scope, receive, send)

    async def _admit(self, request: Request) -> tuple[Route, int]:
        """Its route, and the size of body that it may have."""
        scope, most_bytes = request.scope, self._settings.max_body_bytes
        if scope["path"].startswith(API):  # even which paths there are is not for strangers
            await self._access.admit(request)
            return self._routes.find(scope), most_bytes
        route = self._routes.find(scope)
        if route.path == HOOK_PATH:
            return route, most_bytes
        if id(route) in self._open:
            self._access.admit_anyone(request)
        elif route.path not in self._unlimited:
            await self._access.admit(request)
            return route, most_bytes
        return route, min(most_bytes, MOST_OPEN_BODY_BYTES)

    def _problem(self, error: Exception, request: Request) -> Response:
        if isinstance(error, HTTPException):  # Starlette's, for a form that it cannot parse
            error = BadInput(error.detail)
        problem, headers = problem_of(error), {"cache-control": "no-store"}
        if problem.status in (429, 503):
            seconds = problem.retry_after or UNAVAILABLE_RETRY_SECONDS
            headers["retry-after"] = str(math.ceil(seconds))
        elif problem.status == 401 and request.scope["path"].startswith(HOME):
            query = request.scope["query_string"].decode("latin-1")
            return sign_in_first(quote(request.scope["path"]) + (query and f"?{query}"))
        elif problem.status == 401:
            metadata = f"{self._public_url}{RESOURCE_METADATA}{resource_of(request)}"
            why = 'error="invalid_token", ' if bearer_token(request) else ""
            headers["www-authenticate"] = f'Bearer {why}resource_metadata="{metadata}"'
        elif isinstance(error, WrongMethod):
            headers["allow"] = error.allowed
        return Response(msgspec.json.encode(problem), problem.status, headers, MEDIA_TYPE)


def _probes(service: Service) -> list[Route]:
    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def ready(_: Request) -> Response:
        if not await service.ready():
            raise Unavailable("The server cannot use its storage. It keeps trying.")
        return json_response({"status": "ready"})

    return [Route("/health", health), Route("/ready", ready)]


def _openapi_route(service: Service, public_url: str) -> Route:
    @cache
    def document() -> msgspec.Raw:
        from treadle.interfaces.gateway.openapi import openapi_document  # kept out of start-up

        return msgspec.Raw(msgspec.json.encode(openapi_document(service.operations, public_url)))

    async def endpoint(_: Request) -> Response:
        return json_response(document())

    return Route(f"{API}/openapi.json", endpoint)
