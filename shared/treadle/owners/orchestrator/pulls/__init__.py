"""Landing by pull request. Each module loads at first use: a local merge needs none."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from treadle.owners.orchestrator.pulls import admission as admission
    from treadle.owners.orchestrator.pulls import jobs as jobs
    from treadle.owners.orchestrator.pulls import rules as rules
    from treadle.owners.orchestrator.pulls import texts as texts
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
