"""`treadle chat`, as a whole process."""

import signal
import threading

import pytest

from tests.support.chat import chatting, echo, last_input
from tests.support.cli import Treadle, eventually, finish, kill_tree
from tests.support.model_server import ModelServer


@pytest.fixture
def treadle(tmp_path):
    with ModelServer(echo) as model:
        yield (made := Treadle(tmp_path, model))
        made.close()


def test_messages_files_and_the_list(treadle):
    (note := treadle.folder / "note.txt").write_text("a note")
    assert treadle("chat", "-m", "red \x1b[31m").out == "Heard: red \\x1b[31m\n"
    answer = treadle("chat", "-c", "Work", "-m", "hi", "--file", note, "--json").json
    assert (answer["conversation"], answer["reply"]) == ("work", "Heard: hi")
    listed = treadle("chat", "--list", "--json").json["conversations"]
    assert [(it["conversation"], it["messages"]) for it in listed] == [("main", 2), ("work", 2)]
    treadle("chat", "-c", "work", "--save", 1)
    assert (treadle.repo / "note.txt").read_text() == "a note"
    assert "no model" in treadle("chat", "-m", "hi", TREADLE_MODEL=None, expect=2).err
