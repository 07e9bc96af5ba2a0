"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click


def folded(_context: click.Context, _parameter: click.Parameter, id: str | None) -> str | None:
    """For an id in which letter case does not count."""
    return id and id.strip().lower()


PATH = click.Path(path_type=Path, readable=False)  # whoever opens it says what is wrong

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, and never prompt.")
run = click.argument("run", required=False)
gate = click.argument("gate", callback=folded)
graph = click.argument("graph", type=PATH)
repo = click.option(
    "--repo", metavar="DIR", help="The repository. Default: the one around this folder."
)
model = click.option("--model", metavar="PROVIDER:NAME", help="Use this model for all tasks.")
project = click.option(
    "--project",
    metavar="ID",
    expose_value=False,
    callback=lambda context, _, id: context.meta.update(project=id),
    help="The project on a server. Default: TREADLE_PROJECT, or your only one.",
)


def connecting(command: Callable[..., None]) -> Callable[..., None]:
    """The options of each command that can act on a server."""
    return project(as_json(command))
