import pytest

from tests.support.door import opened
from tests.support.slack import Slack


@pytest.fixture
async def slack():
    async with Slack() as platform:
        yield platform


@pytest.fixture
async def team(tmp_path, slack):
    async with opened(tmp_path, slack) as running:
        yield running
