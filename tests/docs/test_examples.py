"""Each block of the manual goes to the product's own reader. One with no reader fails."""

import json
import re
import subprocess
import tomllib

import msgspec
import pytest
import yaml

from tests.support.manual import BLOCKS, ROOT, example
from treadle.agent.models.script_file import read_script
from treadle.agent.tools import builtin_tool
from treadle.contracts.access import Configuration
from treadle.contracts.channel import CHANNEL_KINDS
from treadle.contracts.chat_tools import CHAT_TOOLS
from treadle.contracts.journal import Event
from treadle.contracts.knowledge import MEMORY_PROVIDERS
from treadle.contracts.library_operations import SkillFile
from treadle.contracts.planning import Outcome, WorkPlan
from treadle.contracts.runs import RunView, WorkstreamView
from treadle.graphs.loading import parse_file, parse_graph
from treadle.interfaces.cli.commands import COMMANDS
from treadle.interfaces.console.rendering import TEMPLATES
from treadle.interfaces.problems import ProblemDocument
from treadle.interfaces.queue.envelope import read_command
from treadle.owners.projects.library.skills import read_skill
from treadle.planning.outcomes import outcome_faults
from treadle.planning.plans import plan_faults
from treadle.planning.rules import Bounds
from treadle.planning.workflows import built_in, parse_workflow
from treadle.platforms.chat.kinds import find_kind
from treadle.platforms.local.settings import parse_settings


def graph(text):
    """An excerpt may leave out the two keys that every graph needs."""
    for key, value in ("name", "excerpt"), ("tasks", "[{id: a}]"):
        if not re.search(f"^{key}:", text, re.MULTILINE):
            text += f"\n{key}: {value}"
    parse_graph(text, "graph.yaml")


def toml(text):
    if project := tomllib.loads(text).get("project"):
        assert set(project["entry-points"]) <= {CHAT_TOOLS, CHANNEL_KINDS, MEMORY_PROVIDERS}
        return
    for channel in parse_settings(text, "treadle.toml").channels.values():
        if channel.options:  # finding a kind imports its SDK, which is slow
            msgspec.convert(channel.options, find_kind(channel.kind).settings)


def script(path):
    for replies in read_script(path).values():
        for reply in replies:
            for tool, arguments in reply.calls:
                builtin_tool(tool, arguments)


def tool_calls(text):
    for call in yaml.safe_load(text):
        builtin_tool(*call.popitem())


def outcome(text):
    bounds = Bounds(workflows=built_in())
    return parse_file(Outcome, lambda it: outcome_faults(it, bounds), text, "outcome.yaml")


def plan(text):
    wanted = outcome(example("goals.md#the-outcome", "yaml"))
    workflow = built_in()[wanted.workflow]
    parse_file(WorkPlan, lambda it: plan_faults(it, wanted, workflow, Bounds()), text, "plan.yaml")


def main_fields_of(record):
    return lambda text: fits(json.loads(text), msgspec.inspect.type_info(record))


def fits(value, kind):
    """An answer's example may leave fields out, but may make none up."""
    kinds = msgspec.inspect
    match kind, value:
        case kinds.Metadata(), _:
            fits(value, kind.type)
        case kinds.UnionType(), _:
            assert kind.includes_none if value is None else fits(value, kind.types[0]) is None
        case kinds.StructType(), dict():
            fields = {field.encode_name: field.type for field in kind.fields}
            for name, inner in value.items():
                fits(inner, fields[name])
        case kinds.DictType(), dict():
            for inner in value.values():
                fits(inner, kind.value_type)
        case kinds.CollectionType(), list():
            for inner in value:
                fits(inner, kind.item_type)
        case kinds.LiteralType(), _:
            assert value in kind.values
        case kinds.AnyType(), _:
            pass
        case _:
            scalars = {
                str: (kinds.StrType, kinds.DateTimeType),
                int: (kinds.IntType, kinds.FloatType),
                float: kinds.FloatType,
                bool: kinds.BoolType,
            }
            assert isinstance(kind, scalars[type(value)]), value


