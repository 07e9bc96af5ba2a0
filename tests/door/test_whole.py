"""The real `treadle serve`, the real Slack SDK and the command line, as docs/channels.md has it."""

import asyncio
import os
import sys
import threading
import time
from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from tests.support import server as support
from tests.support.chat import last_input, role_of
from tests.support.model_server import call
from treadle.contracts.errors import BadInput, Unavailable
from treadle.contracts.hooks import HookRequest
from treadle.interfaces.cli.doctor import channel_checks
from treadle.interfaces.cli.home_service import home_service
from treadle.owners.channels.door.codes import codes_in
from treadle.platforms.local.settings import parse_settings

# Berlin's clocks go forward on the Sunday between these.
FRIDAY, MONDAY = (datetime(2031, 3, day, 9, tzinfo=ZoneInfo("Europe/Berlin")) for day in (28, 31))
WITH_ITS_CLOCK_MOVED = (
    "import time; real = time.time; time.time = lambda: real() + {}; import treadle.__main__"
)
GRAPH = support.graph_text({"id": "notes", "run": "echo 2.0 > VERSION"})
CALLS = {
    "Remember that we ship on Fridays": [
        call("write_file", path="MEMORY.md", content="They ship on Fridays."),
        call("write_file", path="owners.txt", content="Release: Dana"),
    ],
    "When do we ship, and who does it?": call("read_file", path="owners.txt"),
    "Count the owners": call("spawn", task="Count the lines of owners.txt."),
    "Bump the version": call("start_run", graph=GRAPH),
    "Remind us on Mondays at nine": call(
        "schedule", action="create", cron="0 9 * * 1", timezone="Europe/Berlin", prompt="Stand-up"
    ),
}


def assistant(long_job):
    """What it says comes only from what it is sent."""

    def respond(request):
        if role_of(request) == "subagent":
            long_job.wait(60)
            if request.last_results:
                return f"Counted: {request.last_text}"
            return call("exec", command="grep -c . owners.txt")
        asked = last_input(request)
        if asked not in CALLS:
            return f"News: {asked}"
        if not request.last_results:
            return CALLS[asked]
        memory = "Fridays. " if "They ship on Fridays." in request.system else ""
        return f"{memory}{request.last_text}"

    return respond


async def test_a_team_works_with_the_assistant_in_slack(tmp_path, slack, monkeypatch):
    settings = f'[channels.team]\nkind = "slack"\napi_url = "{slack.url}/api"'
    long_job, thread = threading.Event(), slack.new_thread(slack.room)

    async def start(at):
        moved = WITH_ITS_CLOCK_MOVED.format(at - time.time())
        monkeypatch.setattr(support, "COMMAND", [sys.executable, "-c", moved])
        await slack.until(lambda: not slack.online)
        await asyncio.to_thread(server.start)
        await slack.connected()

    async def cli(*arguments):
        return await asyncio.to_thread(server.treadle, "channels", *arguments)

    def found(words):
        return [post for post in slack.posts if words in post.text]

    async def post_with(words):
        await slack.until(lambda: found(words))
        return found(words)[0]

    async def ask(text, answer):
        sent = await slack.say(text, room=slack.room, thread=thread, mention=True)
        post = await post_with(answer)
        assert (post.room, post.thread) == (slack.room, thread)
        return sent, post

    with support.serving(tmp_path, settings, start=False) as server:
        server.treadle.environ |= slack.secrets
        server.model.respond = assistant(long_job)
        await start(FRIDAY.timestamp())
        repo = server.repository()
        project = await asyncio.to_thread(server.project, repo)
        await slack.say(server.owner.post("/pairing-codes")["code"])
        await post_with("Paired.")
        await ask(f"!bind {project}", "can now see")
        assert (await cli()).out == "team  slack  listening  as treadle\n"
        assert f"team  {slack.alice}  as owner  read" in (await cli("pairings")).out

        await ask("Remember that we ship on Fridays", "owners.txt")
        question, answer = await ask("When do we ship, and who does it?", "Dana")
        assert answer.text.startswith("Fridays.")
        await slack.deliver(question)

        await ask("Count the owners", "Its result will come")
        await ask("Still there?", "News: Still there?")
        long_job.set()
        assert "1" in (await post_with("Counted:")).text.partition("Counted:")[2]

        await ask("Bump the version", "has started")
        await slack.until(lambda: any(post.buttons for post in slack.posts))
        (gate,) = [post for post in slack.posts if post.buttons]
        assert "VERSION" in gate.text
        await ask("Remind us on Mondays at nine", "Next: Monday 2031-03-31 09:00")
        await ask("Thanks", "News: Thanks")

        server.kill()
        await start(MONDAY.timestamp() - 2)
        await slack.deliver(question)
        assert not (repo / "VERSION").exists()
        await slack.press(gate, "Approve")
        await post_with("succeeded")
        assert (repo / "VERSION").read_text() == "2.0\n"
        assert (await post_with("News: Stand-up")).thread == thread
        await ask("Bye", "News: Bye")

        (schedule,) = server.owner.get("/schedules")["schedules"]
        assert await asyncio.to_thread(server.stop) == 0
        assert "WARNING" not in server.log()

    assert len(schedule["firings"]) == 1
    assert datetime.fromisoformat(schedule["next"][0]) == MONDAY.replace(month=4, day=7)
    for once in "News: Stand-up", "Dana", "Counted:", "Owner approved gate", "succeeded":
        assert len(found(once)) == 1, once


async def test_a_fault_in_the_set_up_is_told_to_the_doctor_and_not_to_a_webhook(treadle, slack):
    treadle.settings(
        f'[channels.team]\nkind = "Slack"\napi_url = "{slack.url}/api"\nmode = "webhook"\n'
        '[channels.typo]\nkind = "slak"'
    )
    with patch.dict(os.environ, treadle.environ | slack.secrets, clear=True):
        checks = channel_checks()
        assert "slack knows the bot treadle" in await checks["channel team"]()
        with pytest.raises(BadInput, match='Did you mean "slack"'):
            await checks["channel typo"]()
        async with home_service() as local:
            with pytest.raises(Unavailable) as unready:
                await local.service.hook("channels", HookRequest("typo", {}, b""))
    assert "slak" not in str(unready.value)
    made = await asyncio.to_thread(treadle, "channels", "pair", "--scope", "read")
    assert codes_in(made.out)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[channels.team]\nmode = 'webhook'", "channels.team.kind: is required"),
        ("[channels]\nkind = 'slack'", "channels.kind: expected keys and values"),
        ("[[channels]]\nkind = 'slack'", "channels: expected keys and values"),
        ("[channels.'a/b']\nkind = 'slack'", "small letters"),
        ("[channels.a]\nkind = 'slack'\nmax_attachment_bytes = 1e9", "up to 20,000,000"),
    ],
)
def test_wrong_settings_name_their_place(text, fault):
    with pytest.raises(BadInput, match=fault):
        parse_settings(text, "treadle.toml")
