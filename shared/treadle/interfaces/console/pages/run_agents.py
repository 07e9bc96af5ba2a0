"""A task's conversations, and the box that steers its agent."""

from collections.abc import Sequence
from contextlib import suppress

from starlette.responses import Response

from treadle.contracts.errors import NotFound
from treadle.contracts.operations import GET_RUN, GET_TRANSCRIPT, RunRef, SessionRef
from treadle.contracts.sessions import LIST_SESSIONS, ListSessions
from treadle.contracts.turns import AnyStep
from treadle.interfaces.console.downloads import download
from treadle.interfaces.console.routing import Values, Visit, page, url
from treadle.interfaces.console.runs.conversation import entries_of
from treadle.interfaces.console.runs.frame import Natural, ended_authors, open_run
from treadle.interfaces.console.wording import urgency
from treadle.interfaces.gateway.oauth.browser import go_to

FIRST_SHOWN, MOST_SHOWN = 50, 200
NEIGHBOURS = 12


@page("runs/{run_id}/tasks")
async def busiest(visit: Visit, run_id: str) -> Response:
    tasks = (await visit.call(GET_RUN, RunRef(run_id))).tasks
    id = min(tasks, key=lambda id: (not tasks[id].attempts, urgency(tasks[id].status)))
    return go_to(url("runs", run_id, "tasks", id))


@page("runs/{run_id}/tasks/{id}", "run/task.html")
async def task(visit: Visit, run_id: str, id: str) -> Values:
    run, values = await open_run(visit, run_id)
    if id not in run.tasks:
        raise NotFound(f'Run {run_id} has no task "{id}".')
    sessions = (await visit.call(LIST_SESSIONS, ListSessions(run_id, id))).sessions
    latest = f"{id}@{run.tasks[id].attempts}"
    name = visit.query("session", latest)
    steps: Sequence[AnyStep] = ()
    with suppress(NotFound):  # it has not begun
        steps = (await visit.call(GET_TRANSCRIPT, SessionRef(run_id, name))).steps
    entries = entries_of(steps)
    start = max(len(entries) - FIRST_SHOWN, 0) + 1
    if visit.query("of", name) == name:  # else a new attempt has begun, and the page moves to it
        start = visit.query("from", start, Natural) or 1
    if entries:  # a refresh must not take away what the person is reading
        place = {"session": visit.query("session", ""), "from": start, "of": name}
        values["pinned"] = url("runs", run_id, "tasks", id, **place)
    ids = list(run.tasks)
    first = max(min(ids.index(id) - NEIGHBOURS, len(ids) - 2 * NEIGHBOURS), 0)
    return values | {
        "id": id,
        "task": run.tasks[id],
        "name": name,
        "takes_follow_up": name == latest and id in ended_authors(run, values["goal"]),
        "sessions": sessions,
        "session": next((it for it in sessions if it.session == name), None),
        "entries": entries[start - 1 : start - 1 + MOST_SHOWN],
        "earlier": start > 1 and max(start - FIRST_SHOWN, 1),
        "later": start + MOST_SHOWN <= len(entries) and start + MOST_SHOWN,
        "neighbours": ids[first : first + 2 * NEIGHBOURS],
    }


@page("runs/{run_id}/sessions/{session}/picture")
async def picture(visit: Visit, run_id: str, session: str) -> Response:
    """One that a tool call gave to the model."""
    entries = entries_of((await visit.call(GET_TRANSCRIPT, SessionRef(run_id, session))).steps)
    with suppress(IndexError):
        call = entries[visit.query("entry", 0, Natural)].calls[visit.query("call", 0, Natural)]
        if call.answer and (image := call.answer.result.image):
            return download(image.media_type.replace("/", "."), image.data, image.media_type)
    raise NotFound("That call gave no picture.")
