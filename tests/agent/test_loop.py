from pathlib import Path

import pytest

from tests.agent.rig import DONE, MODEL, PLENTY, SECRET, TASK, MemoryLog, call, calls
from tests.support import model_server as server
from tests.support.repos import write_files
from treadle.agent.corrections import PROSE, flaw_in
from treadle.agent.models.catalogue import ModelCatalogue
from treadle.contracts.budget import Spend, spend_of
from treadle.contracts.graph import TaggedPath
from treadle.contracts.models import Price, Reply, Tokens, ToolResult
from treadle.contracts.records import changed
from treadle.contracts.turns import (
    Answered,
    Asked,
    Compacted,
    Completed,
    Failed,
    Input,
    NeedsBudget,
    Replied,
)

WRITE = call("write_file", path="a.txt", content="hello")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_rough_conversation_is_valid_for_each_provider(rig, tmp_path, provider):
    respond = server.in_order(
        server.call("write_file", path="a.txt", content="hello") + server.call("no such", "{"),
        server.say(""),
        server.call("write_file", '{"path": "b.txt", "cont').but(finish="length"),
        server.call("exec", command="cat a.txt"),
        server.overflow(),
        server.say("Done."),
    )
    with server.ModelServer(respond) as http:
        models = ModelCatalogue(http.environ, {}, tmp_path / "cache")
        outcome = await rig.run(models=models, model=changed(MODEL, provider=provider))
        await models.close()
    assert (outcome, http.refused) == (Completed("Done."), [])
    assert http.requests[-1].first_user_text.startswith(TASK)
    assert http.requests[-1].last_results == ["Exit code 0.\nhello"]
    assert len(rig.log.of(Compacted)) == 1
    assert [path.name for path in rig.root.iterdir()] == ["a.txt"]


async def test_a_finished_turn_ends_the_same_way_with_no_model_call(rig):
    for reply, outcome in [
        (DONE, Completed("Done.")),
        (calls(call("fail", reason="No spec."), WRITE), Failed("No spec.")),
    ]:
        rig.log = MemoryLog()
        assert await rig.run(reply) == outcome
        assert await rig.run() == outcome
        assert not rig.models.requests
    assert not (rig.root / "a.txt").exists()


async def test_a_question_waits_between_the_calls_around_it(rig):
    append = call("append_file", path="a.txt", content="!")
    replies = calls(WRITE, call("ask_user", question="Which?"), append), DONE
    for _ in range(2):
        assert await rig.run(*replies) == Asked("c1", "Which?")
        assert (rig.root / "a.txt").read_text() == "hello"
    rig.log.add(Answered(0, "ask_user", ToolResult("c1", "That one.")))
    assert await rig.run(*replies) == Completed("Done.")
    assert rig.models.requests[0].messages[3].text == "That one."
    assert (rig.root / "a.txt").read_text() == "hello!"


async def test_an_unattended_agent_is_told_to_assume(rig):
    (result,) = await rig.results(call("ask_user", question="Which?"), unattended=True)
    assert "state your assumption" in result.text


async def test_a_later_turn_runs_nothing_that_a_stopped_one_left(rig):
    replies = calls(call("ask_user", question="Which?"), WRITE), DONE
    await rig.run(*replies)
    rig.log.open_turn("Never mind.")
    assert await rig.run(*replies, model_calls_per_turn=1) == Completed("Done.")
    assert [message.is_error for message in rig.models.requests[0].messages[2:4]] == [True, True]
    assert not (rig.root / "a.txt").exists()


async def test_concerns_and_outputs_are_bounded(rig):
    concerns = [call("raise_concern", kind="ops", text="x" * 9000)] * 25
    await rig.results(*concerns, call("raise_concern", kind="design", text="Odd."))
    raised = [step.concern for step in rig.log.of(Answered) if step.concern]
    assert [concern.kind for concern in raised] == ["ops"] * 20 + ["design"]
    assert len(raised[0].text) < 2100

    declare = call("declare_output", path=str(rig.root / "a.txt"), category="src")
    outside = call("declare_output", path="../dep", category="src")
    missing, outside, *_ = await rig.results(declare, outside, WRITE, *[declare] * 101)
    assert missing.is_error and outside.is_error
    outputs = [step.output for step in rig.log.of(Answered) if step.output]
    assert outputs == [TaggedPath("a.txt", "src")] * 100


