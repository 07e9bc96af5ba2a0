"""The service on this machine's state, for a command that is not the server."""

import os
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.contracts.api import Caller
from treadle.platforms.local.settings import home_folder, load_settings

if TYPE_CHECKING:
    from treadle.bootstrap.server import LocalService
    from treadle.interfaces.client.table import Call

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8733


def url_file() -> Path:
    """Where the last server left its address, for the links that commands make."""
    return home_folder(os.environ) / "server-url"


def home_service() -> AbstractAsyncContextManager["LocalService"]:
    from treadle.bootstrap.server import local_service

    settings, url = load_settings(os.environ), f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
    with suppress(OSError):
        url = url_file().read_text() or url
    return local_service(os.environ, settings, (settings.server.public_url or url).rstrip("/"))


async def as_operator(local: "LocalService") -> "Call":
    caller = Caller(await local.service.identity.ensure_owner(), operator=True)
    return partial(local.service.call, caller)
