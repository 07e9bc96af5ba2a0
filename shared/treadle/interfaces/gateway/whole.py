"""The gateway with all its routes, the same on every platform."""

from treadle.contracts.api import Service
from treadle.contracts.settings import ServerSettings
from treadle.interfaces import console
from treadle.interfaces.gateway.access import SessionCookie
from treadle.interfaces.gateway.app import Gateway
from treadle.interfaces.gateway.oauth import oauth_routes
from treadle.interfaces.gateway.oauth.browser import cookie_name
from treadle.interfaces.mcp.route import mcp_route
from treadle.owners.identity.service import Identity


def whole_gateway(
    service: Service, identity: Identity, settings: ServerSettings, public_url: str
) -> Gateway:
    return Gateway(
        service,
        settings,
        public_url=public_url,
        extra_routes=[*oauth_routes(identity), *console.open_routes()],
        signed_in_routes=[mcp_route(service), console.pages_route(service, identity)],
        session_cookie=SessionCookie(cookie_name(identity), identity.authenticate_session),
    )