def mcp_client(text):
    (server,) = json.loads(text)["mcpServers"].values()
    assert server["command"] == "treadle" and server["args"][0] in COMMANDS


def shell(text):
    """Only its syntax: test_commands.py reads its commands."""
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)


def prose(text):
    assert not re.search(r"^\s*(\$ |treadle |name:|tasks:|\[[\w.]+\]$|import )|\A\{", text, re.M), (
        "This looks like an example. Name its language."
    )


def dockerfile(text):
    assert text.startswith("FROM treadle\n")
    for line in re.findall("^RUN (.*)", text, re.MULTILINE):
        shell(line)


def run_by(file, test):
    def check(_):
        assert f"def {test}(" in (ROOT / "tests" / file).read_text()

    return check


def extension(name):
    return run_by("docs/test_extending.py", f"test_{name}")


BY_LANGUAGE = {
    "yaml": graph,
    "toml": toml,
    "sh": shell,
    "console": lambda text: shell("\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))),
    "text": prose,
    "dockerfile": dockerfile,
    "jinja": TEMPLATES.from_string,
    "markdown": lambda text: read_skill([SkillFile("SKILL.md", text.encode())]),
}
ON_PLATFORMS = run_by("chat_platforms/test_platforms.py", "test_the_examples_in_the_docs_work")
# Each is for exactly one block.
BY_PLACE = {
    ("agents.md#background-jobs", "yaml"): tool_calls,
    ("api.md#errors", "json"): main_fields_of(ProblemDocument),
    ("architecture.md#one-primitive", "python"): extension("the_one_primitive"),
    ("chat-platforms.md#slack", "yaml"): ON_PLATFORMS,
    ("chat-platforms.md#to-treadle", "json"): ON_PLATFORMS,
    ("cli.md#json", "json"): main_fields_of(RunView),
    ("contributing.md#add-an-operation", "python"): extension("an_operation"),
    ("contributing.md#add-a-tool-for-the-agent", "python"): extension("an_agents_tool"),
    ("contributing.md#add-a-tool-for-the-assistant", "python"): extension("an_assistants_tool"),
    ("contributing.md#add-a-model-provider", "python"): extension("a_model_provider"),
    ("contributing.md#add-a-chat-channel", "python"): extension("a_chat_channel"),
    ("github.md#on-a-server", "json"): lambda it: msgspec.json.decode(it, type=Configuration),
    ("github.md#seeing-it", "json"): main_fields_of(WorkstreamView),
    ("goals.md#the-outcome", "yaml"): outcome,
    ("goals.md#the-plan", "yaml"): plan,
    ("journal.md#the-journal", "json"): lambda it: msgspec.json.decode(it, type=Event),
    ("knowledge.md#memory-providers", "python"): extension("a_memory_provider"),
    ("mcp.md#over-stdio", "json"): mcp_client,
    ("models.md#scripted-replies", "yaml"): run_by(
        "models/test_script.py", "test_the_example_in_the_docs"
    ),
    ("python-client.md#the-python-client", "python"): run_by(
        "client/test_client.py", "test_the_example_in_the_docs"
    ),
    ("queue.md#example", "python"): run_by(
        "queue/test_server.py", "test_the_example_in_the_docs_starts_a_run"
    ),
    ("queue.md#a-command", "json"): lambda it: read_command(it.encode()),
    ("workflows.md#the-file", "yaml"): lambda it: parse_workflow(it, "workflow.yaml"),
}


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_block_is_valid(block):
    read = BY_PLACE.get((block.place, block.language)) or BY_LANGUAGE.get(block.language)
    assert read, f"Nothing checks this {block.language} block. Give it a reader in BY_PLACE."
    read(block.text)


def test_each_special_reader_has_one_block():
    found = [(block.place, block.language) for block in BLOCKS]
    assert [key for key in BY_PLACE if found.count(key) != 1] == []


@pytest.mark.parametrize(
    "path",
    sorted(it for it in ROOT.glob("examples/**/*") if it.is_file() and it.suffix != ".md"),
    ids=lambda path: path.name,
)
def test_an_example_file_is_valid(path):
    script(path) if path.stem == "replies" else parse_graph(path.read_text(), str(path))
