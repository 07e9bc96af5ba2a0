"""A goal's rules, which hook into a run's. Each module loads at first use: a graph needs none."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.owners.orchestrator.goals import checks as checks
    from treadle.owners.orchestrator.goals import duties as duties
    from treadle.owners.orchestrator.goals import operations as operations
    from treadle.owners.orchestrator.goals import people as people
    from treadle.owners.orchestrator.goals import publishing as publishing
    from treadle.owners.orchestrator.goals import reading as reading
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
