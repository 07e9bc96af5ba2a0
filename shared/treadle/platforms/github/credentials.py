"""The token for a tier: one that the operator gave, or a short-lived one from a GitHub App."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from treadle.contracts.forge import ForgeTrouble, Tier
from treadle.platforms.github.api import Api, Refused, Token
from treadle.platforms.github.shapes import Installation, InstallationToken

_NEEDED = {"contents": "read", "pull_requests": "read", "checks": "read", "statuses": "read"}
_WRITING = {"contents": "write", "pull_requests": "write"}
PERMISSIONS: dict[Tier, dict[str, str]] = {
    "read_only": _NEEDED,
    "standard": _WRITING,
    "elevated": _WRITING | {"workflows": "write"},
}
# For the logs of Actions, and for labelled issues. An App may go without them.
OPTIONAL_READS = ("actions", "issues")
LEVELS = {"read": 1, "write": 2, "admin": 3}
RENEW_SECONDS = 15 * 60  # before it expires: longer than a push may take


@dataclass(frozen=True)
class Login:
    secret: str = field(repr=False)  # a token, or an App's private key
    app_id: int | None
    advice: str  # where it is set, for an error


@dataclass(frozen=True)
class Minted:
    token: str = field(repr=False)
    expires: float


def assertion(login: Login) -> str:
    """The JWT by which an App asks for a token."""
    from joserfc import jwt
    from joserfc.errors import JoseError
    from joserfc.jwk import RSAKey

    now = int(time.time())
    # Dated back, and short of GitHub's ten minutes, as clocks drift.
    claims = {"iat": now - 60, "exp": now + 8 * 60, "iss": str(login.app_id)}
    try:
        return jwt.encode({"alg": "RS256"}, claims, RSAKey.import_key(login.secret))
    except (ValueError, TypeError, JoseError):
        raise ForgeTrouble(
            f"The App's key is not an RSA private key in PEM form. {login.advice}"
        ) from None


async def mint(api_as: Callable[[Token], Api], login: Login, name: str, tier: Tier) -> Minted:
    """For this one repository, with the tier's permissions and no others."""
    signed = assertion(login)

    async def as_app() -> str:
        return signed

    api = api_as(as_app)
    try:
        installation = await api.get(f"/repos/{name}/installation", Installation, expect=(404,))
    except Refused:
        raise ForgeTrouble(f"Install the GitHub App {login.app_id} on {name}.") from None
    granted, wanted = installation.permissions, dict(PERMISSIONS[tier])
    if lacking := [
        f"{it} ({level})"
        for it, level in wanted.items()
        if LEVELS.get(granted.get(it, ""), 0) < LEVELS[level]
    ]:
        raise ForgeTrouble(f"Give the GitHub App these permissions: {', '.join(lacking)}.")
    if tier == "read_only":
        wanted |= {it: "read" for it in OPTIONAL_READS if it in granted}
    body = {"repositories": [name.partition("/")[2]], "permissions": wanted}
    path = f"/app/installations/{installation.id}/access_tokens"
    made = await api.send("POST", path, body, InstallationToken)
    return Minted(made.token, made.expires_at.timestamp())
