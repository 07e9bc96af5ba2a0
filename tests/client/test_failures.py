"""The client against a server on loopback that misbehaves as told."""

import asyncio
import socket
import traceback

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback

from treadle.client import Client
from treadle.contracts import errors
from treadle.contracts import operations as ops
from treadle.interfaces.problems import problem_of

TOKEN = "trd_very_secret"
CANCEL = ops.CANCEL_RUN, ops.RunRef("r")
ACCEPTED = {"status": 202, "body": b'{"run_id": "r", "from_a_later_version": 1}'}
HANG_UP = None


def problem(error, **headers):
    document = problem_of(error)
    return {"status": document.status, "body": msgspec.json.encode(document), "headers": headers}


@pytest.fixture
async def stub():
    async def answer(request):
        server.requests.append(request)
        if (reply := server.replies.pop(0)) is HANG_UP:
            request.transport.abort()
        return web.Response(**reply or {})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with Loopback(app) as server:
        server.requests, server.url = [], str(server.make_url(""))
        yield server


async def test_a_write_is_tried_again_with_one_key_and_after_the_pause_asked_for(stub, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: pauses.append(seconds) or sleep(0))
    busy = problem(errors.Overloaded("Busy.", 7), **{"Retry-After": "7"})
    stub.replies = [HANG_UP, busy, {"status": 502, "text": "<html>"}, ACCEPTED, ACCEPTED]
    async with Client(stub.url, TOKEN) as client:
        assert await client.call(*CANCEL) == await client.call(*CANCEL) == ops.Accepted("r")
    *tries, other = (request.headers["Idempotency-Key"] for request in stub.requests)
    assert len(tries) == 4 and len(set(tries)) == 1 and other not in tries
    assert [7 <= pause < 8 for pause in pauses if pause] == [False, True, False]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        ({"status": 307, "headers": {"Location": "/other"}}, errors.Unavailable, "redirect"),
        ({"status": 200, "text": f"<html>{TOKEN}"}, errors.Unavailable, "Treadle server"),
        ({"status": 404, "text": TOKEN}, errors.Unavailable, "answered 404"),
        ({"status": 429, "headers": {"Retry-After": "9" * 400}}, errors.Overloaded, "no more"),
        (problem(errors.Forbidden(f"Not {TOKEN}.")), errors.Forbidden, "Not [token]."),
        (problem(errors.TreadleError("Broken.")), errors.TreadleError, "Broken."),
        (HANG_UP, errors.Unavailable, "may have been carried out"),
    ],
)
async def test_an_error_says_what_is_wrong_and_never_holds_the_token(stub, reply, kind, words):
    stub.replies = [reply]
    async with Client(stub.url, TOKEN, retry_seconds=0) as client:
        with pytest.raises(kind) as raised:
            await client.call(*CANCEL)
    assert words in str(raised.value) and len(stub.requests) == 1
    assert TOKEN not in "".join(traceback.format_exception(raised.value)) + repr(client)


async def test_a_read_is_never_said_to_have_been_carried_out(stub):
    stub.replies = [{"status": 502, "text": "<html>"}]
    async with Client(stub.url, TOKEN, retry_seconds=0, scopes=["read"]) as client:
        with pytest.raises(errors.Unavailable) as raised:
            await client.call(ops.GET_RUN, ops.RunRef("r"))
    assert "502" in str(raised.value) and "carried out" not in str(raised.value)


async def test_a_server_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with Client(f"http://127.0.0.1:{unused.getsockname()[1]}", TOKEN) as client:
            with pytest.raises(errors.Unavailable, match=r"Cannot reach.*server runs\.$"):
                await client.call(*CANCEL)


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [
        (TOKEN, "https://treadle.example", "TREADLE_URL must"),
        ("localhost:8733", TOKEN, "TREADLE_URL must"),
        ("http://localhost:port", TOKEN, "TREADLE_URL must"),
        (f"https://me:{TOKEN}@treadle.example", TOKEN, "no password"),
        ("http://treadle.example", TOKEN, "TREADLE_ALLOW_HTTP"),
        ("https://treadle.example", "", "Set TREADLE_TOKEN"),
        ("https://treadle.example", f"Bearer {TOKEN}", "token alone"),
    ],
)
def test_a_bad_address_is_refused_before_anything_is_sent(url, token, words, monkeypatch):
    monkeypatch.delenv("TREADLE_ALLOW_HTTP", raising=False)
    with pytest.raises(errors.BadInput, match=words) as raised:
        Client(url, token)
    assert TOKEN not in str(raised.value)
