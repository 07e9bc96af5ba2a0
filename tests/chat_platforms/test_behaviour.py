"""What every channel promises, by connection and by webhook, through its real SDK."""

import asyncio
import logging
import traceback

import pytest

from tests.support.channel_rig import open_on, rigged
from tests.support.discord import Discord
from tests.support.slack import Slack
from tests.support.telegram import Telegram
from tests.support.webhook import Webhook
from treadle.contracts.channel import Button, File, Undeliverable
from treadle.contracts.errors import BadInput, Overloaded, StorageFailed, TooLarge, Unavailable
from treadle.contracts.records import changed
from treadle.platforms.chat import inbound

CONNECTED = [(each, "connect") for each in (Slack, Telegram, Discord)]
HOOKED = [(each, "webhook") for each in (Slack, Telegram, Discord, Webhook)]
EACH_KIND = [*CONNECTED, (Webhook, "webhook")]


def on(ways):
    ids = [f"{stand_in.kind}-{mode}" for stand_in, mode in ways]
    return pytest.mark.parametrize("rig", ways, ids=ids, indirect=True)


@pytest.fixture
async def rig(request):
    async with rigged(*request.param) as rig:
        yield rig


def shown(platform):
    return [post for post in platform.posts if not post.only_for]


@on(CONNECTED + HOOKED)
async def test_a_direct_message_is_heard_and_answered(rig):
    platform, channel = rig.platform, rig.channel
    text = "is a < b && c > d? &amp; 😀 日本語\nsecond line"
    said = await rig.hear(text)
    assert (said.text, said.sender.id, said.addressed) == (text, platform.alice, True)
    assert said.place.direct
    assert await channel.direct(platform.alice) == said.place
    assert await channel.direct(platform.bob) != said.place
    assert await channel.check()
    await channel.send(said.place, *channel.parts("Yes"), "reply")
    (post,) = shown(platform)
    assert (post.room, post.thread, post.text) == (
        platform.direct_room(platform.alice),
        None,
        "Yes",
    )
    assert (await rig.hear("and again")).key != said.key
    assert len(rig.stored) == 2  # it did not hear itself


@on(CONNECTED + HOOKED)
async def test_a_thread_is_one_place_for_messages_typing_and_buttons(rig):
    platform, channel = rig.platform, rig.channel
    where = {"room": platform.room, "thread": platform.new_thread(platform.room)}
    first = await rig.hear("deploy it", mention=True, **where)
    second = await rig.hear("please", mention=True, user=platform.bob, **where)
    other = await rig.hear("elsewhere", mention=True, room=platform.room)
    assert (first.text, first.addressed, first.place.direct) == ("deploy it", True, False)
    assert first.place == second.place != other.place
    await channel.typing(first.place)
    assert platform.typing == [tuple(where.values())]

    buttons = [
        Button("Approve", "y" * 64, "primary"),
        Button("No", "n", "danger"),
        Button("?", "q"),
    ]
    message = await channel.send(first.place, "Merge?", "gate", buttons)
    (post,) = shown(platform)
    assert {"room": post.room, "thread": post.thread} == where
    await platform.press(post, "Approve", user=platform.bob)
    pressed = await rig.heard(4)
    assert (pressed.value, pressed.message) == ("y" * 64, message)
    assert (pressed.place, pressed.sender.id) == (first.place, platform.bob)
    await platform.press(post, "Approve", user=platform.bob)
    assert (await rig.heard(5)).key != pressed.key
    for _ in range(2):
        await channel.remove_buttons(pressed.place, pressed.message)
    assert (post.text, post.buttons) == ("Merge?", {})


@on(EACH_KIND)
async def test_talk_in_a_shared_room_is_not_addressed(rig):
    assert not (await rig.hear("lunch?", room=rig.platform.room)).addressed


@on(CONNECTED + HOOKED)
async def test_a_repeat_has_the_same_key(rig):
    await rig.platform.deliver(await rig.platform.say("once"))
    await rig.platform.say("last")
    await rig.platform.until(lambda: "last" in rig.texts())
    assert len({heard.key for heard in rig.stored}) == 2


@on(CONNECTED + HOOKED)
async def test_a_notice_reaches_the_sender(rig):
    platform = rig.platform
    rig.notice = "Pair first"
    said = await rig.hear("hello")
    assert [post.text for post in await platform.posted(1)] == ["Pair first"]
    message = await rig.channel.send(said.place, "Merge?", "gate", [Button("Yes", "y")])
    await platform.press(platform.post(message), "Yes")
    assert (await platform.posted(3))[2].text == "Pair first"


