"""The calls that a project always allows. They are read at each call, so a revocation is live."""

from datetime import UTC, datetime
from hashlib import sha256

from treadle.contracts import sessions as ops
from treadle.contracts.api import Caller
from treadle.contracts.errors import NotFound
from treadle.contracts.journal import PREVIEW_BYTES
from treadle.contracts.messages import TurnFinished
from treadle.contracts.paging import page
from treadle.contracts.records import changed
from treadle.contracts.store import Delete, Put, Store
from treadle.contracts.text import clip
from treadle.contracts.turns import NeedsApproval
from treadle.owners.orchestrator.runs import Runs
from treadle.owners.orchestrator.state import RunState


class StandingApprovals:
    def __init__(self, store: Store, runs: Runs) -> None:
        self._store, self._runs = store, runs

    async def vetted(self, report: TurnFinished) -> TurnFinished:
        """The report, with what the project says of its call in place of what it says itself."""
        need = report.outcome
        assert isinstance(need, NeedsApproval)
        project, repository = await self._runs.read(report.run, _place)
        found = await self._store.get(
            _partition(project), _id(repository, need.digest), ops.Approval
        )
        return changed(report, outcome=changed(need, standing=bool(found)))

    async def add(self, run: str, gate_id: str, by: str, now: float) -> None:
        gate = await self._runs.read(run, lambda state: state.gates[gate_id].gate)
        assert gate.call and gate.digest
        project, repository = await self._runs.read(run, _place)
        id, arguments = _id(repository, gate.digest), clip(gate.call.arguments, PREVIEW_BYTES)
        created = datetime.fromtimestamp(now, UTC)
        approval = ops.Approval(id, gate.call.name, arguments, repository, by, created)
        await self._store.commit(_partition(project), [Put(id, approval)])

    async def page(self, _: Caller, request: ops.ListApprovals) -> ops.ApprovalPage:
        partition = _partition(request.project_id)
        found, cursor, more = await page(self._store, partition, "", ops.Approval, request)
        return ops.ApprovalPage([it.value for it in found], cursor, more)

    async def revoke(self, _: Caller, request: ops.ApprovalRef) -> ops.Approval:
        partition, id = _partition(request.project_id), request.approval_id.strip()
        if not (found := await self._store.get(partition, id, ops.Approval)):
            raise NotFound(f'There is no approval "{id}". See: treadle approvals')
        await self._store.commit(partition, [Delete(id)])
        return found.value


def _place(state: RunState) -> tuple[str, str | None]:
    return state.head.project, state.plan.site.path if state.plan.site.git else None


def _partition(project: str) -> str:
    return f"approvals:{project}"


def _id(repository: str | None, digest: str) -> str:
    """One project can hold many repositories, and `make deploy` means something else in each."""
    return sha256(f"{digest}{repository or ''}".encode()).hexdigest()[:32]
