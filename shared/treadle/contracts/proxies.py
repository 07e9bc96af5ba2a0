"""Which HTTP proxy the environment names for an address."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    """It may hold a login. aiohttp's own choice would also send what .netrc holds."""
    parts = urlsplit(url)
    proxy, host = proxy_setting(environ, f"{parts.scheme}_proxy"), parts.hostname or ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    if not proxy or is_this_machine(host) or is_exempt(host, port, environ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_setting(environ: Mapping[str, str], name: str) -> str:
    return (environ.get(name) or environ.get(name.upper(), "")).strip()


def is_exempt(host: str, port: int, environ: Mapping[str, str]) -> bool:
    entries = proxy_setting(environ, "no_proxy").lower().replace(",", " ").split()
    return any(_covers(entry, host, port) for entry in entries)


def is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _covers(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = "." + entry.lstrip("*.")
    name = f".[{host}]" if ":" in host else f".{host}"
    return entry == "*" or name.endswith(domain) or f"{name}:{port}".endswith(domain)
