"""What a harness can reach from its sandbox: the model proxy, or else Treadle's tools over MCP."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hmac import compare_digest
from secrets import token_hex

import msgspec
from aiohttp import web

from treadle.agent.context import tokens_in
from treadle.agent.harnesses.overseer import Overseer
from treadle.agent.harnesses.proxied import Proxied
from treadle.agent.harnesses.subscribed import Subscribed
from treadle.agent.harnesses.wires import (
    Ask,
    Json,
    Wire,
    as_text,
    chat,
    event,
    gemini,
    messages,
    responses,
)
from treadle.agent.models.failures import Passing
from treadle.agent.models.wire import decode, mended
from treadle.contracts.models import ToolCall
from treadle.contracts.text import clip

MOST_REQUEST_BYTES = 32 * 2**20
MOST_REQUESTS_AT_ONCE = 16
KEEP_ALIVE_SECONDS = 15.0  # a reply goes out whole, and a harness gives up on a silent stream
WIRES: dict[str, Wire] = {
    "/chat/completions": chat,
    "/messages": messages,
    "/responses": responses,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
}
_object = msgspec.json.Decoder(Json)
_log = logging.Logger(__name__)  # apart from the others: its lines would hold a harness's words
_log.addHandler(logging.NullHandler())


@asynccontextmanager
async def serving(overseer: Overseer, socket: str) -> AsyncIterator[None]:
    handlers: set[asyncio.Task[object]] = set()

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        given = (
            request.headers.get(it, "") for it in ("Authorization", "x-api-key", "x-goog-api-key")
        )
        keys = (it.removeprefix("Bearer ").encode(errors="replace") for it in given)
        if not any(compare_digest(key, overseer.token.encode()) for key in keys):
            return _json(chat.error("Use the key that Treadle gave this harness."), 401)
        if len(handlers) >= MOST_REQUESTS_AT_ONCE:
            return _json(chat.error("Too many requests wait for the model."), 429)
        task = asyncio.current_task()
        assert task
        handlers.add(task)
        try:
            return await _route(overseer, request.clone(client_max_size=MOST_REQUEST_BYTES))
        finally:
            handlers.discard(task)

    server = web.Server(handle, access_log=None, logger=_log)
    listener = await asyncio.get_running_loop().create_unix_server(server, socket)
    try:
        yield
    finally:
        listener.close()
        overseer.stop()
        for task in handlers:
            task.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)
        for connection in server.connections:
            connection.force_close()


async def _route(overseer: Overseer, request: web.BaseRequest) -> web.StreamResponse:
    path = request.path
    wire = next((wire for end, wire in WIRES.items() if path.endswith(end)), None)
    if request.method != "POST":
        return _json(chat.error("Only POST is served."), 405)
    try:
        body = mended(decode(await request.read(), _object))
        if isinstance(overseer, Subscribed) and path == "/mcp":
            return await _mcp(overseer, body)
        if path.endswith(("/count_tokens", ":countTokens")):
            size = tokens_in(as_text(body))
            return _json({"input_tokens": size, "totalTokens": size})
        if not (wire and isinstance(overseer, Proxied)):
            return _json(chat.error(f"Treadle does not serve {clip(path, 200)}."), 404)
        ask = _checked(wire.read(body))
    except (Passing, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        return _json((wire or chat).error(f"The request is malformed: {error!r:.500}"), 400)
    streams = body.get("stream") or path.endswith(":streamGenerateContent")
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def keep_alive() -> None:
        with suppress(ConnectionError):
            while streams:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                await stream.prepare(request)
                await stream.write(wire.KEEP_ALIVE)

    waiting = asyncio.create_task(keep_alive())
    try:
        reply = await overseer.answer(ask)
    finally:
        waiting.cancel()
    if isinstance(reply, str):
        if not stream.prepared:
            return _json(wire.error(reply), 400)
        events = [event({"type": "error"} | wire.error(reply), named=wire is not gemini)]
    else:
        whole = wire.whole(ask, reply, overseer.model_name)
        if not streams:
            return _json(whole)
        events = list(wire.events(whole))
    await stream.prepare(request)
    await stream.write_eof(b"".join(events))
    return stream


def _checked(ask: Ask) -> Ask:
    """A struct takes any value that it is given, and these go on to a provider and to the log."""
    for part in (*ask.messages, *ask.tools):
        msgspec.convert(msgspec.to_builtins(part), type(part))
    if not (ask.most_output is None or (isinstance(ask.most_output, int) and ask.most_output > 0)):
        raise ValueError("the most output tokens must be a whole number above zero")
    return ask


async def _mcp(overseer: Subscribed, message: Json) -> web.Response:
    """The least of Streamable HTTP: no session, no stream, and only tools."""
    if "id" not in message:
        return web.Response(status=202)
    answer: Json = {"jsonrpc": "2.0", "id": message["id"], "result": {}}
    tools, given = overseer.turn.preamble.tools, message.get("params", {})
    match message["method"]:
        case "initialize":
            answer["result"] = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "treadle", "version": "1"},
            }
        case "tools/list":
            answer["result"]["tools"] = [
                {"name": it.name, "description": it.description, "inputSchema": it.parameters}
                for it in tools
            ]
        case "tools/call" if any(it.name == given["name"] for it in tools):
            call = ToolCall(token_hex(8), given["name"], as_text(given.get("arguments") or {}))
            result = await overseer.call(call)
            assert result
            content = [{"type": "text", "text": result.text}]
            answer["result"] = {"content": content, "isError": result.is_error}
        case method if method != "ping":
            del answer["result"]
            answer["error"] = {"code": -32601, "message": "There is no such method or tool."}
    return _json(answer)


def _json(body: Json, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json"
    )
