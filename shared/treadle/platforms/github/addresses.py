"""Where a GitHub's API is, and which of its repositories a git remote names."""

import re
from urllib.parse import urlsplit

from treadle.contracts.errors import BadInput

LOOPBACK = ("127.0.0.1", "::1", "localhost")
_NAME = r"([\w-]+/(?!\.\.?(?:\.git)?/*$)[\w.-]+?)(?:\.git)?/*"
_SCP = r"(?:[^@/]+@)?([^:/]+):(?!//)(.+)"  # git@github.com:owner/name


def web_url(setting: str) -> str:
    try:
        parts = urlsplit(setting.strip().lower())
        secure = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
        bare = not (parts.username or parts.password or parts.query or parts.path.strip("/"))
        if secure and bare and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc}"
    except ValueError:
        pass
    raise BadInput(
        'github.url: write the address of the site alone, such as "https://github.com" or '
        '"https://github.example.com". It needs https.'
    )


def api_url(web: str) -> str:
    """GitHub's own sites have a host for the API, and an Enterprise Server has a path."""
    host = urlsplit(web).netloc
    hosted = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}" if hosted else f"{web}/api/v3"


def repository_name(remote: str, web: str) -> str | None:
    """owner/name, if the remote is on this GitHub."""
    if scp := re.fullmatch(_SCP, remote):
        host, path = scp[1].lower(), scp[2]
    else:
        try:
            parts = urlsplit(remote)
        except ValueError:
            return None
        host, path = parts.hostname or "", parts.path
    named = re.fullmatch(_NAME, path.lstrip("/"), re.ASCII)
    ours = urlsplit(web).hostname
    return named[1] if named and host in (ours, f"ssh.{ours}", f"www.{ours}") else None
