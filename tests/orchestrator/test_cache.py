from tests.support.service import graph_of, running
from treadle.contracts import operations as ops
from treadle.owners.orchestrator import runs


async def test_ended_runs_stay_in_memory_only_up_to_a_count_of_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CACHED_ENDED_TASKS", 25)
    graph = graph_of(*({"id": f"t{number}", "run": "sleep 60"} for number in range(10)))
    async with running(tmp_path) as rig:
        project, started = await rig.project(), []
        for _ in range(6):
            started.append(run := await rig.start(rig.admin, project, graph))
            await rig.call(rig.admin, ops.CANCEL_RUN, run)
            await rig.at_rest(run)
        assert list(rig.local.engine.engine.orchestrator.runs._cache) == started[2:]
        assert (await rig.call(rig.admin, ops.GET_RUN, started[0])).status == "cancelled"
