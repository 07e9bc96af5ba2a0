"""Each feature through each interface, in a home of a usual size and in one of ten times it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from scripts.benchmarks import work
from scripts.benchmarks.interfaces import served_home
from scripts.benchmarks.rig import Growth, in_turns
from tests.support.server import graph_text
from treadle.contracts import backlog, chat, knowledge, schedules, sessions
from treadle.contracts import operations as ops
from treadle.contracts.api import Operation

ROUNDS, COMMAND_ROUNDS = 7, 1
TEXT = "What changed in the release notes since last week, and who should I tell about it?"


class Feature(NamedTuple):
    """`{name}` in a field, a command or a page is what `fill` made under that name."""

    name: str
    operation: Operation
    fields: dict
    command: str | None = None  # None: `treadle api`
    page: str | None = None
    by: tuple[str, ...] = ("HTTP", "MCP", "Queue")


WIDE, LONG, PROJECT = {"run_id": "{wide}"}, {"run_id": "{long}"}, {"project_id": "{project}"}
TALK = {"conversation": "talk"}
FEATURES = (
    Feature("Status of a run of 50 tasks", ops.GET_RUN, WIDE, "status {wide}", "runs/{wide}"),
    Feature(
        "Its journal: a page, or all in the CLI",
        *(ops.READ_JOURNAL, WIDE, "events {wide}", "runs/{wide}/journal"),
    ),
    Feature(
        "Its usage by task", sessions.READ_USAGE, WIDE | {"by": "task"}, page="runs/{wide}/usage"
    ),
    Feature("Its sessions", sessions.LIST_SESSIONS, WIDE, page="runs/{wide}/timeline"),
    Feature(
        "A transcript of 20 steps",
        *(ops.GET_TRANSCRIPT, LONG | {"session": "t0@1"}),
        *("transcript t0 {long}", "runs/{long}/tasks/t0"),
    ),
    Feature(
        "A diff of 30 files",
        *(ops.DIFF_RUN, {"run_id": "{change}"}, "diff {change}", "runs/{change}/changes"),
    ),
    Feature("List 30 runs", ops.LIST_RUNS, PROJECT, page="projects/{project}/runs"),
    Feature("List a backlog of 30", backlog.LIST_ITEMS, PROJECT, page="projects/{project}"),
    Feature(
        "Add to that backlog",
        backlog.ADD_ITEM,
        PROJECT | {"title": "Mend it"},
    ),
    Feature(
        "Context from 100 memories",
        *(knowledge.GET_CONTEXT, PROJECT | {"about": TEXT}),
    ),
    Feature("List 10 schedules", schedules.LIST_SCHEDULES, {"everyone": True}, page="schedules"),
    Feature("Read a chat of 20 turns", chat.READ_CHAT, TALK, page="chat/talk", by=("HTTP",)),
)


def ask(home):
    number = home.http(chat.SEND_CHAT, **TALK, text=TEXT)["number"]
    while not home.http(chat.FOLLOW_CHAT, **TALK, cursor=number)["messages"]:
        pass


def fill(home):
    made = {"wide": work.run_shape("fan", 50, home), "long": work.run_long_turn(20, home)}
    files = f"for n in $(seq {home.size(30)}); do seq $n $((n + 20)) > $n.txt; done"
    made["change"] = home.owner.start_run(home.project(True), {"id": "a", "run": files})
    home.owner.wait(made["change"], "waiting")
    made["project"] = project = home.project()
    for n in range(home.size(30)):
        graph = graph_text({"id": "a", "description": "Answer."})
        last = home.http(ops.START_RUN, project_id=project, graph=graph)["run_id"]
        home.http(backlog.ADD_ITEM, project_id=project, title=f"Item {n}", text=TEXT)
        if n % 10 == 9:  # a server takes only so many at once
            home.wait_for_end(last)
    for n in range(home.size(100)):
        home.http(knowledge.ADD_RECORD, project_id=project, title=f"Fact {n}", text=f"{n}. {TEXT}")
    for _ in range(home.size(10)):
        home.http(schedules.CREATE_SCHEDULE, every="1d", prompt=TEXT)
    for _ in range(home.size(20)):
        ask(home)
    return made


def ways(feature, home, made) -> dict[str, Callable]:
    given = feature.fields.items()
    fields = {name: it.format(**made) if isinstance(it, str) else it for name, it in given}
    found = {by: partial(home.by[by], feature.operation, **fields) for by in feature.by}
    if feature.command:
        found["CLI"] = partial(home.treadle, *feature.command.format(**made).split())
    else:
        found["CLI"] = partial(home.api_command, feature.operation, **fields)
    if feature.page:
        found["Console"] = partial(home.console, feature.page.format(**made))
    return found


def timed(usual, ten):
    """A server's first answer may load a module, and the median leaves that out."""
    return {
        by: in_turns((usual[by], ten[by]), COMMAND_ROUNDS if by == "CLI" else ROUNDS)
        for by in usual
    }


def features(folder, scale):
    with (
        served_home(folder / "usual", scale) as usual,
        served_home(folder / "ten", 10 * scale) as ten,
    ):
        filled = {home: fill(home) for home in (usual, ten)}
        for feature in FEATURES:
            yield Growth(feature.name, timed(*(ways(feature, *it) for it in filled.items())))
        talking = [
            {
                "HTTP": partial(ask, home),
                "CLI": partial(home.treadle, "chat", "-c", "talk", "-m", TEXT),
            }
            for home in filled
        ]
        yield Growth("Get a reply in that chat", timed(*talking))
