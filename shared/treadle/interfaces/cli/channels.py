"""`treadle channels`: the chat platforms, who is paired on them, and their rooms."""

import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any

import click

from treadle.contracts import pairing as ops
from treadle.contracts.api import Caller, Out, Scope
from treadle.contracts.errors import BadInput
from treadle.contracts.identity import SCOPES
from treadle.contracts.text import one_line
from treadle.interfaces.cli import options
from treadle.interfaces.cli.connection import Connection, connected, is_remote
from treadle.interfaces.cli.home_service import home_service
from treadle.interfaces.cli.in_project import Project, in_project, listing_by_default
from treadle.interfaces.cli.output import show, show_json, tell
from treadle.interfaces.cli.signals import until_signalled
from treadle.interfaces.client.table import AnyOperation, Call, request_of
from treadle.platforms.local.settings import load_settings

Ask = Callable[..., Awaitable[Any]]  # an operation, and its fields

NONE = "There is no channel. The operator adds one to treadle.toml: see docs/channels.md."

channel = click.argument("channel", callback=lambda _context, _parameter, it: it.strip().lower())
any_channel = click.option("--channel", help="Everyone's on this channel. For platform admins.")


@listing_by_default
def channels() -> None:
    """Chat platforms: their health, who is paired on them, and their rooms."""


@channels.command("list")
@options.as_json
def list_channels(as_json: bool) -> None:
    """Each channel's state and last error."""

    async def command(ask: Ask) -> None:
        found = await ask(ops.LIST_CHANNELS)
        _print(as_json, found, [_channel_lines(it) for it in found.channels], NONE)

    _asking(command)


@channels.command()
@channel
@options.as_json
def check(channel: str, as_json: bool) -> None:
    """Try a channel's settings and credentials with its platform."""

    async def command(ask: Ask) -> None:
        view = await ask(ops.CHECK_CHANNEL, channel=channel)
        _print(as_json, view, [f"{view.channel}: {view.kind} knows the bot {view.bot}"])

    _asking(command)


@channels.command()
@channel
@options.as_json
def register(channel: str, as_json: bool) -> None:
    """Have the platform send webhooks to the server, or stop them if the channel connects."""

    async def command(ask: Ask) -> None:
        done = await ask(ops.REGISTER_CHANNEL, channel=channel)
        _print(as_json, done, [done.text])

    _asking(command)


@channels.command()
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    type=click.Choice(SCOPES, case_sensitive=False),
    help="What the account may do. Can be repeated. Default: all of yours.",
)
@click.option("--account", metavar="ID", help="The only chat account that may use the code.")
@click.option("--for", "principal", metavar="ID", help="Another principal. For platform admins.")
@options.as_json
def pair(
    scopes: tuple[Scope, ...], account: str | None, principal: str | None, as_json: bool
) -> None:
    """Print a one-time code. The chat account that sends it to the bot then acts as you."""

    async def command(ask: Ask) -> None:
        fields = {"scopes": sorted(set(scopes)) or None, "account": account}
        if principal:
            made = await ask(ops.CREATE_CODE_FOR, principal_id=principal.strip(), **fields)
        else:
            made = await ask(ops.CREATE_CODE, **fields)
        if not made.channels:
            raise BadInput(NONE)
        _print(as_json, made, [made.code])
        tell(
            f"Send it to the bot in a direct message, on {' or '.join(made.channels)}, by "
            f"{_local(made.expires_at)}. It works once, with the scopes {', '.join(made.scopes)}."
        )

    _asking(command)


@channels.command()
@any_channel
@options.as_json
def pairings(channel: str | None, as_json: bool) -> None:
    """List the chat accounts that act as you."""

    async def command(ask: Ask) -> None:
        listing = (
            partial(ask, ops.LIST_CHANNEL_PAIRINGS, channel=channel)
            if channel
            else partial(ask, ops.LIST_PAIRINGS)
        )
        found = await _all(listing, "pairings")
        lines = [
            f"{it.pairing_id}  {it.channel}  {one_line(f'{it.account} {it.account_name}')}  "
            f"as {it.principal_id}  {','.join(it.scopes)}  since {_local(it.created_at)}"
            for it in found
        ]
        _print(as_json, {"pairings": found}, lines, "There are none. See: treadle channels pair")

    _asking(command)


