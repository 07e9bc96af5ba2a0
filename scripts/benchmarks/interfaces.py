"""One home, and each way in to it. A call fails unless its operation succeeds."""

import json
import re
import time
from contextlib import closing, contextmanager

import httpx

from scripts.benchmarks.rig import instant_server
from tests.support.queue import System
from treadle.contracts.identity import SCOPES
from treadle.interfaces.queue.envelope import read_events

PATIENCE_SECONDS = 600


def until(condition, pause):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return value


class Home:
    """`scale` multiplies the sizes of all that is put in it."""

    def __init__(self, server, browser, scale):
        self.server, self.treadle, self.scale = server, server.treadle, scale
        self._browser, self.owner = browser, server.owner
        self.by = {"HTTP": self.http, "MCP": self.mcp, "Queue": self.queue}
        self._system = system = System(server.home)
        registration = system.registration | {"assertion_scopes": list(SCOPES)}
        system.principal = self.owner.post("/principals", **registration)["id"]
        path = f"/principals/{system.principal}"
        self.owner.call("PATCH", path, json={"platform_admin": True})
        system.audience = self.owner.put(f"{path}/reply-address", address=system.address)[
            "audience"
        ]
        link = self.owner.post("/principals/owner/sign-in-link")["url"]
        browser.post("/oauth/link", data={"token": link.rpartition("token=")[2]})

    def size(self, usual):
        return max(round(usual * self.scale), 1)

    def project(self, repository=None):
        project = self.server.project(repository)
        self.owner.put(f"/projects/{project}/members/{self._system.principal}", role="contributor")
        return project

    def http(self, operation, **fields):
        method, path = operation.route.split()
        path = re.sub(r"\{(\w+)\}", lambda name: fields.pop(name[1]), path)
        return self.owner.call(method, path, **{"params" if method == "GET" else "json": fields})

    def mcp(self, operation, **fields):
        call = {"name": operation.name.replace(".", "_"), "arguments": fields}
        answer = self.server.http.post(
            "/mcp?toolsets=all",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers=self.owner.headers | {"Accept": "application/json, text/event-stream"},
        ).json()
        assert "result" in answer and not answer["result"].get("isError"), answer
        return answer["result"]["structuredContent"]

    def queue(self, operation, **fields):
        queues = self._system.queues
        queues.commands.put(self._system.command(operation.name, **fields))
        (file,) = until(queues.replies(self._system.address).waiting, 0.001)
        (answer,) = read_events([file.read_bytes()])
        file.unlink()
        assert answer["type"] == "treadle.result", answer
        return answer["data"]

    def api_command(self, operation, **fields):
        given = (f"{name}:={json.dumps(value)}" for name, value in fields.items())
        return self.treadle("api", operation.name, *given)

    def console(self, page):
        """The server's time for the page. The part `console` times a browser too."""
        response = self._browser.get(f"/console/{page}")
        assert response.status_code == 200, (page, response.status_code)

    def wait_for_end(self, run):
        cursor = ""

        def ended():
            nonlocal cursor
            page = self.owner.get(f"/runs/{run}/events", cursor="end")
            moved, cursor = page["next_cursor"] != cursor, page["next_cursor"]
            return not moved and self.owner.get(f"/runs/{run}")["status"] != "running"

        until(ended, 0.02)
        assert self.owner.get(f"/runs/{run}")["status"] == "succeeded"


@contextmanager
def served_home(folder, scale):
    with instant_server(folder) as server:
        server.start()
        with closing(httpx.Client(base_url=server.url, timeout=90, trust_env=False)) as browser:
            yield Home(server, browser, scale)
