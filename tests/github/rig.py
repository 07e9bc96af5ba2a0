"""A run that lands by pull request, with the real engine in this process."""

import json

from tests.goals.team import Goal
from tests.support.model_server import call, say
from treadle.contracts import operations as ops

AGENT = {"id": "a", "description": "Write a greeting."}


def command(id="a", **keys):
    """A task that is quicker than an agent's."""
    return {"id": id, "run": f"echo {id} > {id}.txt"} | keys


class Author:
    """Each message that it gets adds a line to a.txt, unless `idle`. `heard` lists them."""

    def __init__(self):
        self.heard, self.idle, self.summary = [], False, "Done."
        self.meanwhile = []  # things that happen while it works, one for each message

    def __call__(self, request):
        if request.last_results and request.last_text != request.user_texts[-1]:
            return say(self.summary)
        self.heard.append(request.last_text)
        if self.meanwhile:
            self.meanwhile.pop(0)()
        if self.idle:
            return say("Nothing to change.")
        return call("append_file", path="a.txt", content=f"line {len(self.heard)}\n")


class Run(Goal):
    """Each call opens the engine anew, as a command does."""

    def __init__(self, treadle, github):
        super().__init__(treadle)
        self.github = github
        self.author = treadle.model.respond = Author()

    def settings(self, **keys):
        self.treadle.settings(self.github.settings(**keys))

    async def open(self, *tasks, fields=None, **keys):
        graph = json.dumps({"name": "test", "tasks": list(tasks or [AGENT]), **keys})
        fields = {"repo": str(self.repo), "pull_request": True} | (fields or {})
        return await self.call(ops.START_RUN, drive=True, graph=graph, **fields)

    async def resume(self):
        return await self.command(ops.RESUME_RUN)

    @property
    def stream(self):
        (only,) = self.run.workstreams.values()
        return only
