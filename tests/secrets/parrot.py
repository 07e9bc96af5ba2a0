"""A service that refuses every request, and repeats the credential that came with it."""

import json
import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

HEADERS = "authorization", "proxy-authorization", "x-api-key", "x-subscription-token"


def echo(*credentials):
    spelt = ((it, quote(it, safe=""), b64encode(f"x={it}".encode()).decode()) for it in credentials)
    return " ".join(spelling for spellings in spelt for spelling in spellings)


class Handler(BaseHTTPRequestHandler):
    """As a proxy too, it only answers: nothing is passed on."""

    def do_POST(self):
        parrot, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/v1/traces":
            parrot.traces.append(body)
            return self._answer(200, {})
        if path.endswith("/openid-configuration"):
            ends = {it: f"{parrot.url}/{it}" for it in ("authorization_endpoint", "token_endpoint")}
            return self._answer(200, {"issuer": parrot.url, "jwks_uri": parrot.url, **ends})
        form = dict(parse_qsl(body.decode(errors="replace")))
        given = [form[it] for it in ("refresh_token", "client_secret") if it in form]
        given += [self.headers[it].split()[-1] for it in HEADERS if it in self.headers]
        given += [value for name, value in parse_qsl(urlsplit(self.path).query) if name == "key"]
        given += [path.split("/")[1]] * path.startswith("/bot")
        parrot.heard.append(said := echo(*given))
        if path == "/mcp":
            error = {"code": -32000, "message": said}
            id = json.loads(body or "{}").get("id")
            return self._answer(200, {"jsonrpc": "2.0", "id": id, "error": error})
        return self._answer(400, {"ok": False, "error": said, "message": said, "description": said})

    do_GET = do_DELETE = do_POST

    def _answer(self, status, fields):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(fields).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def parroting():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as parrot:
        parrot.host = f"127.0.0.1:{parrot.server_port}"
        parrot.url, parrot.heard, parrot.traces = f"http://{parrot.host}", [], []
        threading.Thread(target=parrot.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield parrot
        finally:
            parrot.shutdown()
