"""One round of the soak: a little of everything that a server does. Each part checks its result."""

import asyncio
from itertools import count

from tests.goals.team import ACCEPT, outcome, plan, who
from tests.mcp.clients import over_http, use
from tests.support.chat import last_input
from tests.support.cli import eventually
from tests.support.model_server import call, say
from tests.support.server import graph_text

AGENT = {"id": "a", "description": "job:a", "completion_gate": "test -s src/a"}
SHELL = {"id": "s", "run": "date +%N >> s.txt"}


def respond(request):
    if "spawn" in request.tools:
        asked = last_input(request)
        if request.last_results and request.last_text != request.user_texts[-1]:
            return say("Done.")
        if asked.startswith("Run"):
            return call("start_run", graph=graph_text(SHELL))
        return call("exec", command="date > now.txt") if asked == "Work." else say("Heard.")
    match who(request):
        case "coordinator":
            return plan() if request.replies else outcome()
        case "reviewer":
            return ACCEPT
        case "scribe":
            return say("None.")
    if "Ask." in request.first_user_text:
        return call("ask_user", question="Which?")
    work = call("exec", command="mkdir -p src; date +%N > src/a")
    return say("Done.") if request.replies else work


class Traffic:
    def __init__(self, server, platform):
        self.server, self.platform, self.owner = server, platform, server.owner
        self.in_git, self.for_goals, self.for_chat = (server.project() for _ in range(3))
        self.plain = server.project(None)
        self.numbers = count()

    async def pair(self):
        await self.platform.say(self.owner.post("/pairing-codes")["code"])
        await self.platform.say(f"!bind {self.for_chat}", room=self.platform.room, mention=True)

    async def round(self):
        blocking = self.git_run, self.goal, self.short_runs, self.chat, self.schedule
        await asyncio.gather(self.mcp(), self.channel(), *map(asyncio.to_thread, blocking))

    def git_run(self):
        run = self.owner.start_run(self.in_git, AGENT)
        with self.owner.stream(run) as stream, self.owner.stream(run):  # the second is never read
            gate = stream.until("gate.opened")[-1].data["data"]["gate"]
            assert self.owner.get(f"/runs/{run}/diff")["patches"]
            self.owner.post(f"/gates/{gate}/approve", headers={"Idempotency-Key": gate})
            stream.until("run.succeeded")

    def goal(self):
        run = self.owner.post(f"/projects/{self.for_goals}/goals", goal="Limit it.")["run_id"]
        with self.owner.stream(run) as stream:
            for event in (frame.data for frame in stream.frames() if frame.data):
                assert event["type"] != "run.failed", event
                if event["type"] == "gate.opened":
                    self.owner.post(f"/gates/{event['data']['gate']}/approve")
                elif event["type"] == "run.succeeded":
                    return
        raise AssertionError("the stream ended before the goal")

    def short_runs(self):
        for task, end in (SHELL, "succeeded"), ({"id": "f", "run": "false"}, "failed"):
            self.follow(self.owner.start_run(self.plain, task), end)
        run = self.owner.start_run(self.plain, {"id": "q", "description": "Ask."})
        self.follow(run, "waiting")
        self.owner.post(f"/runs/{run}/cancel")
        self.follow(run, "cancelled")
        self.owner.post(f"/runs/{next(self.numbers):012}/resume", expect=404)

    def follow(self, run, status):
        with self.owner.stream(run) as stream:
            stream.until(f"run.{status}")

    def chat(self):
        path = f"/chat/talk-{next(self.numbers)}/messages"
        self.owner.post(path, text="Work.")
        eventually(lambda: "Done." in str(self.owner.get(path)))

    def schedule(self):
        name = f"timed-{next(self.numbers)}"
        made = self.owner.post("/schedules", every="52w", prompt="Wake.", conversation=name)
        self.owner.post(f"/schedules/{made['schedule_id']}/fire")
        eventually(lambda: "Heard." in self.owner.send("GET", f"/chat/{name}/messages").text)
        self.owner.delete(f"/schedules/{made['schedule_id']}")

    async def mcp(self):
        async with over_http(self.server, self.owner.token) as mcp:
            run = await use(mcp, "runs_start", project_id=self.plain, graph=graph_text(SHELL))
            while (view := await use(mcp, "runs_wait", run_id=run["run_id"]))[
                "status"
            ] == "running":
                pass
            assert view["status"] == "succeeded", view

    async def channel(self):
        platform, thread = self.platform, self.platform.new_thread(self.platform.room)

        async def post_with(is_wanted):
            def found():
                return [
                    post for post in platform.posts if post.thread == thread and is_wanted(post)
                ]

            await platform.until(found)
            return found()[0]

        await platform.say("Run it.", room=platform.room, thread=thread, mention=True)
        await platform.press(await post_with(lambda post: post.buttons), "Approve")
        await post_with(lambda post: "succeeded" in post.text)
