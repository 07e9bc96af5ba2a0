"""The manual's commands go to the real command line, which parses them and runs none."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from tests.support.manual import PAGES, ROOT, page
from treadle.contracts.errors import BadInput
from treadle.interfaces.cli.assignments import assign
from treadle.interfaces.cli.commands import COMMANDS, treadle
from treadle.interfaces.client.table import all_operations, schema_of

# At the start of a line or a substitution, or after an operator, variables or `docker exec NAME`.
CALL = re.compile(
    r"(?:^\$? *|\$\(|[|;&] *|docker exec \S+ )(?:\w+=\S+ +)*(?:\S*/)?treadle (.*)", re.MULTILINE
)


@pytest.fixture(autouse=True)
def any_path_will_do(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)


def calls_in(script):
    for line in CALL.findall(script.replace("\\\n", " ")):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = [*lexer, ";"]
        end = next(n for n, word in enumerate(words) if word and word[0] in "|;&<>)")
        yield words[:end]
        yield from calls_in(shlex.join(words[end + 1 : -1]))


def parse(words):
    command, context = treadle, None
    while isinstance(command, click.Group):
        context = click.Context(command, context)
        if not words or words[0].startswith("-"):
            words = ["list", *words]
        _, command, words = command.resolve_command(context, words)
    given = command.make_context(command.name, words, context).params
    if command.name == "api" and given["name"]:
        fields = [re.sub(r"^([\w.]+)@", r"\1=", word) for word in given["words"]]  # reads no file
        assign({}, fields, schema_of(all_operations()[given["name"]].input))


def unknown_words(mention):
    """A mention in prose may have placeholders, and need not be whole."""
    command, words = treadle, re.findall(r"[^\s\[\]|]+", mention)[1:]
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z]+", words[0]):
        if not (command := command.get_command(click.Context(command), name := words.pop(0))):
            return [name]
    if isinstance(command, click.Group) and words[:1] != ["--help"]:
        command = command.commands.get("list", command)
    flags = {"--help"} | {it for flag in command.params for it in flag.opts + flag.secondary_opts}
    return [word for word in words if re.match("--?[a-z]", word) and word not in flags]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_pages_commands_are_real(path):
    for block in page(path).blocks:
        if block.language in ("sh", "console"):
            for words in calls_in(block.text):
                parse(words)
    mentions = [span for span in page(path).spans if span.startswith("treadle ")]
    assert {it: unknown for it in mentions if (unknown := unknown_words(it))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "treadle rnu graph.yaml",
        "$ treadle run",
        "A=1 treadle run graph.yaml \\\n  --budgit 2 > out",
        "treadle status && treadle status --all",
        "X=$(treadle token craete)",
        "treadle api projects.create nmae=a",
    ],
)
def test_a_wrong_command_is_caught(line):
    with pytest.raises((click.UsageError, BadInput)):
        for words in calls_in(line):
            parse(words)


def test_the_page_of_commands_and_the_help_name_every_one():
    documented = {span.split()[0] for span in page(ROOT / "docs/cli.md").spans}
    assert set(COMMANDS) - documented == set()
    help = CliRunner().invoke(treadle, ["--help"]).output
    assert set(COMMANDS) - set(re.findall(r"\w+", help)) == set()
    assert len(help.splitlines()) <= 40
    for name in COMMANDS:
        assert treadle.get_command(click.Context(treadle), name).help


def test_every_tool_set_is_named_in_the_help_and_the_manual():
    sets = {it.toolset for it in all_operations().values()} - {None, "default"}
    help = CliRunner().invoke(treadle, ["mcp", "--help"]).output
    assert sets <= set(re.findall(r"\w+", help)) & set(page(ROOT / "docs/mcp.md").spans)
