"""A run at a glance, and what its goal has produced."""

import re
from collections import Counter
from contextlib import suppress

from starlette.responses import HTMLResponse, Response

from treadle.contracts.errors import NotFound
from treadle.contracts.operations import RunRef
from treadle.contracts.planning import EXPORT_PLAN, GET_GOAL, GET_PACKAGE, GET_PREVIEW
from treadle.interfaces.console.downloads import PRIVATE, download
from treadle.interfaces.console.routing import Values, Visit, page
from treadle.interfaces.console.runs import picture
from treadle.interfaces.console.runs.frame import open_run, part_of
from treadle.interfaces.console.runs.history import drawn_usd
from treadle.interfaces.console.wording import urgency

TASKS_A_PAGE = 50
# `sandbox` gives the document an origin of its own, with no script, form, cookie or storage.
PREVIEW_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


@page("runs/{run_id}", "run/overview.html")
async def overview(visit: Visit, run_id: str) -> Values:
    run, values = await open_run(visit, run_id)
    status, sought = visit.query("status", ""), visit.query("find", "").strip()
    listed = [
        (id, task)
        for id, task in run.tasks.items()
        if status in ("", task.status) and sought.casefold() in id.casefold()
    ]
    counts = Counter(task.status for task in run.tasks.values())
    drawn = len(run.tasks) <= picture.MOST_DRAWN
    return values | {
        "picture": picture.picture_of(run.tasks) if drawn else None,
        "cells": None if drawn else picture.cells_of(run.tasks),
        "counts": sorted(counts.items(), key=lambda it: (urgency(it[0]), it[0])),
        "workstreams": sorted(run.workstreams.items(), key=lambda it: urgency(it[1].status)),
        "status": status,
        "sought": sought,
        "tasks": part_of(visit, listed, TASKS_A_PAGE),
        "drawn_usd": drawn_usd(run.usage),
    }


@page("runs/{run_id}/goal", "run/goal.html")
async def goal(visit: Visit, run_id: str) -> Values:
    _, values = await open_run(visit, run_id)
    return values | {"goal": values["goal"] or await visit.call(GET_GOAL, RunRef(run_id))}


@page("runs/{run_id}/preview", "run/preview.html")
async def preview(visit: Visit, run_id: str) -> Values:
    _, values = await open_run(visit, run_id)
    ran = None
    with suppress(NotFound):
        ran = await visit.call(GET_PREVIEW, RunRef(run_id))
    is_html = ran and re.match(r"(?i)\s*<(!doctype html|html)", ran.output)
    return values | {"preview": ran, "is_html": is_html}


@page("runs/{run_id}/preview/document")
async def preview_document(visit: Visit, run_id: str) -> Response:
    ran = await visit.call(GET_PREVIEW, RunRef(run_id))
    return HTMLResponse(ran.output, headers=PRIVATE | {"content-security-policy": PREVIEW_POLICY})


@page("runs/{run_id}/graph.yaml")
async def exported_plan(visit: Visit, run_id: str) -> Response:
    return download("graph.yaml", (await visit.call(EXPORT_PLAN, RunRef(run_id))).graph)


@page("runs/{run_id}/package.zip")
async def package(visit: Visit, run_id: str) -> Response:
    stored = await visit.call(GET_PACKAGE, RunRef(run_id))
    return download(stored.name, stored.content)
