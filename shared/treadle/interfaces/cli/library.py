"""`treadle skills` and `treadle agents`: a project's library."""

import os
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from treadle.contracts import library_operations as ops
from treadle.contracts.errors import BadInput
from treadle.contracts.graph import Role
from treadle.graphs.faults import shortened
from treadle.graphs.files import read_text
from treadle.interfaces.cli import options
from treadle.interfaces.cli.in_project import Project, in_project, listing_by_default
from treadle.interfaces.cli.output import show, show_json, tell

MOST_INSTRUCTION_BYTES = 80 * 2**10
name_argument = click.argument("name")


@listing_by_default
def skills() -> None:
    """Manage the skills that the project's agents can load."""


@skills.command("list")
@options.connecting
def list_skills(as_json: bool) -> None:
    """List the skills."""
    _list("skill", "Add one with: treadle skills add FOLDER", as_json)


@skills.command("add")
@click.argument("source", metavar="FOLDER|URL")
@click.option("--ref", help="Read from git: this branch, tag or whole commit id.")
@click.option("--folder", default="", help="The skill's folder in the repository.")
@options.connecting
def add_skill(source: str, ref: str | None, folder: str, as_json: bool) -> None:
    """Add or replace a skill, from a folder with a SKILL.md or from a git repository."""
    from treadle.owners.projects.library import sources
    from treadle.platforms.local.git.command import run_git

    is_here = os.path.exists(source) or ":" not in source
    if is_here and not ref:
        files = sources.from_folder(Path(source, folder))
    else:
        repository = os.path.abspath(source) if is_here else source
        files, _ = sources.from_git(
            run_git, repository, ref or "HEAD", folder, follow_redirects=True
        )

    async def command(project: Project) -> None:
        item = await project.call(ops.UPLOAD_SKILL, files=files)
        show_json(item) if as_json else show(f"Saved the skill {item.name}.")

    in_project(command)


@skills.command("show")
@name_argument
@options.connecting
def show_skill(name: str, as_json: bool) -> None:
    """Show a skill's instructions and files."""

    async def command(project: Project) -> None:
        skill = await project.call(ops.GET_SKILL, name=name)
        text = f"{skill.instructions.rstrip()}\n\nFiles: {', '.join(skill.files)}"
        show_json(skill) if as_json else show(text)

    in_project(command)


@skills.command("remove")
@name_argument
@options.connecting
def remove_skill(name: str, as_json: bool) -> None:
    """Remove a skill. Runs that have started keep it."""
    _remove("skill", ops.GET_SKILL, name, as_json)


@listing_by_default
def agents() -> None:
    """Manage the named agents that a task can give as its role."""


@agents.command("list")
@options.connecting
def list_agents(as_json: bool) -> None:
    """List the named agents."""
    _list("agent", "Add one with: treadle agents set NAME --instructions TEXT", as_json)


@agents.command("set")
@name_argument
@click.option("--description", help="What it is for. A planner chooses by this.")
@click.option("--instructions", help="Its system prompt.")
@click.option("--file", type=options.PATH, help="Read the instructions from this file.")
@click.option(
    "--role",
    type=click.Choice(get_args(Role), case_sensitive=False),
    help="A built-in role to start from.",
)
@click.option("--model", metavar="PROVIDER:NAME", help="Unless the task names one.")
@click.option("--harness", help="Such as claude_code or copilot. Default: builtin.")
@click.option("--tools", metavar="A,B", help="Only these built-in tools.")
@click.option("--skills", metavar="A,B", help='Only these skills. "" is none.')
@click.option("--mcp-servers", metavar="A,B", help='Only these MCP servers. "" is none.')
@click.option("--ask-before", metavar="A,B", help="Patterns of tools that need approval.")
@click.option("--spawn", is_flag=True, help="It may start child sessions.")
@click.option("--proposes", is_flag=True, help="It may propose memories.")
@options.connecting
def set_agent(name: str, file: Path | None, as_json: bool, **given: Any) -> None:
    """Add a named agent, or replace the whole of one."""
    agent = {key: value for key, value in given.items() if value is not None}
    for key in agent.keys() & {"tools", "skills", "mcp_servers", "ask_before"}:
        agent[key] = agent[key].replace(",", " ").split()
    if file:
        if "instructions" in agent:
            raise BadInput("Give --instructions or --file, and not both.")
        text = read_text(file, MOST_INSTRUCTION_BYTES)
        agent["instructions"] = text.replace("\r\n", "\n").strip()

    async def command(project: Project) -> None:
        item = await project.call(ops.SET_AGENT, name=name, agent=agent)
        show_json(item) if as_json else show(f"Saved. Use it in a task, as role: {item.name}")

    in_project(command)


@agents.command("show")
@name_argument
@options.connecting
def show_agent(name: str, as_json: bool) -> None:
    """Show a named agent."""

    async def command(project: Project) -> None:
        view = await project.call(ops.GET_AGENT, name=name)
        fields = {"name": view.name} | msgspec.to_builtins(view.agent)
        instructions = fields.pop("instructions", "")
        lines = [f"{k}: {', '.join(v) if isinstance(v, tuple) else v}" for k, v in fields.items()]
        show_json(view) if as_json else show("\n".join([*lines, "", instructions]).strip())

    in_project(command)


@agents.command("remove")
@name_argument
@options.connecting
def remove_agent(name: str, as_json: bool) -> None:
    """Remove a named agent. Runs that have started keep it."""
    _remove("agent", ops.GET_AGENT, name, as_json)


def _list(kind: ops.ItemKind, advice: str, as_json: bool) -> None:
    async def command(project: Project) -> None:
        page = await project.call(ops.LIST_LIBRARY, kind=kind, limit=ops.MOST_OF_A_KIND)
        if as_json:
            show_json(page)
            return
        if not page.items:
            tell(f"There are none. {advice}")
            return
        width = max(len(item.name) for item in page.items)
        for item in page.items:
            show(f"{item.name:<{width}}  {shortened(' '.join(item.description.split()))}".rstrip())

    in_project(command)


def _remove(kind: ops.ItemKind, get: Any, name: str, as_json: bool) -> None:
    async def command(project: Project) -> None:
        item = await project.call(get, name=name)  # which says so if the name is mistyped
        removed = await project.call(ops.REMOVE_ITEM, kind=kind, name=item.name)
        show_json(removed) if as_json else show(f"Removed the {kind} {item.name}.")

    in_project(command)
