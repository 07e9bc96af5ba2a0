"""A project's backlog: work that is written down and not yet started."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from treadle.contracts.api import Name, Operation
from treadle.contracts.operations import Accepted
from treadle.contracts.projects import InProject, ProjectRef, Removed
from treadle.contracts.records import View

MOST_ITEMS = 1_000  # that have not been started, in one project

Column = Literal["backlog", "ready"]
Number = Annotated[int, Meta(ge=1, le=10**9)]
Title = Annotated[Name, Meta(description="What is wanted, in one line.")]
Details = Annotated[str, Meta(max_length=10_000, description="The rest of the goal, in words.")]
State = Annotated[Column, Meta(description="`ready` says that it can be started as it is.")]


class ListItems(InProject, frozen=True):
    started: Annotated[bool, Meta(description="List those that were started instead.")] = False


class AddItem(ProjectRef, frozen=True):
    title: Title
    text: Details = ""
    state: State = "backlog"


class ItemRef(ProjectRef, frozen=True):
    item: Annotated[Number, Meta(description="The item's number.")]


class EditItem(ItemRef, frozen=True):
    title: Title
    text: Details = ""
    replaces: Annotated[
        Number | None, Meta(description="Refuse the change unless this revision is the latest.")
    ] = None


class MoveItem(ItemRef, frozen=True):
    state: State


class StartItem(ItemRef, frozen=True):
    workflow: Annotated[Name | None, Meta(description="Default: the coordinator picks.")] = None
    pull_request: Annotated[
        bool | None, Meta(description="Land the work by GitHub pull request. Default: as set.")
    ] = None


class ItemView(View, frozen=True):
    item: int
    title: str
    text: str
    state: Literal[Column, "started"]
    revision: int  # of its title and text
    created: datetime
    created_by: str
    run_id: str | None


class ItemPage(View, frozen=True):
    items: list[ItemView]
    next_cursor: str
    has_more: bool


_BACKLOG = "/projects/{project_id}/backlog"
_ITEM = f"{_BACKLOG}/{{item}}"

LIST_ITEMS = Operation(
    "backlog.list",
    f"GET {_BACKLOG}",
    ListItems,
    ItemPage,
    "read",
    "A project's backlog items that have not been started, the oldest first.",
    toolset="backlog",
)
GET_ITEM = Operation(
    "backlog.get",
    f"GET {_ITEM}",
    ItemRef,
    ItemView,
    "read",
    "A backlog item, with its run if it was started.",
    toolset="backlog",
)
ADD_ITEM = Operation(
    "backlog.add",
    f"POST {_BACKLOG}",
    AddItem,
    ItemView,
    "run",
    "Write down work for later. Nothing runs until the item is started.",
    toolset="backlog",
)
EDIT_ITEM = Operation(
    "backlog.edit",
    f"PUT {_ITEM}",
    EditItem,
    ItemView,
    "run",
    "Replace the title and text of a backlog item that has not been started.",
    toolset="backlog",
)
MOVE_ITEM = Operation(
    "backlog.move",
    f"POST {_ITEM}/move",
    MoveItem,
    ItemView,
    "run",
    "Move a backlog item between `backlog` and `ready`.",
    toolset="backlog",
)
DELETE_ITEM = Operation(
    "backlog.delete",
    f"DELETE {_ITEM}",
    ItemRef,
    Removed,
    "run",
    "Delete a backlog item. Its run, if it has one, goes on.",
    toolset="backlog",
)
START_ITEM = Operation(
    "backlog.start",
    f"POST {_ITEM}/start",
    StartItem,
    Accepted,
    "run",
    "Start a goal from a backlog item's title and text. An item has one run: a repeat names it.",
    accepts=True,
    toolset="backlog",
)
