from contextlib import closing

import pytest

from treadle.contracts.messages import StopRequested
from treadle.contracts.transcripts import seal
from treadle.contracts.turns import Input
from treadle.contracts.workspaces import Site, WorkspaceSpec
from treadle.owners.agenthost.session import SessionLog, read_steps
from treadle.platforms.local.database import Database
from treadle.platforms.local.store import LocalBlobs, LocalStore


@pytest.mark.parametrize(("sealed", "pages"), [(0, (2, 3)), (4, ()), (4, (3, 1, 2))])
async def test_a_transcript_can_be_read_from_any_step(tmp_path, sealed, pages):
    steps = [Input(0, str(n)) for n in range(sealed + sum(pages))]
    spec = WorkspaceSpec("run", "a@1", "a", Site(str(tmp_path), git=False), "native")
    session = StopRequested("run", "a@1", 1, spec, None)
    with closing(Database(tmp_path)) as database:
        store, blobs = LocalStore(database, "agenthost", print), LocalBlobs(database)
        log = SessionLog(store, blobs, session, journal_seconds=600)
        await log.inherit(await seal(blobs, steps[:sealed]))
        for size in pages:
            for step in steps[len(log.steps) :][:size]:
                log.add(step)
            await log.save()
        log.close()
        for start in range(len(steps) + 3):
            found, _ = await read_steps(store, blobs, session.key, log.head, start)
            assert found == steps[start:]
