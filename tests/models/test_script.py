import json
import os
from pathlib import Path

import pytest

from tests.support.model_client import request
from treadle.contracts.errors import BadInput, Unavailable, WorkFailed

SCRIPT = """\
parse:
  - write_file: {path: 1.10, content: no, limit: 5}
  - text: Two at once.
    calls:
      - {tool: exec, arguments: {command: ls}}
      - list_dir:
  - [{exec: {command: a}}, {exec: {command: b}}]
  - Done.
parse/attempt-2: Second attempt.
parse/review: Reviewed.
parse/attempt-2/review: Reviewed again.
no: Not a boolean.
"*": [Anyone.]
"*/attempt-3": Anyone, a third time.
"""


@pytest.fixture
def play(catalogue, tmp_path):
    async def play(text=SCRIPT, name="s.yaml", **speaker):
        (tmp_path / name).write_bytes(text.encode())
        model = catalogue().choose(f"script:{tmp_path / name}")
        # Another catalogue answers, as it does after a resume.
        return await catalogue().complete(model, request(**{"task": "parse"} | speaker))

    return play


@pytest.mark.parametrize("text", [SCRIPT, "\ufeff" + SCRIPT.replace("\n", "\r\n\r\n")])
async def test_every_form_of_reply(play, text):
    replies = [await play(text, replies_so_far=number) for number in range(4)]
    assert [reply.text for reply in replies] == ["", "Two at once.", "", "Done."]
    assert [[(c.name, json.loads(c.arguments)) for c in reply.calls] for reply in replies] == [
        [("write_file", {"path": "1.10", "content": "no", "limit": 5})],
        [("exec", {"command": "ls"}), ("list_dir", {})],
        [("exec", {"command": "a"}), ("exec", {"command": "b"})],
        [],
    ]
    assert len({call.id for reply in replies for call in reply.calls}) == 5


@pytest.mark.parametrize(
    ("speaker", "text"),
    [
        ({"attempt": 2}, "Second attempt."),
        ({"attempt": 3, "replies_so_far": 3}, "Done."),
        ({"reviewer": True}, "Reviewed."),
        ({"reviewer": True, "attempt": 2}, "Reviewed again."),
        ({"task": "no"}, "Not a boolean."),
        ({"task": "other"}, "Anyone."),
        ({"task": "other", "attempt": 3}, "Anyone, a third time."),
        ({"summarising": True}, "The earlier replies were played from a script."),
    ],
)
async def test_the_most_specific_key_wins(play, speaker, text):
    assert (await play(**speaker)).text == text


async def test_json(play):
    text = json.dumps({"parse": ["Done 🎉"]}, indent="\t")
    assert (await play(text, "s.json")).text == "Done 🎉"


async def test_running_out_says_what_to_add(play):
    with pytest.raises(WorkFailed, match='needs reply 5, and "parse" has 4'):
        await play(replies_so_far=4)
    with pytest.raises(WorkFailed, match='no replies for "other/review"'):
        await play(task="other", reviewer=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.yaml:1: expected task ids"),
        ("a:\n  - ok\n  - Done: all good", r"s.yaml:3: a\[1\].Done: .* put it in quotes"),
        ("a:\n  - txt: hello", 's.yaml:2: .*Did you mean "text"'),
        ("a:\n  - tool: exec\n    command: ls", r"s.yaml:3: a\[0\].command: unknown key"),
        ("a:\n  - calls: [exec]", "s.yaml:2: .*expected a call"),
        ("a:\n  -\n", "s.yaml:2: .*is empty"),
        ("a: x\na: y", "s.yaml:2: a: is given twice"),
        ("a: x\na/reviewer: y", "s.yaml:2: a/reviewer: expected TASK"),
        ("a:\n\t- x", "s.yaml:2: not valid YAML"),
        ("a: " + "[" * 60 + "]" * 60, "nested more than 50"),
    ],
    ids=range(10),
)
async def test_a_fault_is_placed(play, text, message):
    with pytest.raises(BadInput, match=message):
        await play(text)


async def test_the_path_is_pinned(catalogue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="no such file"):
        catalogue().choose("script:s.yaml")
    (tmp_path / "s.yaml").write_text(SCRIPT)
    model = catalogue().choose("script:s.yaml")
    assert (model.name, model.price) == (str(tmp_path / "s.yaml"), None)
    (tmp_path / "s.yaml").unlink()
    with pytest.raises(Unavailable, match="no such file"):
        await catalogue().complete(model, request())


def test_a_pipe_is_refused_and_not_waited_for(catalogue, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="must be a file"):
        catalogue().choose(f"script:{tmp_path / 'pipe'}")


async def test_the_example_in_the_docs(play):
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    example = page.split("## Scripted replies")[1].split("```yaml\n")[1].split("```")[0]
    replies = [await play(example, replies_so_far=number) for number in range(5)]
    assert [len(reply.calls) for reply in replies] == [1, 2, 1, 0, 0]
