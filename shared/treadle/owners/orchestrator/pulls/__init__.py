"""Landing by pull request. Each module loads at first use: a local merge needs none."""

from typing import TYPE_CHECKING

from treadle.owners.orchestrator.lazy import modules_of

if TYPE_CHECKING:
    from treadle.owners.orchestrator.pulls import admission as admission
    from treadle.owners.orchestrator.pulls import jobs as jobs
    from treadle.owners.orchestrator.pulls import rules as rules
    from treadle.owners.orchestrator.pulls import texts as texts
else:
    __getattr__ = modules_of(__name__)
