"""A picture in the workspace, as a model can be shown it."""

import io
import re
from typing import BinaryIO

from treadle.agent.files import ToolError
from treadle.agent.tool import Answer
from treadle.agent.turn import Turn
from treadle.contracts.models import Image, ImageType

MOST_BYTES = 3_750_000  # 5 MB as base64, the least that a provider takes
MOST_SIDE = 8_000
MOST_BYTES_IN_TURN = 50_000_000  # the session's record keeps each one
SHARE_OF_WINDOW = 0.3
SMALLER = "Use exec to make a smaller copy, and read that."
PICTURES: dict[ImageType, bytes] = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def kind_of(start: bytes) -> ImageType | None:
    return next((kind for kind, sign in PICTURES.items() if re.match(sign, start)), None)


def image_of(data: bytes) -> Image | None:
    import imagesize  # type: ignore[import-untyped]

    if not (kind := kind_of(data)):
        return None
    width, height = imagesize.get(io.BytesIO(data))
    return Image(kind, data, width, height) if min(width, height) > 0 else None


def shown(turn: Turn, path: str, file: BinaryIO) -> Answer:
    model = turn.agent.model
    if not model.images:
        raise ToolError(f"{path} is a picture, and {model} takes none. Use exec to inspect it.")
    data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ToolError(f"{path} is over {MOST_BYTES:,} bytes, the most for a picture. {SMALLER}")
    if turn.history.image_bytes + len(data) > MOST_BYTES_IN_TURN:
        raise ToolError(f"A turn can be shown {MOST_BYTES_IN_TURN:,} bytes of pictures in all.")
    if not (image := image_of(data)):
        raise ToolError(f"{path} starts as a picture does, but it is damaged.")
    size = f"{image.width} by {image.height} pixels"
    if max(image.width, image.height) > MOST_SIDE:
        raise ToolError(f"{path} is {size}, and a side can be {MOST_SIDE:,}. {SMALLER}")
    if image.tokens > model.context_window * SHARE_OF_WINDOW:
        raise ToolError(f"{path} is {size}, too much for the context window of {model}.")
    return Answer(f"{path} is a picture of {size}.", image=image)
