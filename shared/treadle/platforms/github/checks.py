"""A commit's check runs and statuses, and what a failed one said."""

import re

from treadle.contracts.forge import Check, CheckStatus
from treadle.contracts.text import clip
from treadle.platforms.github import shapes
from treadle.platforms.github.api import Api

CONCLUSIONS: dict[str | None, CheckStatus] = {
    **dict.fromkeys(("success", "neutral", "skipped"), "passed"),
    **dict.fromkeys(("failure", "timed_out", "startup_failure"), "failed"),
}
STATES: dict[str, CheckStatus] = {"success": "passed", "failure": "failed", "error": "failed"}
NAME_BYTES, PART_BYTES, LOG_CHARACTERS = 200, 3_000, 6_000
MOST_ANNOTATIONS = 30
ACTIONS = "github-actions"
_NOISE = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*m|\r")  # times, colours


async def checks_of(api: Api, repo: str, commit: str) -> tuple[Check, ...]:
    at = f"{repo}/commits/{commit}"
    runs = await api.pages(f"{at}/check-runs", shapes.CheckRuns, filter="latest")
    statuses = await api.pages(f"{at}/status", shapes.Statuses)
    return (
        *(_of_run(run) for page in runs for run in page.check_runs),
        *(_of_status(status) for page in statuses for status in page.statuses),
    )


def _of_run(run: shapes.CheckRun) -> Check:
    status = CONCLUSIONS.get(run.conclusion, "stopped") if run.status == "completed" else "pending"
    return Check(clip(run.name, NAME_BYTES), status, str(run.id))


def _of_status(status: shapes.Status) -> Check:
    said = "\n".join(filter(None, (status.description, status.target_url)))
    state = STATES.get(status.state, "pending")
    return Check(clip(status.context, NAME_BYTES), state, summary=clip(said, PART_BYTES))


async def output_of(api: Api, repo: str, check: Check) -> str:
    if not check.id:
        return check.summary
    run = await api.get(f"{repo}/check-runs/{check.id}", shapes.CheckRun)
    output = run.output or shapes.CheckOutput()
    parts = [output.title, output.summary, output.text]
    if output.annotations_count:
        path = f"{repo}/check-runs/{run.id}/annotations?per_page=100"
        notes = await api.get(path, list[shapes.Annotation])
        notes.sort(key=lambda note: note.annotation_level != "failure")
        lines = (f"{it.path}:{it.start_line}: {it.message}" for it in notes[:MOST_ANNOTATIONS])
        parts.append("\n".join(lines))
    parts = [clip(part, PART_BYTES) for part in parts if part]
    if run.app and run.app.slug == ACTIONS:  # its check runs are its jobs, and say little
        parts.append(_to_last_error(await api.download(f"{repo}/actions/jobs/{run.id}/logs")))
    return "\n\n".join(filter(None, parts))


def _to_last_error(log: str) -> str:
    """After that, a job only cleans up."""
    before, mark, after = _NOISE.sub("", log).rpartition("##[error]")
    return (before + mark + after.partition("\n")[0] if mark else after)[-LOG_CHARACTERS:]
