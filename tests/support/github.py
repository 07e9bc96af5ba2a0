"""A stand-in for GitHub Enterprise on loopback, with a real git remote over HTTP.

    from tests.support.github import github  # a fixture, which sets up the `treadle` fixture too

    def test_a_review_goes_back(treadle, github):
        treadle.run({"id": "a", "description": "Write."}, flags=["--pull-request"])
        github.check("tests", "failure", log="assert 1 == 2")
        github.review("maria", "CHANGES_REQUESTED", lines=[("a.txt", 1, "Rename it.")])
        waiting = treadle("resume", "--json", expect=3)  # the agent is told, and pushes again
        github.check("tests", "success")
        treadle.approve_and_resume(waiting)
        assert github.merges == [waiting.gate["evidence"]["head"]] and github.file("a.txt")

Every request and reply is checked against GitHub's published description, and a mismatch fails the
test as it ends. `treadle.settings(github.settings(...))` changes the [github] table. For what
people and CI can do, see github_repository.py.
"""

import gzip
import hashlib
import hmac
import json
import os
import subprocess
import threading
from base64 import b64decode
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pygit2
import pytest

from tests.support.github_api import Answer, Api
from tests.support.github_openapi import operations
from tests.support.github_repository import NAME
from tests.support.repos import git

TOKEN = "ghp_standin0123456789"
API = "/api/v3"


@dataclass
class Call:
    id: str  # of an operation, or "git/fetch" or "git/push"
    token: str
    path: dict
    query: dict
    body: object
    status: int = 0


