"""The console's targets, in a real browser."""

import statistics
import time
from datetime import datetime

from scripts.benchmarks.rig import Target
from tests.support.browser import DESKTOP, launched, sign_in
from tests.support.model_server import call, say
from tests.support.server import serving
from treadle.interfaces.console.assets import files

CALLS_A_TASK, ANSWERS = 44, 20
VIEWS = "", "/tasks/t1", "/timeline", "/usage", "/checks", "/journal"
ASKER = {"id": "asker", "description": "Ask."}
WATCH = """() => {
  window.seen = {}; window.frames_ = []; window.updates = 0;
  new MutationObserver(() => {
    updates += 1;
    const gate = document.querySelector(".gate")?.id;
    // The timer runs once the frame has been painted.
    if (gate) requestAnimationFrame(() => setTimeout(() => (seen[gate] ??= Date.now())));
  }).observe(document.getElementById("main"), {childList: true, subtree: true, attributes: true});
  let last = performance.now();
  setInterval(() => frames_.push(-last + (last = performance.now())), 10);
}"""
PAINTED = """() => new Promise((done) => requestAnimationFrame(() => setTimeout(() =>
  done(performance.now()))))"""


def respond(request):
    if "Ask." in request.first_user_text:
        return call("ask_user", question=f"Question {request.replies}?")
    if request.replies:
        return say("Done.")
    return sum((call("list_dir", path=".") for _ in range(CALLS_A_TASK)), say("Looking."))


def size():
    total = sum(len(content) for name, content in files().items() if not name.endswith(".svg"))
    what = "The console's script and style, uncompressed"
    yield Target(what, "under 100 KB", f"{total / 1e3:.0f} KB", total < 1e5)


def while_live(server, page, run, count):
    page.goto(f"/console/runs/{run}")
    page.evaluate(WATCH)
    began = time.perf_counter()
    while server.owner.get(f"/runs/{run}")["succeeded_count"] < count - 1:
        time.sleep(2)
    gaps, updates = page.evaluate("[frames_, updates]")
    p99, rate = statistics.quantiles(gaps, n=100)[98], updates / (time.perf_counter() - began)
    figures = f"p99 {p99:.0f} ms, worst {max(gaps):.0f} ms, with {rate:.1f} updates a second"
    what = f"The gap between ticks of a 10 ms timer in the page of a live run of {count:,}"
    yield Target(what, "p99 under 100 ms", figures, p99 < 100)


def opening(server, page, run, count):
    events = int(server.owner.get(f"/runs/{run}/events", cursor="end")["next_cursor"])
    page.goto("about:blank")
    server.stop()
    server.start()  # so that nothing is loaded, compiled or cached
    for view in VIEWS:
        times, whole = [], None
        for _ in range(4):
            page.goto(f"/console/runs/{run}{view}")
            times.append(page.evaluate(PAINTED) / 1e3)
            if page.locator("#reading").count():
                page.locator("#reading").wait_for(state="detached", timeout=120_000)
                whole = page.evaluate(PAINTED) / 1e3
            page.goto("about:blank")
        figures = f"first {times[0]:.2f} s, then {statistics.median(times[1:]):.2f} s"
        if whole:
            figures += f" (the first had read the whole journal at {whole:.1f} s)"
        what = f"Opening {f'`{view}`' if view else 'the overview'} of a run of {count:,}"
        yield Target(what, "under 1 s", f"{figures}; {events:,} events", max(times) < 1)


def changes(server, page, run, count, inbox=False):
    page.goto("/console/" if inbox else f"/console/runs/{run}")
    page.evaluate(WATCH)
    delays = []
    for _ in range(ANSWERS):
        time.sleep(0.5)
        cursor = server.owner.get(f"/runs/{run}/events", cursor="end")["next_cursor"]
        gate = page.locator(".gate").get_attribute("id").removeprefix("gate-")
        with server.owner.stream(run, cursor) as stream:
            server.owner.post(f"/gates/{gate}/answer", text="Go on.")
            opened = stream.until("gate.opened")[-1].data
        shown = f"gate-{opened['data']['gate']}"
        page.wait_for_function("id => id in seen", arg=shown, polling=100)
        # A decision's time is taken just before its commit.
        committed = datetime.fromisoformat(opened["time"]).timestamp() * 1e3
        delays.append(page.evaluate("id => seen[id]", shown) - committed)
    figures = f"median {statistics.median(delays):.0f} ms, worst of {ANSWERS} {max(delays):.0f} ms"
    place = "the inbox" if inbox else f"a run of {count:,}"
    yield Target(
        f"A gate's commit to its paint, in {place}", "under 200 ms", figures, max(delays) < 200
    )


def measures(folder, count=2_000):
    yield from size()
    with serving(folder) as server, launched() as browser:
        server.model.respond = respond
        context = browser.new_context(viewport=DESKTOP, base_url=server.url)
        sign_in(context, server)
        page, project = context.new_page(), server.project(None)
        small = server.owner.start_run(project, ASKER)
        yield from changes(server, page, small, 1)
        yield from changes(server, page, small, 1, inbox=True)
        tasks = [{"id": f"t{n}", "description": "Look."} for n in range(1, count)]
        for n, task in enumerate(tasks[50:], 1):
            task["dependencies"] = [f"t{n}"]
        large = server.owner.start_run(project, ASKER, *tasks, max_concurrency=8)
        for measure in while_live, opening, changes:
            yield from measure(server, page, large, count)
