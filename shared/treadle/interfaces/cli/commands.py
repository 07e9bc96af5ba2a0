"""The table of commands. Only the module of the one that runs is imported."""

from importlib import import_module

import click

# Each command's module, which has a click command of the same name. Help keeps this order.
COMMANDS = {
    "demo": "demo",
    "init": "preparing",
    "check": "preparing",
    "run": "starting",
    "do": "starting",
    "ask": "asking",
    "chat": "chat",
    "schedule": "schedules",
    "resume": "starting",
    "retry": "starting",
    "runs": "reading",
    "status": "reading",
    "events": "reading",
    "diff": "reading",
    "transcript": "reading",
    "attach": "attaching",
    "shell": "shell",
    "sessions": "steering",
    "messages": "steering",
    "usage": "steering",
    "goal": "asking",
    "export": "asking",
    "preview": "asking",
    "download": "asking",
    "approve": "deciding",
    "reject": "deciding",
    "answer": "deciding",
    "edit": "asking",
    "grant": "steering",
    "approvals": "steering",
    "steer": "steering",
    "send": "steering",
    "spawn": "steering",
    "detach": "steering",
    "archive": "steering",
    "cancel": "deciding",
    "reset": "deciding",
    "channels": "channels",
    "memory": "memory",
    "skills": "library",
    "agents": "library",
    "clean": "cleaning",
    "delete": "cleaning",
    "backup": "backups",
    "restore": "backups",
    "doctor": "doctor",
    "api": "api",
    "mcp": "mcp",
    "serve": "serving",
    "token": "serving",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            # So that click can suggest the nearest name.
            self.commands = {name: click.Command(name) for name in COMMANDS}
            return None
        command: click.Command = getattr(
            import_module(f"{__package__}.{COMMANDS[cmd_name]}"), cmd_name
        )
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="treadle", message="treadle %(version)s")
def treadle() -> None:
    """Runs teams of AI agents on real work and loses none of it."""
