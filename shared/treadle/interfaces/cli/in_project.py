"""Commands that are not about a run: on a server, or on this machine's state."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import click

from treadle.contracts.api import LOCAL_PROJECT, In, Operation, Out
from treadle.interfaces.cli.connection import Connection, connected, is_remote, named_project
from treadle.interfaces.cli.home_service import as_operator, home_service
from treadle.interfaces.cli.signals import until_signalled
from treadle.interfaces.client.table import AnyOperation, Call, request_of

Ask = Callable[..., Awaitable[Any]]  # an operation, and its fields


class Project(NamedTuple):
    id: str
    send: Call

    async def call(self, operation: Operation[In, Out], /, **fields: Any) -> Out:
        answer: Out = await _ask(self.send, operation, **{"project_id": self.id} | fields)
        return answer


def in_project(command: Callable[[Project], Awaitable[None]]) -> None:
    if is_remote():

        async def on_server(connection: Connection) -> None:
            await command(Project(await connection.project(), connection.send))

        connected(on_server)
    else:
        _here(lambda send: command(Project(named_project() or LOCAL_PROJECT, send)))


def in_no_project(command: Callable[[Ask], Awaitable[None]]) -> None:
    """So that someone with several projects on a server need not choose one."""
    if is_remote():
        connected(lambda connection: command(asking(connection.send)))
    else:
        _here(lambda send: command(asking(send)))


def asking(send: Call) -> Ask:
    return partial(_ask, send)


async def _ask(send: Call, operation: AnyOperation, /, **fields: Any) -> Any:
    return await send(operation, request_of(operation, fields))


def _here(command: Callable[[Call], Awaitable[None]]) -> None:
    async def session() -> None:
        async with home_service() as local:
            await command(await as_operator(local))

    raise click.exceptions.Exit(until_signalled(session) or 0)


class _ListingByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def listing_by_default(function: Callable[..., None]) -> click.Group:
    return click.group(cls=_ListingByDefault)(function)
