"""The chat, schedules, channels and pull requests, in a real browser on one real server."""

import asyncio
import re
import struct
import zlib
from pathlib import Path
from threading import Event, Thread

import pytest
from playwright.sync_api import expect

from tests.console.test_controls import presser
from tests.support.browser import PHONE, assert_sound
from tests.support.chat import echo, last_input
from tests.support.cli import eventually
from tests.support.github import TOKEN, hosting
from tests.support.keyboard import press, type_into
from tests.support.model_formats import OpenAIFormat
from tests.support.model_server import Raw, by_step, call, error, say
from tests.support.repos import git, make_repo
from tests.support.server import graph_text, serving
from tests.support.webhook import Webhook

MARKUP = "<img src=x onerror=alert(1)> **bold**"
WRITE = {"id": "a", "run": "echo a > a.txt"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """With a GitHub and a chat platform. The latter needs a loop that the browser does not hold."""
    folder, loop = tmp_path_factory.mktemp("server"), asyncio.new_event_loop()
    (thread := Thread(target=loop.run_forever, daemon=True)).start()

    def awaited(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(60)

    platform = awaited(Webhook().__aenter__())
    repo = make_repo(folder / "widgets", {"README.md": ""})
    keys = {"kind": "webhook"} | platform.settings()
    channel = "".join(f'{key} = "{value}"\n' for key, value in keys.items())
    with (
        hosting(folder, repo) as github,
        serving(
            folder, f"[channels.team]\n{channel}{github.settings(poll_seconds=0.2)}", start=False
        ) as running,
    ):
        running.treadle.environ |= platform.secrets
        running.start()
        platform.hook = f"{running.url}/hooks/channels/team"
        running.github, running.widgets, running.platform = github, repo, platform
        running.say = lambda text, **where: awaited(platform.say(text, **where))
        yield running
    awaited(platform.stop())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def png(width, height):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\x80" * width) * height))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def held_halfway(request, text, release):
    content, ending = OpenAIFormat().stream(request, say(text))
    half = next(n for n, event in enumerate(content) if "First" in event) + 1

    def chunks():
        yield "".join(content[:half]).encode()
        release.wait(60)
        yield "".join(content[half:] + ending).encode()

    return Raw(chunks(), headers={"Content-Type": "text/event-stream"})


def test_a_reply_streams_in_and_a_turn_is_stopped_by_keyboard(server, visit):
    release, never = Event(), Event()
    server.model.respond = lambda it: held_halfway(it, f"First <i>so</i> then {MARKUP}", release)
    page = visit("chat", server.person("viewer", server.project(None)))
    box, log = page.get_by_label("Message", exact=True), page.get_by_role("log")
    expect(box).to_be_focused()
    page.keyboard.type(MARKUP)
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("Two\n")
    expect(log.locator(".draft")).to_contain_text("First <i>so</i>")
    expect(log).not_to_contain_text("then <img src=x onerror=alert(1)> bold")
    assert last_input(server.model.requests[-1]) == f"{MARKUP}\nTwo"
    page.keyboard.type("And ne")

    release.set()
    expect(log.locator(".from-reply strong")).to_have_text("bold")
    expect(log.locator(".draft, img, i")).to_have_count(0)
    server.model.respond = lambda it: held_halfway(it, "First of many more words", never)
    page.keyboard.type("xt\n")
    expect(log.locator(".from-person").last).to_contain_text("And next")
    expect(log.locator(".draft")).to_contain_text("First")
    press(page, "Stop")
    expect(page.locator("#working")).to_have_text("")
    expect(box).to_be_focused()
    never.set()

    server.model.respond = lambda _: error(400, "No such model")
    page.keyboard.type("Again\n")
    expect(log.locator(".from-failure").last).to_contain_text("No such model")


def test_files_go_both_ways_and_a_gate_is_approved_in_the_chat(server, visit):
    repo = server.repository()
    project, picture, drawing = server.project(repo), png(300, 200), b"<svg onload='alert(1)'/>"
    person = server.person("contributor", project)
    server.owner.put(f"/projects/{server.project(None)}/members/{person.principal}", role="viewer")
    steps = [
        call("write_file", path="out.svg", content=drawing.decode()),
        call("message", text="Here it is.", files=["out.svg"]),
        call("start_run", graph=graph_text(WRITE)),
    ]
    server.model.respond = by_step(*steps, "Started.")
    page = visit("chat", person)
    type_into(page, "Name of a new conversation", "Release notes\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("release-notes")
    picker, log = page.get_by_label("Attach files"), page.get_by_role("log")

    def attach(files):
        picker.set_input_files(
            [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
        )
        page.get_by_role("button", name="Send", exact=True).click()

    attach({f"{n}.txt": b"x" for n in range(11)})
    expect(page.get_by_role("alert")).to_contain_text("at most 10 files")
    page.get_by_label("Project for runs").select_option(project)
    attach({"dot.png": picture, 'ré"su,mé.txt': b"\xff\x00", "empty": b""})
    expect(log).to_contain_text("Started.")
    expect(log.locator(".gate")).to_contain_text("Approve the merge")
    expect(page.get_by_label("Project for runs")).to_have_value(project)
    expect(log.locator("img")).to_have_count(1)
    log.locator("img").scroll_into_view_if_needed()
    expect(log.locator("img")).to_have_js_property("naturalWidth", 300)
    assert_sound(page, "chat")

    for name, data in {'ré"su,mé.txt': b"\xff\x00", "empty": b"", "out.svg": drawing}.items():
        link = log.get_by_role("link", name=name).get_attribute("href")
        answer = page.request.get(link)
        assert (answer.body(), answer.headers["content-type"]) == (data, "application/octet-stream")
    with page.expect_download() as saving:
        log.get_by_role("link", name="out.svg").click()
    assert saving.value.suggested_filename == "out.svg"
    assert Path(saving.value.path()).read_bytes() == drawing
    assert visit("settings").request.get(link).status == 404  # not even for an admin

    press(page, "Approve and merge")
    expect(log).to_contain_text("succeeded")
    expect(log.locator(".gate")).to_have_count(0)
    assert git(repo, "show", "HEAD:a.txt") == "a"


def test_history_is_paged_on_a_phone_and_bad_names_and_strangers_are_told_why(server, visit):
    server.model.respond = echo
    person = server.person("viewer", server.project(None))
    for number in range(26):
        person.post("/chat/long/messages", text=f"Line {number}.")
    eventually(lambda: not person.get("/chat")["conversations"][0]["answering"])
    page = visit("chat/LONG", person, viewport=PHONE, has_touch=True, is_mobile=True)
    messages = page.locator(".message")
    expect(messages).to_have_count(50)
    expect(messages.last).to_be_in_viewport()
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    page.set_viewport_size(PHONE | {"height": 520})  # as when the keyboard comes up
    expect(messages.last).to_be_in_viewport()
    page.get_by_text("Show earlier messages").click()
    expect(messages).to_have_count(2)
    expect(messages.first).to_contain_text("Line 0.")
    page.get_by_label("Message", exact=True).press_sequentially("One\ntwo")
    page.get_by_role("button", name="Send").tap()
    expect(messages.last).to_contain_text("Heard: One two")

    page.get_by_role("button", name="New").tap()
    expect(page).to_have_url(re.compile(r"/chat/\d{4}-"))
    assert page.goto("/console/chat?name=caf%C3%A9").status == 400
    expect(page.locator("main")).to_contain_text("up to 64 letters")

    page = visit("chat", server.person())
    page.keyboard.type("Hello\n")
    expect(page.get_by_role("alert")).to_contain_text("project")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Hello")


def test_schedules_are_made_fired_paused_and_deleted(server, visit):
    server.model.respond = echo
    person = server.person("contributor", server.project())
    page = visit("schedules", person, timezone_id="Asia/Kathmandu")
    act, card = presser(page), page.locator("article")
    press(page, "New schedule")
    type_into(page, "What to tell the assistant", MARKUP)
    cron = page.get_by_label("Or by a cron line")
    cron.fill("0 25 * * *")
    press(page, "Create schedule")
    expect(cron).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_role("alert")).to_contain_text("hour")
    cron.fill("0 9 * * MON")
    press(page, "Create schedule")
    expect(card.get_by_role("heading")).to_have_text(MARKUP)
    expect(card).to_contain_text(re.compile(r"Next\s*Mon [\d-]+ 09:00 \+0545"))

    act("Fire now")
    expect(card).to_contain_text("succeeded")
    expect(card.get_by_role("link", name="main")).to_be_visible()
    assert person.get("/chat/main/messages")["messages"][0]["kind"] == "schedule"
    act("Pause")
    expect(card).to_contain_text("Its creator paused it.")

    page.goto("/console/schedules/new?kind=graph")
    page.get_by_label("Or paste the graph").fill(graph_text(WRITE | {"dependencies": ["b"]}))
    page.get_by_label("Or every").fill("1d")
    press(page, "Create schedule")
    expect(page.get_by_label("Or paste the graph")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Or paste the graph").fill(graph_text(WRITE))
    press(page, "Create schedule")
    act("Fire now", "article:has-text('Runs a graph')")
    expect(card.get_by_role("link", name="run ")).to_be_visible()
    assert_sound(page, "schedules")

    admin = visit("schedules?everyone=true")
    offered = admin.locator("article button").all_inner_texts()
    assert sorted(offered) == ["Delete", "Delete", "Pause"]
    act("Resume")
    act("Delete", "article:has-text('Runs a graph')")
    expect(card).to_have_count(1)
    assert [it["status"] for it in person.get("/schedules")["schedules"]] == ["active"]


def test_an_account_is_paired_a_room_bound_and_a_lost_reply_listed(server, visit):
    server.model.respond, project, room = echo, server.project(None), server.platform.room
    person = server.person("owner", project)
    page = visit("settings/channels", person)
    act = presser(page)
    expect(page.locator("#channels")).to_have_count(0)
    page.get_by_label("Approve and answer gates").uncheck()
    act("Make a code")
    server.say(page.locator(".revealed pre").inner_text())
    expect(page.locator("#pairings")).to_contain_text("alice on team")
    assert "approve" not in person.get("/pairings")["pairings"][0]["scopes"]
    assert page.goto("/console/settings/channels/team").status == 403

    server.say("!whoami", room=room, mention=True)
    page.goto(f"/console/projects/{project}/settings/rooms")
    page.get_by_label("Channel").fill("team")
    told = server.platform.posts[-1].text
    page.get_by_label("Room id").fill(re.search(r"room is `(.+?)`", told)[1])
    act("Bind room")
    expect(page.locator("#rooms")).to_contain_text("On team")
    act("Unbind")
    expect(page.get_by_text("No room is bound")).to_be_visible()

    server.platform.gone.add(room)
    server.say("Hello", room=room, mention=True)
    eventually(lambda: server.owner.get("/channels/team/undelivered")["deliveries"])
    page = visit("settings/channels")
    act = presser(page)
    assert_sound(page, "settings-channels")
    press(page, "team")
    expect(page.locator("#undelivered")).to_contain_text("given up")
    act("Check it now")
    act("Register with the platform")
    expect(page.locator(".revealed")).to_contain_text("/hooks/channels/team")
    assert_sound(page, "settings-channel")
    act("Unpair")
    assert person.get("/pairings")["pairings"] == []


def test_github_is_set_up_and_a_pull_request_shows_what_speaks_against_it(server, visit):
    github, project = server.github, server.project(server.widgets)
    maria = server.person("contributor", project)
    page = visit(f"projects/{project}/settings/github")
    act = presser(page)
    page.get_by_label("Token", exact=True).fill(TOKEN)
    act("Store token")
    page.get_by_label("Merge method").select_option("squash")
    page.get_by_label("someone").fill("@maria, Maria")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text('"maria" is given twice')
    page.get_by_label("someone").fill("@maria")
    act("Save")
    saved = server.owner.get(f"/projects/{project}/configuration")["configuration"]["github"]
    assert (saved["people"], saved["merge_method"]) == ({"maria": maria.principal}, "squash")
    expect(page.get_by_label("someone")).to_have_value("maria")
    assert_sound(page, "settings-github")

    runs = visit(f"projects/{project}/runs")
    page.goto(f"/console/projects/{project}/new-graph")
    page.get_by_label("Or paste the graph").fill(graph_text(WRITE))
    page.get_by_label("Land the work").select_option(label="By GitHub pull request")
    press(page, "Start")
    pull = page.locator("#pull-default")
    expect(pull.get_by_role("link")).to_have_attribute("href", re.compile(r"/pull/1$"))
    expect(runs.locator("#content .badge")).to_have_text("waiting")
    github.check(MARKUP, "failure")
    github.check("slow", None)
    expect(page.locator(".gate")).to_contain_text(f"The check {MARKUP} FAILED.")
    expect(pull).to_contain_text("pending slow")
    act("Approve and merge")
    expect(pull).to_contain_text(re.compile(r"Waits for\s*checks: slow"))
    assert_sound(page, "run-pull-request")
    github.merge()
    expect(pull.get_by_role("heading")).to_contain_text("merged")


def test_a_transcript_shows_a_picture_and_usage_the_effort(server, visit):
    project = server.project(make_repo(server.treadle.folder / "art", {"a.png": png(900, 20)}))
    server.model.respond = by_step(call("read_file", path="a.png"), "Seen.")
    page = visit(f"projects/{project}/new-graph")
    page.get_by_label("Or paste the graph").fill(graph_text({"id": "a", "description": "Look."}))
    page.get_by_label("Reasoning effort").select_option("high")
    press(page, "Start")
    page.locator("#task-a a").click()
    expect(page.get_by_role("log")).to_contain_text("Seen.")
    page.get_by_text("read_file").click()
    expect(page.locator(".call img")).to_have_js_property("naturalWidth", 900)
    press(page, "Usage")
    expect(page.locator("#agents td")).to_have_text(["builtin", "openai:test-model", "high"])
