"""Where a provider's calls go and with what key, as the operator's environment says."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Mapping
from copy import copy
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from treadle.contracts.echoes import SHORTEST, login_in, without_echoes
from treadle.contracts.errors import BadInput
from treadle.contracts.proxies import proxy_for
from treadle.contracts.text import clip


class Api(NamedTuple):
    key_variable: str
    url_variable: str
    default_url: str
    path: str
    key_header: str
    key_prefix: str = ""
    headers: Mapping[str, str] = {}
    needs_key: bool = True  # at its default address


class Endpoint:
    def __init__(
        self, api: Api, environ: Mapping[str, str], credential: str | None, key: str | None = None
    ) -> None:
        """With a `key`, the credential is a project's secret, and the environment's is not read."""
        self.url_variable = api.url_variable
        self.key_variable = api.key_variable if credential is None else _variable(credential)
        if key is not None:
            self.key_variable = f'the project\'s secret "{credential}"'
        base = _parse(
            api.url_variable, environ.get(api.url_variable, "").strip() or api.default_url
        )
        host = base.netloc.rpartition("@")[2]
        self.shown = f"{base.scheme}://{host}{_join(base.path, api.path)}"
        self.url = f"{self.shown}?{base.query}" if base.query else self.shown
        self.hostname, self._path = base.hostname or "", api.path
        self.proxy = proxy_for(self.shown, environ)
        if self.proxy:
            _parse(f"{base.scheme.upper()}_PROXY", self.proxy)

        key = (environ.get(self.key_variable, "") if key is None else key).strip()
        at_default = base.hostname == urlsplit(api.default_url).hostname
        if not key and (credential or (api.needs_key and at_default)):
            raise BadInput(f"{self.key_variable} is not set. Set it to your API key.")
        if not (key.isascii() and key.isprintable()):
            raise BadInput(
                f"{self.key_variable} holds a line break or another character that no key has. "
                "Copy the key again."
            )
        self.headers = dict(api.headers)
        if base.username is not None:
            self.headers["Authorization"] = f"Basic {_basic(base)}"
        if key:
            self.headers[api.key_header] = api.key_prefix + key
        in_query = [value for _, value in parse_qsl(base.query) if len(value) >= SHORTEST]
        self._secrets = key, base.query, *in_query, *login_in(base.geturl()), *login_in(self.proxy)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.shown.encode()).hexdigest()[:16]

    def at(self, path: str) -> "Endpoint":
        """Another path of the same API."""
        other = copy(self)
        other.shown, other._path = self.shown.removesuffix(self._path) + path, path
        other.url = other.shown + self.url.removeprefix(self.shown)
        return other

    def quote(self, text: str) -> str:
        """A server's or a library's words, made fit to show: short, on one line, no secrets."""
        text = clip(without_echoes(text, self._secrets), 600)
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _variable(credential: str) -> str:
    # The name comes from a graph, which must not be able to read any variable that it likes.
    return "TREADLE_SECRET_" + re.sub("[^A-Za-z0-9]", "_", credential).upper()


def _parse(variable: str, text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        (url.hostname or "").encode("idna")
        # An @ after the host means that a password with a / or # in it was taken for one.
        sound = url.hostname and url.port != 0 and "@" not in url.query + url.fragment
        sound = sound and not re.search("[^/]@", url.path)
        if sound and url.scheme in ("http", "https") and text.isprintable() and " " not in text:
            return url
    except ValueError:
        pass
    raise BadInput(
        f"{variable} is not an http or https URL. Write it as http://HOST:PORT/PATH, with no "
        "quotes or spaces, and percent-encode any password."
    )


def _join(base: str, path: str) -> str:
    """`base` may already end with the start of `path`, or all of it."""
    base, overlap = base.rstrip("/"), path
    while not base.endswith(overlap):
        overlap = overlap.rpartition("/")[0]
    return base.removesuffix(overlap) + path


def _basic(url: SplitResult) -> str:
    return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
