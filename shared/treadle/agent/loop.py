"""The built-in agent. What it does next depends only on its log, so resuming is starting."""

import asyncio
import sys
import time

from treadle.agent import compaction
from treadle.agent.calls import answer_calls, refuse_calls
from treadle.agent.corrections import MOST_CORRECTIONS, flaw_in
from treadle.agent.prompt import preamble_for
from treadle.agent.turn import Turn, TurnOver
from treadle.contracts.errors import ContextOverflow, WorkFailed
from treadle.contracts.models import Models, Reply
from treadle.contracts.text import clip, counted
from treadle.contracts.turns import (
    AgentSpec,
    AnyOutcome,
    Completed,
    Extension,
    Extensions,
    Failed,
    Input,
    Paused,
    Replied,
    TurnLog,
)
from treadle.contracts.workspaces import Workspace

MOST_REPEATED_FAILURES = 8
_UPTIME = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC  # with sleep


class BuiltinAgent:
    def __init__(self, models: Models, extensions: Extensions | None = None) -> None:
        self._models, self._extensions = models, extensions

    async def __call__(self, agent: AgentSpec, log: TurnLog, workspace: Workspace) -> AnyOutcome:
        if agent.extensions is None:
            return await self._run(agent, log, workspace, Extension())
        if self._extensions is None:
            raise WorkFailed("This agent has skills or MCP servers, and its host can run neither.")
        async with self._extensions(agent, workspace) as extension:
            return await self._run(agent, log, workspace, extension)

    async def _run(
        self, agent: AgentSpec, log: TurnLog, workspace: Workspace, extension: Extension
    ) -> AnyOutcome:
        preamble = preamble_for(agent, workspace, extension)
        turn = Turn(self._models, agent, log, workspace, preamble, extension.tools)
        if _machine_restarted_since_last_word(log):
            from treadle.agent.power_cuts import restore_writes

            await restore_writes(turn)
        try:
            while not log.pausing:
                if agent.metered:
                    from treadle.agent.metering import pay_for_next_step

                    pay_for_next_step(turn)
                if reply := turn.history.open_reply:
                    await _act_on(reply, turn)
                else:
                    await _get_reply(turn)
        except TurnOver as over:
            return over.outcome
        finally:
            if turn.jobs:
                await asyncio.wait([job.stop() for job in turn.jobs.values()])
        return Paused()


def _machine_restarted_since_last_word(log: TurnLog) -> bool:
    booted = time.time() - time.clock_gettime(_UPTIME)
    last = next((step for step in reversed(log.steps) if isinstance(step, Replied | Input)), None)
    return last is not None and last.time < booted


async def _act_on(reply: Reply, turn: Turn) -> None:
    flaw = flaw_in(reply)
    if flaw is None and not reply.calls:
        raise TurnOver(Completed(reply.text))
    if flaw is None:
        await answer_calls(turn)
    elif turn.history.replies_without_action > MOST_CORRECTIONS:
        raise TurnOver(Failed(f"After {MOST_CORRECTIONS} corrections, {flaw.cause}."))
    elif reply.calls:
        refuse_calls(turn, flaw.correction)
    else:
        turn.tell(flaw.correction)


async def _get_reply(turn: Turn) -> None:
    hold_limits(turn)
    if turn.reply_unsaved:
        await turn.save()
    if compaction.is_due(turn):
        await compaction.make_room(turn)
    if turn.history.running_jobs:
        _tell_of_lost_jobs(turn)
    try:
        await turn.get_reply()
    except ContextOverflow as overflow:
        if not compaction.shrink(turn):
            raise TurnOver(compaction.nothing_fits(turn, overflow)) from overflow


def _tell_of_lost_jobs(turn: Turn) -> None:
    if lost := tuple(sorted(turn.history.running_jobs - turn.jobs.keys())):
        text = (
            f"[Background jobs no longer running: {', '.join(map(str, lost))}. A job stops when "
            "your turn ends, waits or is interrupted, and its unread output is lost. None was "
            "started again: check what they did, and start those that you still need.]"
        )
        turn.add(Input(time.time(), text, ended_jobs=lost))


def hold_limits(turn: Turn) -> None:
    history, most_calls = turn.history, turn.agent.model_calls_per_turn
    for (tool, arguments), times in history.failures.items():
        if times >= MOST_REPEATED_FAILURES:
            call = clip(f"{tool} {arguments}", 300)
            reason = f"The model repeated the same failing call {times} times, the limit: {call}"
            raise TurnOver(Failed(reason))
    if history.replies_in_turn >= most_calls:
        reason = (
            f"The turn reached its limit of {counted(most_calls, 'model call')}. "
            "Raise limits.model_calls_per_turn, or split the task."
        )
        raise TurnOver(Failed(reason))
