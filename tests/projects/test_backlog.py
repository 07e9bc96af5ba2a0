import asyncio

import pytest

from tests.goals.team import Team
from treadle.contracts import backlog as ops
from treadle.contracts import operations, planning
from treadle.contracts.errors import BadInput, Conflict, NotFound, StorageFailed
from treadle.owners.projects.backlog import Backlog


@pytest.fixture
async def project(rig, repo, model):
    model.respond = Team()
    return await rig.project(repository=str(repo))


async def titles(rig, project, **fields):
    page = await rig.call(rig.admin, ops.LIST_ITEMS, project, **fields)
    return [(it.item, it.title, it.state) for it in page.items]


async def runs_of(rig, project):
    return [it.run_id for it in (await rig.call(rig.admin, operations.LIST_RUNS, project)).runs]


async def test_items_are_added_edited_moved_and_deleted(rig, project):
    for title in "one", " two\r\n words ", "three":
        await rig.call(rig.admin, ops.ADD_ITEM, project, title)
    await rig.call(rig.admin, ops.EDIT_ITEM, project, 1, "first", "More.", replaces=1)
    await rig.call(rig.admin, ops.MOVE_ITEM, project, 2, "ready")
    assert (await rig.call(rig.admin, ops.DELETE_ITEM, project, 3)).removed
    assert not (await rig.call(rig.admin, ops.DELETE_ITEM, project, 3)).removed
    await rig.call(rig.admin, ops.ADD_ITEM, project, "four")
    expected = [(1, "first", "backlog"), (2, "two words", "ready"), (4, "four", "backlog")]
    assert await titles(rig, project) == expected
    first = await rig.call(rig.admin, ops.LIST_ITEMS, project, limit=2)
    assert first.has_more
    assert await titles(rig, project, cursor=first.next_cursor) == expected[2:]
    assert await titles(rig, await rig.project()) == []


async def test_refusals_name_their_cause(rig, project, monkeypatch):
    monkeypatch.setattr(ops, "MOST_ITEMS", 1)
    with pytest.raises(BadInput, match="title: is empty"):
        await rig.call(rig.admin, ops.ADD_ITEM, project, " \n")
    await rig.call(rig.admin, ops.ADD_ITEM, project, "one")
    with pytest.raises(Conflict, match="limit of 1 items"):
        await rig.call(rig.admin, ops.ADD_ITEM, project, "two")
    await rig.call(rig.admin, ops.EDIT_ITEM, project, 1, "theirs")
    with pytest.raises(Conflict, match="revision 2, not 1"):
        await rig.call(rig.admin, ops.EDIT_ITEM, project, 1, "mine", replaces=1)
    with pytest.raises(NotFound, match="no item 9"):
        await rig.call(rig.admin, ops.START_ITEM, project, 9)
    with pytest.raises(BadInput, match="nonesuch"):
        await rig.call(rig.admin, ops.START_ITEM, project, 1, "nonesuch")
    with pytest.raises(BadInput, match="remote"):
        await rig.call(rig.admin, ops.START_ITEM, project, 1, pull_request=True)
    assert await titles(rig, project) == [(1, "theirs", "backlog")]


async def test_adding_at_once_or_again_loses_and_doubles_nothing(rig, project):
    adding = (rig.call(rig.admin, ops.ADD_ITEM, project, it, key=it) for it in "abcabc")
    await asyncio.gather(*adding)
    assert sorted(title for _, title, _ in await titles(rig, project)) == ["a", "b", "c"]


async def test_two_people_who_start_one_item_get_one_linked_run(rig, project):
    await rig.call(rig.admin, ops.ADD_ITEM, project, "Limit it", "Ten a minute.", "ready")
    people = rig.admin, await rig.person("contributor", project)
    answers = await asyncio.gather(*(rig.call(it, ops.START_ITEM, project, 1) for it in people))
    (run,) = await runs_of(rig, project)
    assert [it.run_id for it in answers] == [run, run]
    assert (await rig.at_rest(run)).gates[0].kind == "outcome"
    assert (await rig.call(rig.admin, planning.GET_GOAL, run)).goal == "Limit it\n\nTen a minute."
    assert (await rig.call(rig.admin, ops.GET_ITEM, project, 1)).run_id == run
    assert await titles(rig, project) == []
    assert await titles(rig, project, started=True) == [(1, "Limit it", "started")]
    with pytest.raises(Conflict, match=f"started, as run {run}"):
        await rig.call(rig.admin, ops.MOVE_ITEM, project, 1, "backlog")


async def test_a_start_that_failed_before_its_link_is_finished_by_the_next(
    rig, project, monkeypatch
):
    async def fail(*_):
        raise StorageFailed("The disk is full.")

    await rig.call(rig.admin, ops.ADD_ITEM, project, "Limit it")
    with monkeypatch.context() as patch, pytest.raises(StorageFailed):
        patch.setattr(Backlog, "_take_out", fail)
        await rig.call(rig.admin, ops.START_ITEM, project, 1)
    again = await rig.call(rig.admin, ops.START_ITEM, project, 1)
    assert await runs_of(rig, project) == [again.run_id]
    assert (await rig.call(rig.admin, ops.GET_ITEM, project, 1)).run_id == again.run_id
