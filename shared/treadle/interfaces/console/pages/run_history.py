"""The pages that are drawn from a run's journal."""

from collections.abc import Mapping
from heapq import nlargest

from treadle.contracts.journal import Usage
from treadle.contracts.operations import READ_JOURNAL, ReadJournal, RunRef
from treadle.contracts.selection import GET_SELECTION
from treadle.interfaces.console.routing import Values, Visit, page, url
from treadle.interfaces.console.runs.charts import Axis, bar_of, spending_path
from treadle.interfaces.console.runs.frame import Natural, open_run, part_of
from treadle.interfaces.console.runs.history import drawn_usd, history_of

ROWS_A_PAGE, CHECKS_A_PAGE, TOP_SPENDERS = 50, 20, 15


@page("runs/{run_id}/timeline", "run/timeline.html")
async def timeline(visit: Visit, run_id: str) -> Values:
    _, values = await open_run(visit, run_id)
    history, reading = await history_of(visit, run_id)
    tracks, axis, order = list(history.tracks.items()), Axis(history), visit.query("order", "")
    if order == "longest":
        tracks.sort(key=lambda it: -it[1].seconds(history.end))
    part = part_of(visit, tracks, ROWS_A_PAGE)
    return {
        **values,
        **reading,
        "order": order,
        "part": part,
        "bars": [bar_of(task, track, axis, history.end) for task, track in part.items],
        "seconds": dict(history.seconds),
        "elapsed": history.end - history.start,
        "shortened": axis.shortened,
    }


@page("runs/{run_id}/checks", "run/checks.html")
async def checks(visit: Visit, run_id: str) -> Values:
    _, values = await open_run(visit, run_id)
    history, reading = await history_of(visit, run_id)
    failed = [position for position, passed in history.checks if not passed]
    only = visit.query("only", "")
    positions = failed if only else [position for position, _ in history.checks]
    part = part_of(visit, positions[::-1], CHECKS_A_PAGE)
    pages = [await visit.call(READ_JOURNAL, ReadJournal(run_id, f"{n - 1}", 1)) for n in part.items]
    return {
        **values,
        **reading,
        "follow_only": "run check gate",
        "only": only,
        "part": part,
        "checks": [it.events[0] for it in pages],
        "total": len(history.checks),
        "failed": len(failed),
    }


@page("runs/{run_id}/usage", "run/usage.html")
async def usage(visit: Visit, run_id: str) -> Values:
    run, values = await open_run(visit, run_id)
    history, reading = await history_of(visit, run_id)
    drawn = history.spending[-1][1] if history.spending else 0.0
    # Far below its budget, a run's line would lie flat on the axis.
    top = max(run.budget_usd if run.budget_usd < drawn * 5 else 0, drawn) * 1.1 or 1.0
    return {
        **values,
        **reading,
        "drawn": drawn,
        "top": top,
        "line": spending_path(history, top),
        "elapsed": history.end - history.start,
        "by_task": _dearest(history.by_task),
        "by_model": _dearest(history.by_model),
        "agents": (await visit.call(GET_SELECTION, RunRef(run_id))).agents,
    }


def _dearest(usages: Mapping[str, Usage]) -> list[tuple[str, Usage, float]]:
    rows = ((name, usage, drawn_usd(usage)) for name, usage in usages.items())
    return nlargest(TOP_SPENDERS, rows, key=lambda row: row[2])


@page("runs/{run_id}/journal", "run/journal.html")
async def journal(visit: Visit, run_id: str) -> Values:
    _, values = await open_run(visit, run_id)
    end = int((await visit.call(READ_JOURNAL, ReadJournal(run_id, "end", 1))).next_cursor)
    start = visit.query("from", max(end - ROWS_A_PAGE, 0) + 1, Natural) or 1
    found = await visit.call(READ_JOURNAL, ReadJournal(run_id, str(start - 1)))
    return values | {
        "pinned": url("runs", run_id, "journal", **{"from": start}),
        "events": found.events,
        "end": end,
        "earlier": start > 1 and max(start - ReadJournal(run_id).limit, 1),
        "later": found.has_more and int(found.next_cursor) + 1,
    }
