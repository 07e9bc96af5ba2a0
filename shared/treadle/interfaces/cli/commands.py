"""The table of commands. Only the module of the one that runs is imported."""

from importlib import import_module

import click

# Each command's module, which has a click command of the same name. Help describes the first
# group, and only names the others.
GROUPS = {
    "Start here": {
        "demo": "demo",
        "init": "preparing",
        "do": "starting",
        "ask": "asking",
        "run": "starting",
        "status": "reading",
        "approve": "deciding",
        "resume": "starting",
        "chat": "chat",
        "serve": "serving",
        "doctor": "doctor",
    },
    "Runs": {"check": "preparing", "retry": "starting", "cancel": "deciding", "reset": "deciding"},
    "Reading": {
        **dict.fromkeys(("runs", "diff", "events", "transcript"), "reading"),
        **dict.fromkeys(("usage", "sessions", "messages"), "listing"),
    },
    "Gates": {
        **dict.fromkeys(("reject", "answer"), "deciding"),
        **dict.fromkeys(("grant", "approvals"), "granting"),
    },
    "Goals": dict.fromkeys(("goal", "edit", "export", "preview", "download"), "asking"),
    "Steering": {
        "attach": "attaching",
        "shell": "shell",
        **dict.fromkeys(("steer", "send", "spawn", "detach", "archive"), "steering"),
    },
    "Projects": {"memory": "memory", "skills": "library", "agents": "library"},
    "Assistant": {"schedule": "schedules", "channels": "channels"},
    "Storage": {
        **dict.fromkeys(("clean", "delete"), "cleaning"),
        **dict.fromkeys(("backup", "restore"), "backups"),
    },
    "Programs": {"token": "serving", "api": "api", "mcp": "mcp"},
}
COMMANDS = {name: module for group in GROUPS.values() for name, module in group.items()}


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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        (first, names), *others = GROUPS.items()
        described = ((name, self.get_command(ctx, name)) for name in names)
        with formatter.section(first):
            formatter.write_dl([(name, it.get_short_help_str(100)) for name, it in described if it])
        with formatter.section("More"):
            formatter.write_dl([(title, ", ".join(group)) for title, group in others])
        formatter.write_paragraph()
        formatter.write_text("To see what one does, and its flags: treadle COMMAND --help")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="treadle", message="treadle %(version)s")
def treadle() -> None:
    """Runs teams of AI agents on real work and loses none of it."""
