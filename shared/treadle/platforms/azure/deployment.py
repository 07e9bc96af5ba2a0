"""All that the app reads from its settings. Reading them sends no request."""

import base64
import re
from collections.abc import Mapping
from typing import NamedTuple

from treadle.contracts.errors import BadInput
from treadle.contracts.records import changed
from treadle.contracts.settings import ChannelEntry, Settings
from treadle.platforms.azure import settings as services
from treadle.platforms.azure.sandboxes import group
from treadle.platforms.azure.settings import URL, Setting, read_settings
from treadle.platforms.local.settings import parse_settings

PUBLIC_URL = Setting("TREADLE_PUBLIC_URL", URL, "https://NAME.azurewebsites.net")
CLIENT_ID = Setting(
    "AZURE_CLIENT_ID", re.compile(r"[0-9A-Fa-f-]{36}"), "00000000-0000-0000-0000-000000000000"
)
# In base64, so that its line breaks and quotes survive every tool on the way.
OPERATOR_FILE = Setting(
    "TREADLE_SETTINGS_BASE64", re.compile(r"[A-Za-z0-9+/\s]+={0,2}"), "treadle.toml, in base64"
)
SETTINGS = (PUBLIC_URL, CLIENT_ID, OPERATOR_FILE, *services.SETTINGS, *group.SETTINGS)
# Optional: how long a sandbox may be silent before its work goes to another.
SILENCE = Setting("TREADLE_SILENCE_SECONDS", re.compile(r"[1-9][0-9]{1,3}"), "120")
TELEMETRY = "APPLICATIONINSIGHTS_CONNECTION_STRING"  # without it, nothing is exported
# Azure's front end drops a request at 230 s.
MOST_STREAM_SECONDS = 190.0


class Deployment(NamedTuple):
    environ: Mapping[str, str]
    public_url: str
    client_id: str
    settings: Settings
    services: services.AzureSettings
    sandboxes: group.SandboxSettings
    silence_seconds: int


def load_deployment(environ: Mapping[str, str]) -> Deployment:
    """Raises BadInput, which names every setting that is missing."""
    address, client_id, file, *_, silence = read_settings(
        {SILENCE.name: SILENCE.example, **environ}, (*SETTINGS, SILENCE)
    )
    try:
        text = base64.b64decode(file).decode("utf-8-sig")
    except ValueError:
        raise BadInput(f"{OPERATOR_FILE.name}: must be a UTF-8 treadle.toml, in base64.") from None
    settings = parse_settings(text, f"treadle.toml (in {OPERATOR_FILE.name})")
    seconds = min(settings.server.max_stream_seconds or MOST_STREAM_SECONDS, MOST_STREAM_SECONDS)
    server = changed(settings.server, max_stream_seconds=seconds)
    channels = {name: _by_webhook(name, entry) for name, entry in settings.channels.items()}
    return Deployment(
        environ,
        (settings.server.public_url or address).strip().rstrip("/"),
        client_id,
        changed(settings, server=server, channels=channels),
        services.load_settings(environ),
        group.load_sandbox_settings(environ),
        int(silence),
    )


def _by_webhook(name: str, entry: ChannelEntry) -> ChannelEntry:
    options = {"mode": "webhook", **entry.options}
    if options["mode"] != "webhook":
        raise BadInput(
            f"treadle.toml (in {OPERATOR_FILE.name}): channels.{name}.mode: a Function holds no "
            'connection, so on Azure it must be "webhook". Remove the line.'
        )
    return changed(entry, options=options)
