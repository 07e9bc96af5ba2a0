"""The adapter, through the real SDK."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.azure_sandboxes.rig import open_content, open_group, stand_ins
from tests.support.model_server import ModelServer
from treadle.contracts.environment import Label, Machine
from treadle.contracts.errors import BadInput, StaleWrite, Unavailable, WorkFailed
from treadle.platforms.azure.sandboxes.group import load_sandbox_settings
from treadle.platforms.azure.sandboxes.shelf import AzureShelf
from treadle.platforms.remote.ports import MachineGone

LABEL = Label("run", "key", 1)


@asynccontextmanager
async def grouped(**settings):
    group, sandboxes = open_group(**settings), stand_ins()[1]
    try:
        yield group, sandboxes
    finally:
        await asyncio.to_thread(sandboxes.lose, *sandboxes.machines)
        await group.close()


async def test_machines_are_found_by_label_over_many_pages_and_each_has_its_own_disk():
    async with grouped() as (group, _):
        ids = await asyncio.gather(*(group.create(Label("run", "key", n), []) for n in range(12)))
        await group.shared("cache", [])
        assert {machine.id for machine in await group.find()} == set(ids)
        assert await group.find(LABEL) == [Machine(ids[1], LABEL)]
        await group.write(ids[0], "/treadle/a b", b"\xff\0")
        assert await group.read(ids[0], "/treadle/a b") == b"\xff\0"
        assert await group.exec(ids[1], "test -e '/treadle/a b'") == 1
        assert await group.probe(ids[0]) == "idle"
        for _ in range(2):
            await group.delete(ids[0])
        assert await group.probe(ids[0]) == "gone"
        with pytest.raises(MachineGone):
            await group.write(ids[0], "/treadle/a", b"")


async def test_neither_a_command_nor_a_creation_is_sent_again_after_a_server_error():
    async with grouped() as (group, sandboxes):
        sandboxes.failures["create"].append(503)
        with pytest.raises(Unavailable):
            await group.create(LABEL, [])
        (machine,) = await group.find(LABEL)
        sandboxes.failures["exec"].append(500)
        with pytest.raises(Unavailable):
            await group.exec(machine.id, "echo x >> /treadle/log")
        assert await group.read(machine.id, "/treadle/log") == b"x\n"


async def test_a_machine_reaches_only_the_hosts_that_it_was_given():
    async with grouped() as (group, sandboxes):
        with ModelServer() as server:
            id, port = await group.create(LABEL, ["127.0.0.1"]), server.url.rpartition(":")[2]
            for host in "127.0.0.1", "localhost":
                await group.exec(id, f"git ls-remote http://{host}:{port}/x 2>/treadle/{host}")
        assert b"error: 403" in await group.read(id, "/treadle/localhost")
        assert sandboxes.machines[id].denied == ["localhost"]
        assert len(server.connections) == 1


async def test_a_shared_machine_is_woken_for_use_and_retired_when_idle():
    async with grouped() as (group, sandboxes):
        id = await group.shared("cache", [])
        sandboxes.machines[id].state = "Suspended"
        assert await group.exec(id, "exit 3") == 3
        assert await group.retire_shared() == 0
        sandboxes.machines[id].state = "Suspended"
        assert await group.retire_shared() == 1
        assert await group.shared("cache", []) != id


async def test_wrong_settings_are_named():
    with pytest.raises(BadInput, match="TREADLE_SANDBOX_GROUP: is not set"):
        load_sandbox_settings({})
    async with grouped(image="another") as (group, _):
        with pytest.raises(WorkFailed, match="TREADLE_SANDBOX_IMAGE"):
            await group.create(LABEL, [])


async def test_the_shelf_compares_and_swaps():
    shelf = AzureShelf(content := open_content())
    etag = await shelf.put("t/a%2F/1", b"one", None)
    await shelf.put("t/b/1", b"")
    for name, if_match in ("t/a%2F/1", None), ("t/b/1", etag), ("t/missing", etag):
        with pytest.raises(StaleWrite):
            await shelf.put(name, b"two", if_match)
    assert await shelf.put("t/a%2F/1", b"three", etag) == (await shelf.get("t/a%2F/1")).etag
    assert (await shelf.get("t/b/1")).value == b""
    assert await shelf.names("t/", deep=False) == ["a%2F", "b"]
    assert await shelf.clear("t/", unless=lambda: shelf.names("t/")) == 0
    assert await shelf.clear("t/") == 5
    assert await shelf.get("t/b/1") is None
    await content.close()