class GitHub(Api):
    """`before[id]` and `after[id]` are lists of functions, each used once. One may raise Answer."""

    def __init__(self, bare):
        super().__init__(bare, TOKEN)
        self.calls, self.faults, self.lock = [], [], threading.RLock()
        self.before, self.after = defaultdict(list), defaultdict(list)
        self.down, self.page_size, self.large_files = False, 100, {}
        self._answers = {}

    @property
    def remote(self):
        return f"{self.url}/{NAME}.git"

    def settings(self, **keys):
        keys = {"url": self.url, "settle_seconds": 0} | keys
        return "[github]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())

    def count(self, id):
        return sum(call.id == id for call in self.calls)

    def fail(self, id, status, message="No.", headers=None, times=1):
        def refuse():
            raise Answer(status, message, headers)

        self.before[id] += [refuse] * times

    def webhook(self, secret, event, **payload):
        """Its headers and its body."""
        body = json.dumps({"repository": {"full_name": NAME}, **payload}).encode()
        signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        return {"x-github-event": event, "x-hub-signature-256": signature}, body

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        if self.down:
            return 503, {}, b"<html>Unicorn!</html>"
        if url.path.startswith("/logs/"):
            assert "Authorization" not in headers
            return 200, {}, self.logs[int(url.path[6:])][0].encode()
        if url.path.startswith(API):
            return self._rest(method, url, headers, body)
        if "/info/lfs/" in url.path:
            return self._lfs(url, headers, body)
        return self._git(method, url, headers, body)

    @contextmanager
    def _calling(self, call):
        self.calls.append(call)
        if self.before[call.id]:
            self.before[call.id].pop(0)()
        yield
        if self.after[call.id]:
            self.after[call.id].pop(0)()

    def _rest(self, method, url, headers, body):
        path = url.path.removeprefix(API)
        ((operation, found),) = [
            (it, found)
            for it in operations().values()
            if it.method == method and (found := it.pattern.fullmatch(path))
        ]
        named = {name: unquote(value) for name, value in found.groupdict().items()}
        token = headers["Authorization"].removeprefix("Bearer ")
        call = Call(
            operation.id, token, named, dict(parse_qsl(url.query)), json.loads(body or "null")
        )
        assert headers["X-GitHub-Api-Version"] and headers["User-Agent"]
        operation.check_request(call.query, call.body)
        try:
            if "repo" in named and f"{named['owner']}/{named['repo']}".lower() != NAME:
                raise Answer(404, "Not Found")
            with self._calling(call):
                given = getattr(self, operation.id.replace("/", "_").replace("-", "_"))(call)
            status, (given, extra) = operation.success, self._page(given, url, call.query)
        except Answer as answer:
            status, given, extra = answer.status, answer.body, answer.headers
        if method == "GET" and status == 200:
            extra["ETag"] = f'W/"{hashlib.sha256(repr((token, given)).encode()).hexdigest()}"'
            if extra["ETag"] == headers["If-None-Match"]:
                call.status = 304
                return 304, {}, b""
        call.status = status
        described = str(status) in operation.spec["responses"]
        return (
            status,
            extra,
            json.dumps(operation.reply(status, given) if described else given).encode(),
        )

    def _page(self, given, url, query):
        key = next((it for it in ("check_runs", "statuses") if it in given), None)
        if not isinstance(items := given[key] if key else given, list):
            return given, {}
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), self.page_size)
        part, after = items[(page - 1) * size : page * size], urlencode(query | {"page": page + 1})
        link = {"Link": f'<{self.url}{url.path}?{after}>; rel="next"'}
        part = {"total_count": len(items), key: part} if key else part
        return part, link if len(items) > page * size else {}

    def _lfs(self, url, headers, body):
        assert _git_token(headers) in self.tokens
        folder, _, name = url.path.rpartition("/")
        if name != "batch":
            self.large_files[name] = body
            return 200, {}, b""
        objects = [
            it | {"actions": {"upload": {"href": f"{self.url}{folder}/{it['oid']}"}}}
            for it in json.loads(body)["objects"]
        ]
        kind = {"Content-Type": "application/vnd.git-lfs+json"}
        return 200, kind, json.dumps({"objects": objects}).encode()

    def _git(self, method, url, headers, body):
        token = _git_token(headers)
        pushes = "git-receive-pack" in url.path + url.query
        service = "receive-pack" if pushes else "upload-pack"
        id = "git/refs" if method == "GET" else "git/push" if pushes else "git/fetch"
        body = gzip.decompress(body) if headers["Content-Encoding"] == "gzip" else body
        try:
            self.require(
                call := Call(id, token, {}, {}, None), "contents", "write" if pushes else "read"
            )
            with self._calling(call):
                said = self._pack(service, method == "GET", headers.get("Git-Protocol", ""), body)
        except Answer as answer:
            return answer.status, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
        kind = "advertisement" if method == "GET" else "result"
        return 200, {"Content-Type": f"application/x-git-{service}-{kind}"}, said

    def _pack(self, service, advertising, protocol, body):
        """Real git answers. It lists the same refs only once, as most requests are for that."""
        greeting = advertising and service == "upload-pack" and protocol == "version=2"
        refs = pygit2.Repository(self.bare).references.objects
        key = body, () if greeting else tuple((ref.name, str(ref.target)) for ref in refs)
        if key in self._answers and (greeting or b"command=ls-refs" in body):
            return self._answers[key]
        command = [
            "git",
            service,
            "--stateless-rpc",
            *["--advertise-refs"] * advertising,
            self.bare,
        ]
        variables = {"PATH": os.environ["PATH"], "GIT_PROTOCOL": protocol}
        self._answers[key] = said = subprocess.check_output(command, input=body, env=variables)
        if advertising and not greeting:
            line = f"# service=git-{service}\n".encode()
            return b"%04x%b0000%b" % (len(line) + 4, line, said)
        return said


def _git_token(headers):
    (login,) = headers.get_all("Authorization") or ["Basic "]
    return b64decode(login.removeprefix("Basic ")).decode().partition(":")[2]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github = self.server.github
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with github.lock:
                status, headers, content = github.answer(
                    self.command, self.path, self.headers, body
                )
        except Exception as fault:
            github.faults.append(fault)
            status, headers, content = 400, {}, b""
        with suppress(OSError):  # a test has killed the client
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def hosting(folder, repo):
    """GitHub, with a copy of `repo`, whose `origin` it becomes."""
    git(
        repo,
        "clone",
        "--quiet",
        "--bare",
        "--template=",
        ".",
        bare := folder / f"github/{NAME}.git",
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.github = github = GitHub(bare)
        github.url = f"http://127.0.0.1:{server.server_port}"
        git(repo, "remote", "add", "origin", github.remote)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
            if github.faults:
                raise github.faults[0]


@pytest.fixture
def github(treadle):
    with hosting(treadle.folder, treadle.repo) as hosted:
        treadle.settings(hosted.settings())
        treadle.environ["GITHUB_TOKEN"] = TOKEN
        yield hosted
