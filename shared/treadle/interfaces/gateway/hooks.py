"""The route of signed webhooks. Each kind checks its own signatures."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from treadle.contracts.api import Service
from treadle.contracts.errors import NotFound, Unauthenticated
from treadle.contracts.hooks import HookRequest
from treadle.interfaces.gateway.access import Access

HOOK_PATH = "/hooks/{kind}/{name}"


def hook_route(service: Service, access: Access) -> Route:
    async def endpoint(request: Request) -> Response:
        kind, name = request.path_params["kind"], request.path_params["name"]
        try:
            reply = await service.hook(
                kind, HookRequest(name, dict(request.headers), await request.body())
            )
        except (Unauthenticated, NotFound):
            # Only failures are limited by address: a platform sends for all its users from a few.
            access.count_failure(request)
            raise
        return Response(reply.body, reply.status, media_type=reply.media_type)

    return Route(HOOK_PATH, endpoint, methods=["POST"])
