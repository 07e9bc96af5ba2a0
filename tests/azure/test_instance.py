"""The parts of one instance, in this process."""

import asyncio
import base64

import pytest
from aiohttp import web
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from scripts.azure_disk_image import make_disk_image
from scripts.azure_stack import access
from scripts.azure_stack.sandboxes import GROUP, sandbox_access
from tests.support.azure import drain
from treadle.bootstrap.azure import AzureService
from treadle.contracts.errors import BadInput
from treadle.contracts.journal import Entry, journal_messages
from treadle.owners.events.journal import Journal
from treadle.platforms.azure import host, operator
from treadle.platforms.azure.credentials import Credentials
from treadle.platforms.azure.deployment import OPERATOR_FILE, SETTINGS, load_deployment
from treadle.platforms.azure.operator import ModelKeys


def settings(file=b"\n", **more):
    nowhere = "https://127.0.0.1:1"
    own = {"TREADLE_SANDBOX_IMAGE": "image", "TREADLE_SANDBOX_ENDPOINT": nowhere}
    own |= {OPERATOR_FILE.name: base64.encodebytes(file).decode(), "TREADLE_PUBLIC_URL": nowhere}
    return {it.name: it.example for it in SETTINGS} | own | more


@pytest.fixture
async def instance(stack):
    spans = InMemorySpanExporter()
    keys = access(stack.environ), sandbox_access(stack.environ), lambda: SimpleSpanProcessor(spans)
    made = AzureService(load_deployment(settings(**stack.environ)), Credentials(*keys))
    made.spans = spans
    yield made
    await made.close()


def test_the_operators_file_as_an_editor_saves_it():
    file = f'#{"é" * 90}\r\n[server]\r\npublic_url = "https://t.example/"\r\n'.encode("utf-8-sig")
    assert load_deployment(settings(file)).public_url == "https://t.example"


@pytest.mark.parametrize(
    ("environ", "cause"),
    [
        (settings(b"modle = 1"), r"treadle.toml \(in TREADLE_SETTINGS_BASE64\): modle"),
        (settings(b"[channels.a]\nkind = 'slack'\nmode = 'connect'"), 'a.mode: .* be "webhook"'),
        (settings(b"[server"), "not valid TOML"),
        (settings("a = 1".encode("utf-16")), "TREADLE_SETTINGS_BASE64: must be a UTF-8"),
        (settings(TREADLE_SETTINGS_BASE64='model = "a"'), "treadle.toml, in base64"),
        (settings(TREADLE_SILENCE_SECONDS="0"), "TREADLE_SILENCE_SECONDS: must look like"),
    ],
)
def test_a_wrong_setting_is_named(environ, cause):
    with pytest.raises(BadInput, match=cause):
        load_deployment(environ)


@pytest.mark.parametrize(("asked", "seconds"), [(b"", 190), (b"900", 190), (b"30", 30)])
def test_a_stream_ends_before_azure_would_cut_it(asked, seconds):
    file = b"[server]\n" + (asked and b"max_stream_seconds = " + asked)
    assert load_deployment(settings(file)).settings.server.max_stream_seconds == seconds


async def test_a_key_that_is_set_later_or_during_an_outage_is_found(stack, azure, monkeypatch):
    keys = ModelKeys(azure.secrets, environ := {})
    await keys.load()
    await azure.secrets.write("openai-api-key", "sk-1")
    await keys.load()
    assert environ == {}  # it does not ask at every invocation
    stack.vault.refusals["GET"].append(403)
    monkeypatch.setattr(operator, "RETRY_SECONDS", 0)
    await keys.load(now=True)
    await keys.load()
    assert environ == {"OPENAI_API_KEY": "sk-1"}


async def test_a_journal_is_looked_at_only_while_watched_and_then_slowly(stack, instance, azure):
    looks = asyncio.Queue()

    async def position(run):
        await looks.put(None)
        return 0

    following = host.Following(instance.service.watch, instance.service.notify, position)
    pauses, sleep = [], asyncio.sleep
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host.asyncio, "sleep", lambda it: pauses.append(it) or sleep(0))
        with following.watch("quiet"), following.watch("quiet"):
            for _ in range(20):
                await looks.get()
    assert pauses == sorted(pauses) and pauses[-1] == 15
    await sleep(0.01)
    assert not [it for it in asyncio.all_tasks() if "Following._look" in repr(it)]


async def test_a_watcher_hears_what_another_instance_writes(stack, instance, azure):
    with instance.service.watch("r") as changed:
        await changed.wait()
        changed.clear()
        (batch,) = journal_messages("r", "1", [Entry("run.started", 1.0)])
        await Journal(azure.store("events")).append(batch)
        await changed.wait()


async def test_a_runs_span_is_in_the_trace_that_its_messages_carry(stack, instance):
    (batch,) = journal_messages("r", "1", [Entry("run.succeeded", 2.0, data={"started": 1.0})])
    await instance.azure.bus.send(batch)
    (sent,) = stack.broker.peek()
    await drain(stack, instance.azure)
    (span,) = instance.spans.get_finished_spans()
    ids = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-01"
    assert (span.name, ids) == ("run", sent.properties["traceparent"])


async def test_a_disk_image_is_made_with_the_registrys_token(stack):
    asked = []

    async def images(request):
        if request.method == "PUT":
            asked.append(await request.json())
        return web.json_response({"id": "disk-1", "status": {"state": "Ready"}})

    app, path = web.Application(), "/subscriptions/s/resourceGroups/r/sandboxGroups/g/diskimages"
    app.add_routes([web.put(path, images), web.get(f"{path}/disk-1", images)])
    environ = {"TREADLE_SANDBOX_ENDPOINT": stack.serve_https(app), "TREADLE_SANDBOX_GROUP": GROUP}
    environ["REGISTRY_TOKEN"] = "token"
    assert (
        await make_disk_image("r/sandbox:1", environ, **sandbox_access(stack.environ)) == "disk-1"
    )
    assert (asked[0]["image"]["base"], asked[0]["registryCredentials"]["token"]) == (
        "r/sandbox:1",
        "token",
    )
