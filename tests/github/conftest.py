import pytest

from tests.github.rig import Run
from tests.support.github import github  # noqa: F401


@pytest.fixture
def run(treadle, github):  # noqa: F811
    return Run(treadle, github)