@on(CONNECTED)
async def test_a_failed_notice_does_not_stop_input(rig):
    rig.notice = "Pair first"
    rig.platform.fail_next(503)
    await rig.hear("one")
    await rig.hear("two")
    assert rig.texts() == ["one", "two"]


@on(CONNECTED)
async def test_what_was_not_stored_at_a_crash_comes_again(rig):
    await rig.hear("kept")
    if rig.platform.kind == "discord":
        await rig.platform.until(lambda: rig.stored[0].key in rig.saved)
    rig.held["lost"] = asyncio.Event()
    await rig.platform.say("lost", wait=False)
    await rig.platform.until(lambda: len(rig.offered) == 2)
    await rig.stop()
    rig.held.clear()
    await rig.start()
    await rig.heard(2)
    assert rig.texts() == ["kept", "lost"]


@on(CONNECTED)
async def test_input_waits_in_order_for_a_store_that_is_failing(rig):
    rig.errors = [StorageFailed("full"), Overloaded("busy", 0.001), *[Unavailable("down")] * 3]
    texts = [str(number) for number in range(120)]
    for text in texts:
        await rig.platform.say(text, wait=False)
    await rig.heard(len(texts))
    assert rig.texts() == texts


@on(CONNECTED)
async def test_a_slow_room_holds_up_no_other_and_is_not_skipped_by_it(rig):
    platform = rig.platform
    rig.held["slow"] = asyncio.Event()
    thread = platform.new_thread(platform.room)
    for text in ("slow", "next"):
        await platform.say(text, room=platform.room, thread=thread, wait=False)
        await platform.until(lambda: rig.offered)
    if platform.kind == "discord":
        platform.let_pass(seconds=60)
    await platform.say("quick", wait=False)
    await rig.heard(1)
    for _ in range(5):  # time enough for a wrong offset or bookmark to be recorded
        await rig.channel.check()
    assert rig.texts() == ["quick"]
    await rig.stop()
    rig.held.clear()
    await rig.start()
    await platform.until(lambda: "next" in rig.texts())
    assert [text for text in rig.texts() if text != "quick"] == ["slow", "next"]


@on(CONNECTED)
async def test_an_input_that_always_fails_is_refused_to_its_sender(rig):
    rig.errors = [KeyError("a fault")] * inbound.TRIES_AT_A_FAULT
    await rig.platform.say("poison")
    assert (await rig.hear("fine")).text == "fine"
    assert [post.text for post in await rig.platform.posted(1)] == [inbound.NOT_TAKEN]


@on(HOOKED)
async def test_a_webhook_is_not_acknowledged_unless_stored(rig):
    rig.errors = [StorageFailed("full")]
    sent = await rig.platform.say("hello")
    assert (sent.status, rig.stored) == (503, [])
    assert (await rig.platform.deliver(sent)).status == 200


@on(HOOKED)
async def test_a_forged_webhook_is_refused_before_any_work(rig):
    platform = rig.platform
    payload = platform.message("hi", platform.alice, platform.room, None, True, {}).payload
    headers, body = platform.signed(payload)
    forged = [({}, body), platform.signed(payload, secret="somebody-else's-secret")]
    for name in headers.keys() - {"content-type"}:
        forged += [(headers | {name: bad}, body) for bad in ("", "é", "²", "9" * 5000, "0")]
    if platform.kind != "telegram":  # it signs nothing, and sends the secret itself
        forged += [platform.signed(payload, age=age) for age in (400, -400)]
        forged += [(headers, body + b" "), (headers, b"\xff")]
    assert {(await rig.hook(*request))[0] for request in forged} == {401}
    assert (rig.offered, platform.calls) == ([], [])
    assert (await rig.hook(headers, body))[0] == 200


@on(CONNECTED)
async def test_a_connected_channel_takes_no_webhook(rig):
    platform = rig.platform
    payload = platform.message("hi", platform.alice, platform.room, None, True, {}).payload
    status, reason = await rig.hook(*platform.signed(payload))
    assert (status, b"takes no webhooks" in reason) == (401, True)


