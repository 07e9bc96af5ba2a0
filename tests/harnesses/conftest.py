import pytest

from tests.agent.rig import open_workspace
from tests.harnesses.rig import Rig
from tests.support.github import github  # noqa: F401
from tests.support.model_server import ModelServer
from treadle.agent.models.catalogue import ModelCatalogue


@pytest.fixture
async def rig(tmp_path):
    with ModelServer() as server:
        models = ModelCatalogue(server.environ, {}, tmp_path / "cache", backoff_seconds=0)
        yield Rig(await open_workspace(tmp_path), server, models)
        await models.close()
