"""JSON as it goes to and comes from a model server."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from treadle.agent.models.failures import Passing
from treadle.agent.models.tool_sets import Tools, once_for_tools
from treadle.contracts.models import Image, Tokens, ToolCall, ToolSpec

T = TypeVar("T")
MOST_DEPTH, MOST_TOKENS = 200, 10**9
_object = msgspec.json.Decoder(dict[str, Any])


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(mended(value))


def decode(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        try:
            return decoder.decode(data)
        except ValueError:
            # Half a surrogate pair stops msgspec, and its other half may be in the next event.
            loose = json.loads(data.decode(errors="replace"), strict=False)
            found: T = msgspec.convert(loose, decoder.type, strict=False)
            return found
    except (ValueError, RecursionError) as error:
        raise Passing(f"its answer is not in the API's format ({error})") from None


def mended(value: Any, depth: int = 0) -> Any:
    """Join surrogate pairs and replace lone halves, which can be neither stored nor sent."""
    if isinstance(value, str):
        if value.isascii():
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if depth > MOST_DEPTH:
        raise Passing(f"its answer is nested over {MOST_DEPTH} levels deep")
    if isinstance(value, dict):
        return {mended(key): mended(item, depth + 1) for key, item in value.items()}
    return [mended(item, depth + 1) for item in value] if isinstance(value, list) else value


def counted(*counts: int | None) -> Tokens | None:
    """In the order of its fields. None if one is past belief, so that all are estimated."""
    given = [max(count or 0, 0) for count in counts]
    return Tokens(*given) if max(given) <= MOST_TOKENS else None


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def is_object(text: str) -> bool:
    try:
        _object.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def tool_calls(found: Iterable[tuple[str | None, str, str]]) -> tuple[ToolCall, ...]:
    """From (id, name, arguments) as a server gave them."""
    calls: dict[str, ToolCall] = {}
    for given, name, arguments in found:
        call_id = mended(given)
        if not call_id or call_id in calls:
            from secrets import token_hex

            call_id = token_hex(5)[:9]  # Mistral takes nine letters or digits, and no other form
        calls[call_id] = ToolCall(call_id, mended(name), mended(arguments.strip() or "{}"))
    return tuple(calls.values())


def encoded_tools(shape: Callable[[ToolSpec], dict[str, Any]]) -> Callable[[Tools], msgspec.Raw]:
    return once_for_tools(lambda tools: msgspec.Raw(encode([*map(shape, tools)])))
