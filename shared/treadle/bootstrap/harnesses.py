"""Every harness behind one port. A run of the built-in agent alone imports none of the others."""

from collections.abc import Mapping

from treadle.agent.loop import BuiltinAgent
from treadle.contracts.harnesses import HarnessChoice, HarnessSettings
from treadle.contracts.models import Models
from treadle.contracts.store import Blobs
from treadle.contracts.turns import AgentSpec, AnyOutcome, Extensions, Harness, TurnLog
from treadle.contracts.workspaces import Workspace


def any_harness(
    models: Models, blobs: Blobs, extensions: Extensions, environ: Mapping[str, str]
) -> Harness:
    builtin = BuiltinAgent(models, extensions)

    async def run(agent: AgentSpec, log: TurnLog, workspace: Workspace) -> AnyOutcome:
        if agent.harness is None:
            return await builtin(agent, log, workspace)
        from treadle.agent.harnesses.outside import OutsideAgent

        return await OutsideAgent(models, blobs, extensions, environ)(agent, log, workspace)

    return run


class HarnessCatalogue:
    """Implements Harnesses. With no `environ`, agents run on other machines."""

    def __init__(
        self, settings: Mapping[str, HarnessSettings], environ: Mapping[str, str] | None
    ) -> None:
        self._settings, self._environ = settings, environ

    def choose(self, name: str) -> HarnessChoice:
        from treadle.agent.harnesses.presets import choose

        self.require(harness := choose(name, self._settings))
        return harness

    def require(self, harness: HarnessChoice) -> None:
        from treadle.agent.harnesses.installation import require

        require(harness, self._environ)

    def usable(self) -> list[str]:
        """The names of those that are installed. BadInput if one that is set up is unfit."""
        from treadle.agent.harnesses.installation import is_installed
        from treadle.agent.harnesses.presets import PRESETS

        found = [name for name, it in PRESETS.items() if is_installed(it, self._environ or {})]
        return sorted({*found, *(self.choose(name).name for name in self._settings)})
