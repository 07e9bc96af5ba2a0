"""Files from people and models. A browser saves them, or draws them in an <img>, and no more."""

from typing import get_args
from urllib.parse import quote

from starlette.responses import Response

from treadle.contracts.models import ImageType

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
PICTURES = get_args(ImageType)  # not SVG, which can hold a script


def download(name: str, content: str | bytes, media_type: str = "") -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(
        content,
        headers=PRIVATE | {"content-disposition": disposition},
        media_type=media_type if media_type in PICTURES else "application/octet-stream",
    )
