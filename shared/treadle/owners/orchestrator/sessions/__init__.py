"""Steering, messages, children and tool approvals, which hook into a run's rules.

Each module but `documents` loads at first use: a run that does none of this needs none.
"""

from typing import TYPE_CHECKING

from treadle.owners.orchestrator.lazy import modules_of

if TYPE_CHECKING:
    from treadle.owners.orchestrator.sessions import children as children
    from treadle.owners.orchestrator.sessions import operations as operations
    from treadle.owners.orchestrator.sessions import settling as settling
    from treadle.owners.orchestrator.sessions import standing as standing
    from treadle.owners.orchestrator.sessions import steering as steering
    from treadle.owners.orchestrator.sessions import turns as turns
else:
    __getattr__ = modules_of(__name__)
