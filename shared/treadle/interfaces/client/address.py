"""Where a server is, and the token for it. No message here repeats either: one may be the other."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from treadle.contracts.errors import BadInput
from treadle.contracts.identity import API_RESOURCE
from treadle.contracts.proxies import is_this_machine, proxy_for


class Address:
    def __init__(self, url: str | None, token: str | None, environ: Mapping[str, str]) -> None:
        url = environ.get("TREADLE_URL", "") if url is None else url
        self.url = url.strip().rstrip("/").removesuffix(API_RESOURCE)
        self.token = (environ.get("TREADLE_TOKEN", "") if token is None else token).strip()
        scheme, host = _scheme_and_host(self.url)
        if not self.token:
            raise BadInput(
                "Set TREADLE_TOKEN too. Make a token on the server's page /oauth/account, "
                "or on its machine with: treadle token create"
            )
        if not re.fullmatch("[!-~]+", self.token):
            raise BadInput("TREADLE_TOKEN must be the token alone: one word, in ASCII.")
        near = is_this_machine(host)
        if scheme == "http" and not near and environ.get("TREADLE_ALLOW_HTTP", "").strip() != "1":
            raise BadInput(
                "TREADLE_URL is plain http to another machine, so the token could be read on the "
                "way. Use https, or on a network that you trust, set TREADLE_ALLOW_HTTP=1."
            )
        self.proxy = proxy_for(self.url, environ)


def _scheme_and_host(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
        extra = parts.query or parts.fragment or "@" in parts.netloc or re.search(r"\s", url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extra:
            parts.hostname.encode("idna")
            return parts.scheme, parts.hostname
    except ValueError:
        pass
    raise BadInput(
        "TREADLE_URL must be the server's address, with no password or query, "
        "such as https://treadle.example.com or http://127.0.0.1:8733"
    )