@on(CONNECTED + HOOKED)
async def test_files_go_both_ways(rig):
    platform, data = rig.platform, bytes(range(256)) * 1000
    said = await rig.hear("see this", files={"résumé 1.bin": data})
    (attachment,) = said.attachments
    assert (said.text, attachment.name, attachment.size) == ("see this", "résumé 1.bin", len(data))
    with pytest.raises(TooLarge, match=r"résumé 1.bin.*255,999 bytes"):
        await rig.channel.download(attachment, len(data) - 1)
    assert platform.downloads == []
    with pytest.raises(TooLarge):
        await rig.channel.download(changed(attachment, size=1), len(data) - 1)
    assert await rig.channel.download(attachment, len(data)) == data

    await rig.channel.send_file(said.place, File("résumé 2.bin", data), "a")
    await rig.channel.send_file(said.place, File('x"\r\nEvil: 1', b"x"), "b")
    assert [*shown(platform)[0].files.items()] == [("résumé 2.bin", data)]
    assert [*shown(platform)[1].files.values()] == [b"x"]


@on(CONNECTED)
async def test_a_download_never_leaves_the_platform(rig):
    (attachment,) = (await rig.hear("see", files={"a.txt": b"a"})).attachments
    async with Discord() as elsewhere:
        rig.platform.redirect_downloads = f"{elsewhere.url}/attachments/{elsewhere.keep(b'b')}"
        with pytest.raises(Undeliverable, match="outside"):
            await rig.channel.download(attachment, 100)
        assert elsewhere.downloads == []
    rig.platform.redirect_downloads = None
    rig.platform.files.clear()
    with pytest.raises(Undeliverable):
        await rig.channel.download(attachment, 100)


@on(CONNECTED)
async def test_model_text_pings_nobody_and_unfurls_nothing(rig):
    text = (
        "@everyone @here @channel <!channel> <!subteam^S1> <@UBOB> <@102> <@&901> @someone "
        "@**someone** &lt;!here&gt; [x](!channel) [@someone](tg://user?id=102) `<!here>` "
        '<a href="tg://user?id=102">x</a> https://example.com/?secret=1\n```\n<!here> @someone\n```'
    )
    place = (await rig.hear("hi", room=rig.platform.room, mention=True)).place
    (part,) = rig.channel.parts(text)
    message = await rig.channel.send(place, part, "key", [Button("@here", "y")])
    post = rig.platform.post(message)
    assert (post.pings, post.unfurls) == ([], False)
    await rig.channel.remove_buttons(place, message)
    assert post.pings == []


@on(CONNECTED)
async def test_a_long_reply_is_taken_in_parts(rig):
    place = await rig.channel.direct(rig.platform.alice)
    parts = rig.channel.parts("😀<&" * 2000 + "\n\n```py\n" + "x = a * b\n" * 600 + "```")
    for number, part in enumerate(parts):
        await rig.channel.send(place, part, f"reply:{number}")
    assert len(parts) > 2
    assert [post.text for post in rig.platform.posts] == parts


@on([(Discord, "webhook"), (Webhook, "webhook")])
async def test_a_repeated_send_is_dropped_where_the_platform_can(rig):
    place = await rig.channel.direct(rig.platform.alice)
    assert len({await rig.channel.send(place, "hello", "k" * 300) for _ in range(2)}) == 1
    assert len(rig.platform.posts) == 1


@on(EACH_KIND)
async def test_failures_say_whether_to_try_again_and_hold_no_secret(rig, caplog):
    caplog.set_level(logging.DEBUG)
    platform, errors = rig.platform, []
    said = await rig.hear("hi", files={"a.txt": b"a"})
    await rig.stop()

    async def fails(kind, call=None):
        with pytest.raises(kind) as caught:
            await (call or rig.channel.send(said.place, "hello", f"key-{len(errors)}"))
        errors.append("".join(traceback.format_exception(caught.value)))
        return caught.value

    platform.fail_next(429, retry_after=77)
    assert (await fails(Overloaded)).retry_after == 77
    platform.fail_next(503)
    await fails(Unavailable)
    platform.gone.add(platform.direct_room(platform.alice))
    await fails(Undeliverable)
    platform.revoked = True
    assert "credentials" in str(await fails(Unavailable))
    await platform.stop()
    await fails(Unavailable)
    if platform.kind != "webhook":
        await fails(Unavailable, rig.channel.download(said.attachments[0], 10))
    assert platform.posts == []
    for secret in platform.secrets.values():
        assert secret.rpartition(":")[2] not in "".join(errors) + caplog.text


@pytest.mark.parametrize("stand_in", [Slack, Telegram, Discord])
async def test_listening_with_a_wrong_token_ends_with_the_cause(stand_in):
    async with stand_in() as platform:
        platform.revoked = True
        channel = await open_on(platform)
        with pytest.raises(BadInput, match="refused our credentials"):
            await channel.listen(None, None)
        await channel.close()
