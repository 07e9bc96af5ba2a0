"""The table of tasks at work that a terminal shows under the lines of progress."""

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from treadle.contracts.journal import Event
from treadle.contracts.runs import RunView
from treadle.contracts.text import inert, one_line
from treadle.interfaces.cli.describing import usage_line

# What each event says of its task: its state, and its step. None takes it off the table.
CHANGES = {
    "task.started": ("preparing", ""),
    "task.queued": ("queued", "in the merge queue"),
    "task.checking": ("checking", ""),
    "task.undoing": ("undoing", ""),
    "task.paused": ("paused", ""),
    "gate.opened": ("waiting", "for an answer"),
    "task.succeeded": None,
    "task.failed": None,
    "task.cancelled": None,
    "task.reset": None,
}


class Board:
    def __init__(self, run: RunView) -> None:
        idle = ("pending", "succeeded", "failed", "blocked", "cancelled")
        self._rows = {
            id: (str(t.status), "") for id, t in run.tasks.items() if t.status not in idle
        }
        self._done = {id for id, task in run.tasks.items() if task.status == "succeeded"}
        self._total = run.task_count
        self._spinner = Spinner("dots")
        self.usage = run.usage
        self._console = Console(stderr=True)

    def show(self) -> None:
        # A new one each time: one that is started again erases the lines written meanwhile.
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def hide(self) -> None:
        self._live.stop()

    def observe(self, event: Event) -> None:
        if not (task := event.task):
            return
        if event.type == "task.succeeded":
            self._done.add(task)
        elif event.type in ("task.reopened", "task.reset"):
            self._done.discard(task)
        if event.type in CHANGES:
            if row := CHANGES[event.type]:
                self._rows[task] = row
            else:
                self._rows.pop(task, None)
        elif event.type == "turn.started":
            self._rows[task] = "reviewing" if event.data["review"] else "running", "starting"
        elif task in self._rows and event.type == "model.replied":
            calls = (f"{call['tool']} {call['arguments']}" for call in event.data["calls"])
            self._rows[task] = self._rows[task][0], ", ".join(calls) or "finishing"
        elif task in self._rows and event.type == "tool.finished":
            self._rows[task] = self._rows[task][0], f"thinking, after {event.data['tool']}"

    def draw(self) -> None:
        table = Table.grid(padding=(0, 2))
        room = max(self._console.height - 4, 1)
        width = self._console.width
        for task, (state, step) in list(self._rows.items())[:room]:
            step = inert(one_line(step, max(width - len(task) - 18, 10)))
            table.add_row(Text(f"  {task}", "bold"), Text(state, "cyan"), Text(step, "dim"))
        done = f"{len(self._done):,} of {self._total:,} done"
        self._spinner.update(text=Text(f"{done}; {usage_line(self.usage)}"))
        self._live.update(Group(table, self._spinner), refresh=True)