async def test_the_call_limit_names_itself(rig):
    outcome = await rig.run(calls(WRITE), model_calls_per_turn=3)
    assert "3 model calls" in outcome.reason and "model_calls_per_turn" in outcome.reason
    assert len(rig.models.requests) == 3


@pytest.mark.parametrize("failing", [call("read_file", path="no"), call("exec", command="false")])
async def test_a_repeated_failing_call_ends_the_turn(rig, failing):
    outcome = await rig.run(calls(failing, call("list_dir")))
    assert f"same failing call 8 times, the limit: {failing[0]}" in outcome.reason


async def test_a_check_may_keep_failing_between_changes(rig):
    rounds = [calls(WRITE), calls(call("exec", command="false"))] * 10
    assert await rig.run(*rounds, DONE) == Completed("Done.")


@pytest.mark.parametrize(
    ("flawed", "cause"),
    [
        (Reply(" \n"), "empty"),
        (Reply("I have fin", cut_off=True), "cut off"),
        (calls(WRITE, cut_off=True), "cut off"),
        (Reply('write_file(path="a.txt", content="x")'), "tool call as text"),
    ],
)
async def test_a_flawed_reply_is_corrected_a_few_times(rig, flawed, cause):
    assert cause in (await rig.run(flawed)).reason
    assert len(rig.models.requests) == 4
    assert cause in rig.models.requests[1].messages[-1].text
    rig.log = MemoryLog()
    assert await rig.run(*[flawed, calls(call("list_dir"))] * 5, DONE) == Completed("Done.")
    assert not list(rig.root.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "write_file", "arguments": {"path": "a", "content": "b"}}',
        'Next:\n```json\n{\n  "tool": "exec",\n  "command": "ls"\n}\n```',
        '{"arguments": {"path": "a"}, "name": "read_file"}',
        '{"type":"function","function":{"name":"exec","arguments":"{\\"command\\":\\"ls\\"}"}}',
        '{"write_file": {"path": "a", "content": "b"}}',
        '{"path": "a", "content": "b"}',
        '<tool_call>\n{"name": "bash"}\n</tool_call>',
        '<invoke name="exec"><parameter name="command">ls</parameter></invoke>',
        "<function=list_dir><parameter=path>.</parameter></function>",
        "<write_file>\n<path>a</path>\n</write_file>",
        '[TOOL_CALLS]exec{"command": "ls"}',
        'Creating it now.\n```python\nwrite_file("a.txt", "hello")\n```\nDone!',
        '`exec(command="ls")`',
        'functions.edit_file({"path": "a"})',
        'write_file {"path": "a", "content": "b"}',
        '[read_file(path="a")]',
        'I\'ll call `write_file(path="a", content="b")` now.',
        'search("needle")',
        "write_file(...)",
        "Action: read_file\nAction Input: a.txt",
    ],
)
def test_calls_written_as_prose(text):
    assert flaw_in(Reply(text)) == PROSE


