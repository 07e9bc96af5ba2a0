"""The manual's Python, put where its page says, and used through the product."""

import sys
import tomllib
from types import ModuleType, SimpleNamespace

import pytest

from tests.agent.rig import Rig, open_workspace
from tests.support.chat import chatting
from tests.support.manual import example
from tests.support.model_server import call, in_order
from tests.support.service import running
from treadle.agent import tools
from treadle.agent.models import providers
from treadle.agent.models.catalogue import ModelCatalogue
from treadle.contracts import knowledge
from treadle.contracts import operations as ops
from treadle.contracts.errors import NotFound, StaleWrite
from treadle.contracts.store import Put
from treadle.contracts.turns import Completed
from treadle.platforms.chat.kinds import open_channel


def run(place):
    exec(example(place, "python"), names := {})
    return SimpleNamespace(**names)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """As a package, with the entry point that stands beside the code."""

    def install(place):
        ((group, entries),) = tomllib.loads(example(place, "toml"))["project"][
            "entry-points"
        ].items()
        ((name, target),) = entries.items()
        (info := tmp_path / "site/example-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: example\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
        monkeypatch.syspath_prepend(info.parent)
        module = ModuleType(target.partition(":")[0])
        exec(example(place, "python"), vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        return name

    return install


async def test_an_operation(tmp_path):
    added = run("contributing.md#add-an-operation")
    async with running(tmp_path) as rig:
        rig.service.add(added.count_operations(rig.service))
        run_id = await rig.start(rig.admin, await rig.project())
        await rig.at_rest(run_id)
        events = (await rig.call(rig.admin, ops.READ_JOURNAL, run_id)).events
        assert (await rig.call(rig.admin, added.COUNT_EVENTS, run_id)).events == len(events) > 0
        with pytest.raises(NotFound):
            await rig.call(await rig.person(), added.COUNT_EVENTS, run_id)


async def test_an_agents_tool(tmp_path, monkeypatch, request):
    added = run("contributing.md#add-a-tool-for-the-agent")
    monkeypatch.setitem(tools.TOOLS, "count_lines", added.CountLines)
    tools._names.cache_clear()
    request.addfinalizer(tools._names.cache_clear)
    rig = Rig(await open_workspace(tmp_path))
    (rig.root / "poem").write_text("one\ntwo\n")
    assert await rig.says("count_lines", path="poem") == "2"
    assert await rig.refuses("count_lines", path="../../outside")


async def test_an_assistants_tool(tmp_path, install):
    name = install("contributing.md#add-a-tool-for-the-assistant")
    async with chatting(tmp_path, in_order(call(name, text="a b c"), "Three.")) as chat:
        assert (await chat.ask("Count them.")).text == "Three."
        assert chat.model.requests[-1].body["messages"][-1]["content"] == "3"


async def test_a_model_provider(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(example("contributing.md#add-a-model-provider", "python"))
    monkeypatch.setattr(providers, "__file__", str(tmp_path / "__init__.py"))
    monkeypatch.setattr(providers, "__path__", [str(tmp_path)])
    models, rig = ModelCatalogue({}, {}, tmp_path), Rig(await open_workspace(tmp_path))
    assert await rig.run(models=models, model=models.choose("echo:1")) == Completed("Do the task.")


async def test_a_chat_channel(install):
    async def secrets(name):
        return "a-secret-only-for-tests"

    kind = install("contributing.md#add-a-chat-channel")
    channel = await open_channel(kind, {"reply_url": "http://127.0.0.1:1"}, secrets)
    assert [len(part) for part in channel.parts("word " * 40)] == [159, 39]
    await channel.close()


async def test_a_memory_provider(tmp_path, install):
    name = install("knowledge.md#memory-providers")
    async with running(tmp_path) as rig:
        shelf = {"project_id": await rig.project()}
        settings = knowledge.KnowledgeSettings(provider=name)
        await rig.call(rig.admin, knowledge.SET_SETTINGS, settings=settings, **shelf)
        for text in "Use tabs.", "Run make first.":
            await rig.call(rig.admin, knowledge.ADD_RECORD, title="Note", text=text, **shelf)
        found = await rig.call(rig.admin, knowledge.LIST_RECORDS, query="make", **shelf)
    assert [record.text for record in found.records] == ["Run make first."]


async def test_the_one_primitive(tmp_path):
    line = example("architecture.md#one-primitive", "python")
    async with running(tmp_path) as rig:
        store = rig.local.engine.engine.ports.store("example")
        names = {
            "store": store,
            "Put": Put,
            "partition": "p",
            "head": ops.RunRef("r"),
            "etag": "stale",
        }
        exec(f"async def commit():\n    {line.replace('TurnRequested(...)', '')}", names)
        with pytest.raises(StaleWrite):
            await names["commit"]()
