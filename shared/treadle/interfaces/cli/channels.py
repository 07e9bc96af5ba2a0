"""`treadle channels`: the chat platforms, who is paired on them, and their rooms."""

from datetime import datetime

import click

from treadle.contracts import pairing as ops
from treadle.contracts.api import Scope
from treadle.contracts.errors import BadInput
from treadle.contracts.identity import SCOPES
from treadle.contracts.text import one_line
from treadle.interfaces.cli import options
from treadle.interfaces.cli.in_project import (
    Ask,
    Project,
    in_no_project,
    in_project,
    listing_by_default,
)
from treadle.interfaces.cli.output import show, show_json, tell
from treadle.interfaces.cli.paging import whole

NONE = "There is no channel. The operator adds one to treadle.toml: see docs/channels.md."

channel = click.argument("channel", callback=options.folded)
any_channel = click.option(
    "--channel", callback=options.folded, help="Anyone's on this channel. For platform admins."
)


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

    in_no_project(command)


@channels.command()
@channel
@options.as_json
def check(channel: str, as_json: bool) -> None:
    """Try a channel's settings and credentials with its platform."""

    async def command(ask: Ask) -> None:
        view = await ask(ops.CHECK_CHANNEL, channel=channel)
        _print(as_json, view, [f"{view.channel}: {view.kind} knows the bot {view.bot}"])

    in_no_project(command)


@channels.command()
@channel
@options.as_json
def register(channel: str, as_json: bool) -> None:
    """Have the platform send webhooks to the server, or stop them if the channel connects."""

    async def command(ask: Ask) -> None:
        done = await ask(ops.REGISTER_CHANNEL, channel=channel)
        _print(as_json, done, [done.text])

    in_no_project(command)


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

    in_no_project(command)


@channels.command()
@any_channel
@options.as_json
def pairings(channel: str | None, as_json: bool) -> None:
    """List the chat accounts that act as you."""

    async def command(ask: Ask) -> None:
        if channel:
            page = await whole(ask, ops.LIST_CHANNEL_PAIRINGS, "pairings", channel=channel)
        else:
            page = await whole(ask, ops.LIST_PAIRINGS, "pairings")
        found = page.pairings
        lines = [
            f"{it.pairing_id}  {it.channel}  {one_line(f'{it.account} {it.account_name}')}  "
            f"as {it.principal_id}  {','.join(it.scopes)}  since {_local(it.created_at)}"
            for it in found
        ]
        _print(as_json, {"pairings": found}, lines, "There are none. See: treadle channels pair")

    in_no_project(command)


@channels.command()
@click.argument("pairing", callback=options.folded)
@any_channel
@options.as_json
def unpair(pairing: str, channel: str | None, as_json: bool) -> None:
    """Stop a chat account from acting as you, at once."""

    async def command(ask: Ask) -> None:
        if channel:
            done = await ask(ops.REMOVE_CHANNEL_PAIRING, channel=channel, pairing_id=pairing)
        else:
            done = await ask(ops.REMOVE_PAIRING, pairing_id=pairing)
        _print(as_json, done, [], "Unpaired.")

    in_no_project(command)


@channels.command()
@channel
@options.as_json
def undelivered(channel: str, as_json: bool) -> None:
    """List the replies that wait for another try, and those that were given up."""

    async def command(ask: Ask) -> None:
        found = (await whole(ask, ops.LIST_UNDELIVERED, "deliveries", channel=channel)).deliveries
        lines = [
            f"{it.conversation_id}  {'delayed until' if it.status == 'delayed' else 'failed at'} "
            f"{_local(it.at)}  {one_line(it.reason, 1000)}"
            for it in found
        ]
        _print(as_json, {"deliveries": found}, lines, "There are none.")

    in_no_project(command)


@channels.command()
@options.connecting
def rooms(as_json: bool) -> None:
    """List the rooms that are bound to a project."""

    async def command(project: Project) -> None:
        found = (await whole(project.call, ops.LIST_ROOMS, "rooms")).rooms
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
