"""A scripted model behind real loopback HTTP, in OpenAI's two formats and Anthropic's.

    def respond(request):
        if request.replies == 0:
            return call("write_file", path="a.txt", content="hello")
        return say("Done.")

    with ModelServer(respond) as server:
        run(["treadle", "run", "graph.yaml"], env=os.environ | server.environ)
    assert server.requests[1].tool_results == [...]

`respond` runs on the connection's own thread, so it may block. It returns `say(...)`,
`call(...)`, a list of those (or their sum) for one reply, a plain string, `error(...)`,
`drop(...)` or `raw(...)`. If it raises, leaving the `with` block raises that again.
A request that the real provider would refuse gets a 400, and is listed in `server.refused`.
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_formats import AnthropicFormat, Invalid, OpenAIFormat, Request
from tests.support.model_responses import ResponsesFormat

API_KEY = "sk-test-0123456789abcdef"
FORMATS = {
    "/chat/completions": OpenAIFormat(),
    "/responses": ResponsesFormat(),
    "/v1/messages": AnthropicFormat(),
}


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()  # of (tool, arguments); arguments that are a string are sent as they are
    finish: str | None = None  # "length" for a reply that is cut off, or "refusal"
    thinking: str = ""
    input_tokens: int = 100  # with the cached ones
    output_tokens: int = 20
    cached_tokens: int = 0
    dropped: bool = False

    def __add__(self, other):
        return replace(
            self,
            text=self.text + other.text,
            calls=self.calls + other.calls,
            finish=self.finish or other.finish,
        )

    def but(self, **fields):
        """Such as `call(...).but(finish="length")` or `.but(input_tokens=90_000)`."""
        return replace(self, **fields)


@dataclass(frozen=True)
class Raw:
    chunks: object  # any iterable of bytes; a generator may block between them
    status: int = 200
    headers: dict = field(default_factory=dict)
    dropped: bool = False


@dataclass(frozen=True)
class Error:
    status: int
    message: str
    code: str | None
    headers: dict


def say(text, **fields):
    return Answer(text=text, **fields)


def call(tool, arguments=None, /, **named):
    return Answer(calls=((tool, named if arguments is None else arguments),))


def error(status, message="scripted error", *, retry_after=None, code=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Error(status, message, code, headers)


def overflow():
    return error(400, "prompt is too long for this model", code="context_length_exceeded")


def drop(answer=None):
    """Starts to stream `answer`, then cuts the connection."""
    return (answer or say("This reply never en")).but(dropped=True)


def raw(*chunks, status=200, headers=None, dropped=False):
    return Raw(chunks, status, {"Content-Type": "text/event-stream"} | (headers or {}), dropped)


def in_order(*answers):
    """A `respond` that gives one answer a request, and repeats the last."""
    left, lock = list(answers), threading.Lock()

    def respond(request):
        with lock:
            return left.pop(0) if len(left) > 1 else left[0]

    return respond


def by_step(*answers):
    """A `respond` that gives each conversation these replies in turn, and repeats the last."""
    return lambda request: answers[min(request.replies, len(answers) - 1)]


class ModelServer:
    def __init__(self, respond=lambda request: say("Done.")):
        self.respond = respond
        self.requests: list[Request] = []
        self.refused: list[str] = []
        self.connections = []
        self._faults = []

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.environ = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": API_KEY,
        }
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._faults:
            raise self._faults[0]

    def _answer(self, path, headers, data):
        wire = next((w for end, w in FORMATS.items() if path.split("?")[0].endswith(end)), None)
        if wire is None:
            return raw(b"no such path", status=404)
        try:
            request = wire.read(json.loads(data), headers, path)
        except (Invalid, LookupError, TypeError, ValueError) as fault:
            self.refused.append(repr(fault))
            return _render(wire, None, error(400, repr(fault)))
        self.requests.append(request)
        try:
            return _render(wire, request, self.respond(request))
        except BaseException as fault:
            self._faults.append(fault)
            return _render(wire, request, error(400, f"respond() raised {fault!r}"))


def _render(wire, request, answer):
    as_json = {"Content-Type": "application/json"}
    if isinstance(answer, Raw):
        return answer
    if isinstance(answer, Error):
        return Raw(
            [json.dumps(wire.error(answer)).encode()], answer.status, as_json | answer.headers
        )
    parts = answer if isinstance(answer, list | tuple) else [answer]
    first, *rest = [say(part) if isinstance(part, str) else part for part in parts]
    answer = sum(rest, first)
    if not request.body.get("stream"):
        return Raw([json.dumps(wire.whole(request, answer)).encode()], 200, as_json, answer.dropped)
    content, ending = wire.stream(request, answer)
    events = content if answer.dropped else content + ending
    return raw(*(event.encode() for event in events), dropped=answer.dropped)


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model.connections.append(self.connection)
        with suppress(OSError):  # tests kill their clients
            super().handle()

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        data = self.rfile.read(size)
        if len(data) < size:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.model._answer(self.path, headers, data)
        self.send_response(answer.status)
        for name, value in (answer.headers | {"Transfer-Encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, answer.chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if answer.dropped:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
