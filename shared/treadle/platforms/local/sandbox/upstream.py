"""The proxy that the user's own programs go through, if there is one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from treadle.contracts.proxies import is_exempt, proxy_setting
from treadle.platforms.local.sandbox.hosts import LOOPBACK, Target, target_of
from treadle.platforms.local.sandbox.wire import Refused, basic_login


class Upstream(NamedTuple):
    target: Target
    headers: list[str]


def upstream_for(target: Target, scheme: str, environ: Mapping[str, str]) -> Upstream | None:
    value = proxy_setting(environ, f"{scheme}_proxy") or proxy_setting(environ, "all_proxy")
    if not value or target.host in LOOPBACK or is_exempt(*target, environ):
        return None
    with suppress(ValueError):
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme == "http":
            login = basic_login(unquote(url.username or ""), unquote(url.password or ""))
            headers = [f"Proxy-Authorization: {login}"] if url.username else []
            return Upstream(target_of(url), headers)
    name = f"{scheme.upper()}_PROXY"
    raise Refused(502, f"The sandbox can use the proxy in {name} only as http://host:port.")


def without_logins(environ: Mapping[str, str]) -> dict[str, str]:
    """The user's proxy settings, for a command that connects by itself."""
    variables = {}
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        if value := proxy_setting(environ, name):
            scheme, mark, rest = value.rpartition("://")
            variables[name] = variables[name.upper()] = scheme + mark + rest.rpartition("@")[2]
    return variables
