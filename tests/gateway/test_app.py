"""The gateway in this process, around the real service, with routes and operations added."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from tests.support.server import graph_text
from treadle.bootstrap.server import local_service
from treadle.contracts import operations as ops
from treadle.contracts.api import Caller, Operation
from treadle.contracts.errors import Unauthenticated
from treadle.contracts.graph import Spec
from treadle.contracts.hooks import HookReply
from treadle.contracts.identity import SCOPES
from treadle.contracts.settings import ServerSettings, Settings
from treadle.interfaces.gateway import access
from treadle.interfaces.gateway.app import Gateway

URL = "http://127.0.0.1:8733"


class Probe(Spec, frozen=True):
    number: int
    tags: tuple[str, ...] = ()
    loud: bool = False
    word: str | None = None


ECHO = Operation("probes.echo", "GET /probes/{number}", Probe, Probe, "signed_in", "Echo.")


async def echo(_, request):
    assert request.number != 13, "a private detail"
    return request


async def who(request):
    return PlainTextResponse(f"{request.user.principal} {len(await request.body())}")


@pytest.fixture
async def local(tmp_path):
    environ = {
        "HOME": str(tmp_path),
        "TREADLE_HOME": str(tmp_path / "home"),
        "PATH": "/usr/bin:/bin",
    }
    async with local_service(environ, Settings(), URL) as opened:
        opened.service.add([ECHO.served_by(echo)])
        yield opened


async def new_token(local):
    identity = local.service.identity
    return await identity.create_token(await identity.ensure_owner(), "test", frozenset(SCOPES))


@asynccontextmanager
async def client_of(local, options=None, **settings):
    app = Gateway(local.service, ServerSettings(**settings), public_url=URL, **options or {})
    headers = {"Authorization": f"Bearer {await new_token(local)}"}
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url=URL, headers=headers) as client:
        yield client


async def test_no_operation_answers_without_a_token(local, monkeypatch):
    monkeypatch.setattr(access, "FAILURES_PER_MINUTE", 10_000)
    async with client_of(local) as client:
        paths = (await client.get("/api/v1/openapi.json")).json()["paths"]
        del client.headers["Authorization"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        assert {(await client.request(*route)).status_code for route in routes} == {401}


async def test_a_webhook_needs_no_token_and_only_its_failures_are_limited(local):
    async def hook(request):
        if request.headers.get("x-signature") != "good":
            raise Unauthenticated("The signature is wrong.")
        return HookReply(202, request.name.encode() + request.body, "text/plain")

    local.service.hooks["probe"] = hook
    async with client_of(local) as client:
        del client.headers["Authorization"]
        wrong = [(await client.post("/hooks/probe/a")).status_code for _ in range(200)]
        body = b"\xff" * 200_000
        answer = await client.post("/hooks/probe/a", content=body, headers={"X-Signature": "good"})
    assert set(wrong[:120]) == {401} and 429 in wrong
    assert (answer.status_code, answer.content) == (202, b"a" + body)


async def test_a_new_operation_gets_a_route_and_a_description(local):
    async with client_of(local) as client:
        answer = await client.get("/api/v1/probes/7?tags=a&tags=1&loud=true&word=null")
        assert answer.json() == {"number": 7, "tags": ["a", "1"], "loud": True, "word": "null"}
        assert (await client.get("/api/v1/probes/x")).json()["problems"][0]["path"] == "number"
        paths = (await client.get("/api/v1/openapi.json")).json()["paths"]
    described = {method["operationId"] for path in paths.values() for method in path.values()}
    assert described == {operation.name for operation in local.service.operations} | {
        "events.stream"
    }
    places = [(p["name"], p["in"]) for p in paths["/api/v1/probes/{number}"]["get"]["parameters"]]
    assert places[:2] == [("number", "path"), ("tags", "query")]


async def test_an_internal_error_shows_nothing(local, caplog):
    async with client_of(local) as client:
        response = await client.get("/api/v1/probes/13")
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "private" not in response.text and "a private detail" in caplog.text


async def test_a_signed_in_route_has_the_limits_of_the_api(local):
    routes = {"signed_in_routes": [Route("/who", who, methods=["POST"])]}
    async with client_of(local, routes, requests_per_minute=4, max_body_bytes=200) as client:
        assert (await client.post("/who", headers={"Authorization": ""})).status_code == 401
        assert (await client.post("/who", content=b"abc")).text == "owner 3"
        assert (await client.post("/who", content=b"a" * 201)).status_code == 413
        nested = {"content": b"[" * 65, "headers": {"Content-Type": "application/json"}}
        assert (await client.post("/who", **nested)).status_code == 400
        assert (await client.get("/api/v1/probes/1")).status_code == 200
        # By principal, so another token is no way round.
        client.headers["Authorization"] = f"Bearer {await new_token(local)}"
        refused = await client.post("/who")
        assert (refused.status_code, refused.json()["code"]) == (429, "overloaded")
        assert 0 < int(refused.headers["retry-after"]) <= 15
        assert (await client.get("/health")).status_code == 200


async def test_strangers_are_limited_by_address_and_lock_no_one_out(local, monkeypatch):
    monkeypatch.setattr(access, "FAILURES_PER_MINUTE", 2)
    monkeypatch.setattr(access, "OPEN_REQUESTS_PER_MINUTE", 2)
    routes = {"extra_routes": [Route("/open", PlainTextResponse("open"))]}
    async with client_of(local, routes) as client:
        for path, status in ("/api/v1/probes/1", 401), ("/open", 200):
            answers = [await client.get(path, headers={"Authorization": "Bearer a"}) for _ in "123"]
            assert [answer.status_code for answer in answers] == [status, status, 429]
        assert (await client.get("/api/v1/probes/1")).status_code == 200


async def test_a_cookie_can_stand_for_a_token_from_this_origin_alone(local):
    options = {"session_cookie": access.SessionCookie("session", local.service.authenticate)}
    listed = "https://app.example.com"
    async with client_of(local, options, cors_origins=(listed,)) as client:
        client.headers = {"Cookie": f"session={await new_token(local)}"}
        for origin, status in (URL, 200), ("http://127.0.0.1:3000", 403), (listed, 401):
            response = await client.get("/api/v1/probes/1", headers={"Origin": origin})
            assert response.status_code == status


class Reader:
    """An ASGI server's side of one stream, which takes bytes only while `reading` is set."""

    def __init__(self, app, run, token):
        self.data, self.reading, self._grew = b"", asyncio.Event(), asyncio.Event()
        self.reading.set()
        scope = {
            "type": "http",
            "method": "GET",
            "path": f"/api/v1/runs/{run}/events/stream",
            "query_string": b"",
            "headers": [(b"host", b"localhost"), (b"authorization", f"Bearer {token}".encode())],
        }
        self.task = asyncio.create_task(app(scope, asyncio.Event().wait, self._send))

    async def _send(self, message):
        await self.reading.wait()
        self.data += message.get("body", b"")
        self._grew.set()

    async def until(self, text):
        while text not in self.data:
            self._grew.clear()
            await self._grew.wait()