@pytest.mark.parametrize(
    "text",
    [
        "I used write_file to create a.txt, then exec (pytest) to check it.",
        'I wrote it with `write_file(path="a.txt")` and it passes.',
        "Added:\n- `read_file(path)` in io.py\n- `search(pattern)`",
        'Use it like this:\n```python\nsearch("cats")\n```',
        "The parser now handles `<tool_call>` tags.",
        "The parser now handles <tool_call> tags.",
        'package.json is now {"name": "search", "version": "1.0.0"}.',
        "def read_file(path: str) -> str:\nis the new signature.",
        "New signature:\n```python\nread_file(path: str) -> str\n```",
        "exec failed at first: the tests fail (2 of 9) without a database.",
        '{"verdict": "approve", "findings": []}',
        "<" * 50_000 + "`{" * 50_000 + " " * 50_000,
    ],
    ids=lambda text: text[:40],
)
def test_honest_summaries(text):
    assert flaw_in(Reply(text)) is None


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        (call("bash", command="ls"), "The tools are: append_file"),
        (call("write_file", '{"path": '), "JSON object with: path, content"),
        (call("write_file", "[]"), "Expected `object`"),
        (call("write_file", "[" * 100_000), "Wrong arguments"),
        (call("write_file", path="a", content="\ud800"), "Wrong arguments"),
        (call("write_file", path="a", content=5), "$.content"),
        (call("write_file", path="a", content=None), "missing required field `content`"),
        (call("write_file", path="a", content="", mode="w"), "unknown field `mode`"),
        (call("write_file", path="a\0", content=""), "NUL"),
        (call("write_file", path="n" * 300, content=""), "too long"),
        (call("write_file", path="", content=""), "folder"),
        (call("write_file", path="new/", content=""), "folder"),
        (call("read_file", path="No space left on device"), "No such file"),
        (call("exec", command="a\0"), "NUL"),
        (call("exec", command="x" * 200_000), "Put it in a file"),
        (call("exec", command="true", timeout_seconds=-1), "timeout_seconds"),
        (call("raise_concern", kind="other", text="x"), "$.kind"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_wrong_call_is_a_tool_error(rig, wrong, says):
    (result,) = await rig.results(wrong)
    assert result.is_error and says in result.text
    assert not list(rig.root.iterdir())


async def test_a_reviewer_cannot_use_other_tools(rig):
    results = await rig.results(WRITE, call("fail", reason="x"), reviewer=True)
    assert all(result.is_error for result in results)
    offered = {tool.name for tool in rig.models.requests[0].tools}
    assert offered == {"read_file", "list_dir", "search", "exec", "check_job", "raise_concern"}


@pytest.mark.parametrize(
    "files",
    [
        {"AGENTS.md": "Use\ntabs.", "CLAUDE.md": "Other."},
        {"AGENTS.md": "Use\ntabs.", "CLAUDE.md": "@AGENTS.md"},
        {"AGENTS.md": Path("CLAUDE.md"), "CLAUDE.md": "Use\ntabs."},
        {"AGENTS.md": "\n", "CLAUDE.md": "\ufeffUse\r\ntabs.\r\n"},
        {"AGENTS.md": Path("../../private"), "CLAUDE.md": "Use\ntabs."},
        {"CLAUDE.md": "@docs/rules.md\r\n", "docs/rules.md": "Use\ntabs."},
        {"agents.md": "Use\ntabs."},
    ],
)
async def test_the_prompt_ends_with_the_role_and_the_project_notes(rig, tmp_path, files):
    (tmp_path / "private").write_text("Private.")
    write_files(rig.root, files)
    await rig.run(DONE, instructions="Write tests.")
    *_, role, _, notes = rig.models.requests[0].system.split("\n\n")
    assert (role, notes) == ("Write tests.", "Use\ntabs.")


async def test_project_notes_are_bounded_redacted_and_fixed_for_the_turn(rig):
    (rig.root / "AGENTS.md").write_text(SECRET + "rule\n" * 100_000)
    await rig.run(calls(call("write_file", path="AGENTS.md", content="New.")), DONE)
    first, second = rig.models.requests
    assert len(first.system) < 34_000 and "Cut short" in first.system and SECRET not in first.system
    assert first.system is second.system and first.tools is second.tools


async def test_no_call_can_cost_more_than_is_left(rig):
    price = Price(input=3, output=15, cache_write=3.75)
    model, replies = changed(MODEL, price=price), (calls(WRITE), DONE)
    rig.log.price, rig.log.left = price, Spend()
    need = await rig.run(*replies, model=model)
    assert not rig.models.requests
    size = need.least.tokens - 1024
    assert need == NeedsBudget(
        *(spend_of(price, Tokens(size, output, cache_write=size)) for output in (1024, 8000))
    )

    # The first call is made to fit, and the second asks for more.
    rig.log.left = need.least + Spend(1000 * 15e-6, 10**6)
    assert isinstance(await rig.run(*replies, model=model), NeedsBudget)
    assert [request.max_output_tokens for request in rig.models.requests] == [2024]
    assert rig.log.of(Replied)[0].reply.tokens.input == size

    rig.log.left = PLENTY
    assert await rig.run(*replies, model=model) == Completed("Done.")
    assert [request.max_output_tokens for request in rig.models.requests] == [8000]
    assert len(rig.log.of(Input)) == 1


async def test_a_token_limit_lowers_the_first_call_too(rig):
    rig.log.left = Spend()
    rig.log.left = Spend(100, (await rig.run(DONE)).least.tokens + 6)
    await rig.run(DONE)
    assert rig.models.requests[0].max_output_tokens == 1030
