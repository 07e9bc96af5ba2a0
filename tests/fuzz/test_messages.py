"""Queue commands and webhooks, signed as their senders sign them, and also not."""

import hmac
import json
import time
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import msgspec
import pytest
from hypothesis import example
from hypothesis import strategies as st

from tests.fuzz.mutants import WORDS, as_json, documents, garbled, mutated, pick, shaped
from tests.fuzz.running import fuzz, surviving
from tests.queue.conftest import rig  # noqa: F401
from tests.support.channel_rig import open_on
from tests.support.chat_platform import Post
from tests.support.discord import Discord
from tests.support.slack import Slack
from tests.support.telegram import Telegram
from tests.support.webhook import Webhook
from treadle.contracts.channel import Said
from treadle.contracts.errors import BadInput, Unauthenticated
from treadle.contracts.hooks import HookRequest
from treadle.interfaces.queue import sender
from treadle.platforms.github.webhooks import hint_in, is_signed

FORM = "application/x-www-form-urlencoded"
HEADER_VALUES = [it for it in WORDS if it.isprintable() and max(it, default="a") <= "\xff"]


@pytest.fixture
async def queue(rig, monkeypatch):  # noqa: F811
    """No operation is carried out: each answers with what it was asked."""

    async def call(caller, operation, request, **_):
        return request

    monkeypatch.setattr(rig.service, "call", call)
    rig.buried, rig.sent = [], []

    def into(found):
        async def keep(*given, **_):
            found.append(given)

        return keep

    monkeypatch.setattr(rig.local.queues.commands, "bury", into(rig.buried))
    monkeypatch.setattr(rig.local.queues.queues, "send", into(rig.sent))
    return rig


@fuzz(120, data=st.data())
async def test_a_command_is_answered_or_buried_and_never_tried_again(queue, data):
    system, operation = queue.system, pick(data.draw, queue.service.operations)
    if data.draw(st.booleans()):
        given = data.draw(garbled(as_json(shaped(operation.input).flatmap(mutated))))
        signer = {"principal": system.principal, "key": system.key, "audience": system.audience}
        body = sender.signed_command(operation.name, msgspec.Raw(given), **signer)
    else:
        signed = json.loads(system.command(operation.name, "id"))
        blanked = signed | {"assertion": "ASSERTION", "source": "/"}  # the same in every run
        body = data.draw(documents(blanked, words=("data_base64",)))
        body = body.replace(b"ASSERTION", signed["assertion"].encode())
    queue.buried.clear(), queue.sent.clear()
    with surviving():
        await queue.handle(body)
    assert len(queue.buried) + bool(queue.sent) == 1
    assert all(json.loads(message)["commandid"] for _, message in queue.sent)
    assert all(reason.encode() and "nternal" not in reason for *_, reason in queue.buried)


def signed(platform, body):
    now = str(int(time.time()))
    if platform.kind == "slack":
        key = platform.secrets["SLACK_SIGNING_SECRET"].encode()
        digest = hmac.new(key, f"v0:{now}:".encode() + body, "sha256").hexdigest()
        return {"x-slack-request-timestamp": now, "x-slack-signature": f"v0={digest}"}
    if platform.kind == "discord":
        signature = platform._key.sign(now.encode() + body).hex()
        return {"x-signature-timestamp": now, "x-signature-ed25519": signature}
    if platform.kind == "webhook":
        signature = platform._signature(f"in:{now}:".encode() + body)
        return {"treadle-timestamp": now, "treadle-signature": signature}
    return platform.signed({})[0]


@asynccontextmanager
async def hooked(stand_in):
    async with stand_in() as platform:
        channel = await open_on(platform, "webhook")
        try:
            yield platform, channel
        finally:
            await channel.close()


@pytest.fixture(params=[Slack, Telegram, Discord, Webhook])
async def line(request):
    async with hooked(request.param) as (platform, channel):
        user, room = platform.alice, platform.room
        inputs = (
            platform.message("hi <a|b>", user, platform.direct_room(user), None, False, {}),
            platform.message("hi", user, room, platform.new_thread(room), True, {"a.txt": b"a"}),
            platform.click(Post("1", room, None), "approve", user),
        )
        seeds = [it.payload for it in inputs] + [{"type": "url_verification", "challenge": "a"}]
        yield platform, channel, documents(*seeds, words=("text_link", "reply_to_message", "<"))


async def intake(heard):
    """As the door does, it stores what it hears."""
    assert msgspec.json.encode(heard) and heard.key is not None
    assert not isinstance(heard, Said) or isinstance(heard.text, str)


@fuzz(80, data=st.data())
async def test_a_chat_webhook_is_heard_ignored_or_refused(line, data):
    platform, channel, bodies = line
    body, as_form = data.draw(bodies), platform.kind == "slack" and data.draw(st.booleans())
    body = urlencode({"payload": body}).encode() if as_form else body
    headers = signed(platform, body) | ({"content-type": FORM} if as_form else {})
    with surviving(BadInput, Unauthenticated):
        assert (await channel.receive(HookRequest("a", headers, body), intake)).status == 200
    forged = headers | {
        pick(data.draw, list(signed(platform, b""))): pick(data.draw, HEADER_VALUES)
    }
    with pytest.raises(Unauthenticated):
        await channel.receive(HookRequest("a", forged, body), intake)


@pytest.mark.parametrize(("body", "signature"), [(b"\xff", "v0=0"), (b"{}", "é")])
async def test_what_is_not_text_is_refused_before_slack_has_vouched_for_it(body, signature):
    async with hooked(Slack) as (slack, channel):
        headers = signed(slack, body) | {"x-slack-signature": signature}
        with pytest.raises(Unauthenticated):
            await channel.receive(HookRequest("a", headers, body), intake)


EVENTS = "issues", "issue_comment", "check_run", "check_suite", "status", "pull_request"
PAYLOAD = {
    "repository": {"full_name": "acme/widgets"},
    "action": "completed",
    "pull_request": {"number": 1},
    "issue": {"number": 1},
    "check_run": {"head_sha": "a" * 40},
    "sha": "a" * 40,
    "sender": {"login": "a"},
}


@fuzz(100, body=documents(PAYLOAD), event=st.sampled_from(EVENTS), as_form=st.booleans())
@example(body=b'{"sender": %b' % (b"[" * 20_000), event="status", as_form=False)
def test_a_github_webhook_is_a_hint_nothing_or_refused(body, event, as_form):
    headers = {"x-github-event": event, "content-type": FORM * as_form}
    with surviving(BadInput):
        assert not is_signed("secret", {"x-hub-signature-256": body.decode("latin-1")}, body)
        hint = hint_in(headers, urlencode({"payload": body}).encode() if as_form else body)
        assert msgspec.json.encode(hint)