async def test_streams_share_reads_and_a_stalled_one_holds_up_no_one(local, tmp_path, monkeypatch):
    service, calls = local.service, []
    owner = await service.authenticate(await new_token(local))
    graph = graph_text({"id": "a", "run": "true"})
    request = ops.StartRun(graph, out=str(tmp_path / "out"))
    run = (await local.engine.call(Caller("owner", operator=True), ops.START_RUN, request)).run_id
    await local.engine.bus.settle(run)
    app = Gateway(service, ServerSettings(), public_url=URL)
    stalled, *readers = [Reader(app, run, await new_token(local)) for _ in range(40)]
    for reader in stalled, *readers:
        await reader.until(b"run.started")
    stalled.reading.clear()
    call = service.call

    def counting(caller, operation, request, **options):
        calls.append(operation)
        return call(caller, operation, request, **options)

    monkeypatch.setattr(service, "call", counting)
    await call(owner, ops.CANCEL_RUN, ops.RunRef(run))
    for reader in readers:
        await reader.until(b"run.cancelled")
    assert 0 < calls.count(ops.READ_JOURNAL) < len(readers)
    assert ops.GET_USAGE not in calls  # nobody's access has shrunk, so no token is checked again
    assert b"run.cancelled" not in stalled.data
    stalled.reading.set()
    await stalled.until(b"run.cancelled")
    assert stalled.data == readers[0].data
    app.streams.close()
    await asyncio.gather(*(reader.task for reader in (stalled, *readers)))
