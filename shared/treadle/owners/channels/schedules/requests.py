"""Checks what a new schedule is to do, so that a mistake shows now and not at its first time."""

import re

from treadle.contracts.errors import BadInput
from treadle.contracts.schedules import CreateSchedule, Kind
from treadle.contracts.text import one_line
from treadle.graphs.loading import parse_graph
from treadle.owners.channels.schedules.wording import refusal

RUNS: tuple[Kind, ...] = "graph", "goal"
KINDS: tuple[Kind, ...] = "prompt", "heartbeat", *RUNS
ONLY_FOR = {"model": RUNS, "budget_usd": RUNS, "branch": RUNS, "workflow": ("goal",)}


def kind_and_name(request: CreateSchedule) -> tuple[Kind, str]:
    given = [kind for kind in KINDS if getattr(request, kind)]
    if len(given) != 1:
        raise BadInput("Say what to do, with one of `prompt`, `heartbeat`, `graph` and `goal`.")
    (kind,) = given
    for field, kinds in ONLY_FOR.items():
        if getattr(request, field) and kind not in kinds:
            raise refusal(field, f"this is for a {' or a '.join(kinds)}, and not a {kind}.")
    if request.branch and not re.fullmatch(r"\w[\w-]*([./]\w[\w-]*)*", request.branch):
        raise refusal("branch", 'write the start of a branch\'s name, such as "nightly/docs".')
    words = request.prompt or request.goal or "Heartbeat"
    if not words.strip():
        raise refusal(kind, "is blank.")
    if request.graph:
        words = parse_graph(request.graph, "graph").name
    return kind, one_line(request.name or "", 200) or one_line(words, 60)
