"""A run's archive, read with nothing but tar and JSON."""

import io
import json
import tarfile

from tests.storage import fixture
from tests.storage.test_format import FACTS, RUNS
from tests.support.server import serving
from tests.support.service import graph_of, running
from treadle.contracts.storage import EXPORT_RUN, ArchivePart
from treadle.owners.orchestrator import exporting


def files_in(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {it.name.partition("/")[2]: tar.extractfile(it).read().decode() for it in tar}


async def exported(rig, run):
    parts = [ArchivePart(b"", "", has_more=True)]
    while parts[-1].has_more:
        parts.append(await rig.call(rig.admin, EXPORT_RUN, run, parts[-1].next_cursor))
    return files_in(b"".join(part.content for part in parts))


def events_in(files):
    journal = "".join(files[name] for name in sorted(files) if name.startswith("journal/"))
    return [json.loads(line) for line in journal.split("\n")[:-1]]


async def test_an_archive_holds_the_whole_run_however_it_is_cut_into_parts(tmp_path, monkeypatch):
    fixture.unpack(tmp_path)
    async with fixture.opened(tmp_path, FACTS["now"]) as rig:
        archives = {name: await exported(rig, run) for name, run in RUNS.items()}
        query = "SELECT partition FROM documents WHERE owner = 'agenthost' AND id = 'head'"
        sessions = [key for (key,) in rig.local.engine.database.execute(query)]
        monkeypatch.setattr(exporting, "PART_BYTES", 1)
        assert await exported(rig, RUNS["goal"]) == archives["goal"]
    for name, files in archives.items():
        run, events = RUNS[name], events_in(files)
        assert json.loads(files["manifest.json"]) == {
            "kind": "treadle-run",
            "format": 1,
            "run_id": run,
        }
        assert [it["position"] for it in events] == [*range(1, len(events) + 1)] != []
        assert json.loads(files["usage.json"])["total"] == json.loads(files["run.json"])["usage"]
        told = [json.loads(text) for path, text in files.items() if path.startswith("sessions/")]
        stored = {key.partition(":")[2] for key in sessions if key.startswith(run)}
        assert {it["session"] for it in told if it["steps"]} == stored != set()
    finished = archives["finished"]
    assert json.loads(finished["graph.json"])["tasks"][0]["description"] == "step:first"
    assert [(it["kind"], it["status"]) for it in json.loads(finished["gates.json"])] == [
        ("merge", "approved")
    ]
    assert "+first" in finished["diff/workstreams/default.patch"]
    assert "+half" in archives["failed"]["diff/tasks/a.patch"]
    assert "did not use git" in archives["in a folder"]["diff/unavailable.txt"]
    assert "Limit it." in archives["goal"]["goal.json"]


async def test_a_secret_that_was_typed_into_a_run_is_hidden(tmp_path):
    secret = 'canary-"0123456789'
    async with running(tmp_path, {"TREADLE_SECRET_DEPLOY": secret}) as rig:
        graph = graph_of({"id": "a", "run": f"echo '{secret}'"})
        await rig.at_rest(run := await rig.start(rig.admin, await rig.project(), graph))
        files = await exported(rig, run)
    assert "[redacted]" in files["graph.json"] and "0123456789" not in "".join(files.values())


def test_the_command_saves_one_archive_from_a_server_and_from_its_home(tmp_path):
    with serving(tmp_path) as server:
        tasks = [{"id": f"t{number}", "run": ":"} for number in range(2)]
        server.owner.wait(run := server.owner.start_run(server.project(), *tasks), "succeeded")
        remote = {"TREADLE_URL": str(server.http.base_url), "TREADLE_TOKEN": server.owner.token}
        server.treadle("export", run, "--archive", far := tmp_path / "far.tar.gz", **remote)
        server.treadle("export", run, "--archive", near := tmp_path / "near.tar.gz")
        assert files_in(far.read_bytes())["graph.json"] == files_in(near.read_bytes())["graph.json"]
        assert events_in(files_in(far.read_bytes()))[0]["type"] == "run.started"
        server.treadle("delete", run, **remote)
        server.owner.get(f"/runs/{run}", expect=404)