@channels.command()
@click.argument("pairing")
@click.option("--channel", help="Anyone's on this channel. For platform admins.")
@options.as_json
def unpair(pairing: str, channel: str | None, as_json: bool) -> None:
    """Stop a chat account from acting as you, at once."""

    async def command(ask: Ask) -> None:
        id = pairing.strip().lower()
        if channel:
            done = await ask(ops.REMOVE_CHANNEL_PAIRING, channel=channel, pairing_id=id)
        else:
            done = await ask(ops.REMOVE_PAIRING, pairing_id=id)
        _print(as_json, done, [], "Unpaired.")

    _asking(command)


@channels.command()
@channel
@options.as_json
def undelivered(channel: str, as_json: bool) -> None:
    """List the replies that wait for another try, and those that were given up."""

    async def command(ask: Ask) -> None:
        found = await _all(partial(ask, ops.LIST_UNDELIVERED, channel=channel), "deliveries")
        lines = [
            f"{it.conversation_id}  {'delayed until' if it.status == 'delayed' else 'failed at'} "
            f"{_local(it.at)}  {one_line(it.reason, 1000)}"
            for it in found
        ]
        _print(as_json, {"deliveries": found}, lines, "There are none.")

    _asking(command)


@channels.command()
@options.connecting
def rooms(as_json: bool) -> None:
    """List the rooms that are bound to a project."""

    async def command(project: Project) -> None:
        found = await _all(partial(project.call, ops.LIST_ROOMS), "rooms")
        lines = [f"{it.channel}  {one_line(it.room, 200)}  bound by {it.bound_by}" for it in found]
        advice = f"There are none. Say to the bot in a room: !bind {project.id}"
        _print(as_json, {"rooms": found}, lines, advice)

    in_project(command)


# A Telegram group's id starts with a minus.
@channels.command(context_settings={"ignore_unknown_options": True})
@channel
@click.argument("room")
@options.connecting
def bind(channel: str, room: str, as_json: bool) -> None:
    """Let everyone in a room see what the assistant says there about a project."""

    async def command(project: Project) -> None:
        view = await project.call(ops.BIND_ROOM, channel=channel, room=room)
        _print(as_json, view, [], f"The room {view.room} is bound to {project.id}.")

    in_project(command)


@channels.command(context_settings={"ignore_unknown_options": True})
@channel
@click.argument("room")
@options.connecting
def unbind(channel: str, room: str, as_json: bool) -> None:
    """Send a project's results to whoever asked, and no longer to a room."""

    async def command(project: Project) -> None:
        done = await project.call(ops.UNBIND_ROOM, channel=channel, room=room)
        was = "is no longer" if done.removed else "was not"
        _print(as_json, done, [], f"The room {room} {was} bound to {project.id}.")

    in_project(command)


def channel_checks() -> dict[str, Callable[[], Awaitable[str]]]:
    """For `treadle doctor`: one for each channel in this machine's settings."""

    async def tried(name: str) -> str:
        async def command(ask: Ask) -> str:
            view = await ask(ops.CHECK_CHANNEL, channel=name)
            state = view.webhook_url or view.state.replace("stopped", "start it: treadle serve")
            return f"{view.kind} knows the bot {view.bot}; {state}"

        return await _as_operator(command)

    return {f"channel {name}": partial(tried, name) for name in load_settings(os.environ).channels}


def _asking(command: Callable[[Ask], Awaitable[None]]) -> None:
    async def on_server(connection: Connection) -> None:
        await command(partial(_ask, connection.send))

    if is_remote():
        connected(on_server)
    else:
        raise click.exceptions.Exit(until_signalled(lambda: _as_operator(command)) or 0)


async def _as_operator(command: Callable[[Ask], Awaitable[Out]]) -> Out:
    async with home_service() as local:
        caller = Caller(await local.service.identity.ensure_owner(), operator=True)
        return await command(partial(_ask, partial(local.service.call, caller)))


async def _ask(send: Call, operation: AnyOperation, /, **fields: Any) -> Any:
    return await send(operation, request_of(operation, fields))


async def _all(listing: Ask, field: str) -> list[Any]:
    found, cursor, more = [], "", True
    while more:
        page = await listing(cursor=cursor, limit=200)
        found += getattr(page, field)
        cursor, more = page.next_cursor, page.has_more
    return found


def _print(as_json: bool, whole: object, lines: list[str], otherwise: str = "") -> None:
    if as_json:
        show_json(whole)
    elif lines:
        show("\n".join(lines))
    else:
        tell(otherwise)


def _channel_lines(view: ops.ChannelView) -> str:
    facts = view.channel, view.kind, view.state, view.bot and f"as {view.bot}", view.webhook_url
    line = "  ".join(filter(None, facts))
    if view.last_error and view.last_error_at:
        line += f"\n  last error, {_local(view.last_error_at)}: {one_line(view.last_error, 1000)}"
    return line


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"
