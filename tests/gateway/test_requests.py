"""Requests, right and wrong, against a real server."""

import json
import socket

import pytest

from tests.support.server import graph_text

SERVER_SETTINGS = """
max_body_bytes = 200_000
cors_origins = ["https://app.example.com/"]
allowed_hosts = ["Treadle.Example.com"]
"""
TASK = {"id": "a", "run": "echo a > a.txt"}
AS_JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def project(server):
    return server.project(None)


def problem(response, status, code):
    assert response.headers["content-type"] == "application/problem+json", response.text
    document = response.json()
    assert (response.status_code, document["status"], document["code"]) == (status, status, code)
    assert document["type"] and document["title"] and document["detail"]
    return document


def test_only_the_probes_and_the_front_page_are_open(server):
    for path in "/health", "/ready":
        assert server.http.get(path).status_code == 200
    assert server.http.get("/").is_redirect  # to the console
    for path in "/api/v1/projects", "/api/v1/openapi.json", "/api/v1/nothing":
        response = server.http.get(path)
        problem(response, 401, "unauthenticated")
    metadata = response.headers["www-authenticate"].split('resource_metadata="')[1].rstrip('"')
    assert server.http.get(metadata).json()["authorization_servers"]


@pytest.mark.parametrize(
    "header", [b"Bearer nope", b"Bearer", b"Basic YTpi", b"Bearer \xff.\xfe.a"]
)
def test_a_bad_token(server, header):
    response = server.http.get("/api/v1/projects", headers={"Authorization": header})
    problem(response, 401, "unauthenticated")


def test_an_accepted_run_has_a_link_to_its_status(server, project):
    response = server.owner.send(
        "POST", f"/projects/{project}/runs", json={"graph": graph_text(TASK)}
    )
    run = response.json()["run_id"]
    assert response.status_code == 202
    assert response.headers["location"] == response.json()["status_url"] == f"/api/v1/runs/{run}"
    assert server.owner.wait(run, "succeeded")["tasks"]["a"]["status"] == "succeeded"


def test_an_idempotency_key_starts_one_run(server):
    path, key = f"/projects/{server.project(None)}/runs", {"Idempotency-Key": "k 1"}
    first = server.owner.post(path, headers=key, graph=graph_text(TASK))
    assert server.owner.post(path, headers=key, graph=graph_text(TASK), expect=202) == first
    other = server.owner.post(path, headers=key, graph=graph_text(TASK, name="b"), expect=409)
    assert other["code"] == "conflict"
    long = server.owner.post(path, headers={"Idempotency-Key": "k" * 201}, graph="", expect=400)
    assert long["problems"][0]["path"] == "Idempotency-Key"
    assert [run["run_id"] for run in server.owner.get(path)["runs"]] == [first["run_id"]]


def test_lists_are_paged(server):
    project = server.project(None)
    started = [server.owner.start_run(project, TASK) for _ in range(3)]
    first = server.owner.get(f"/projects/{project}/runs", limit=2)
    rest = server.owner.get(f"/projects/{project}/runs", cursor=first["next_cursor"])
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert [run["run_id"] for run in first["runs"] + rest["runs"]] == started[::-1]


@pytest.mark.parametrize(
    ("method", "tail", "body", "field", "code"),
    [
        ("GET", "runs?limit=201", None, "limit", "bad_value"),
        ("GET", "runs?limit=ten", None, "limit", "bad_value"),
        ("GET", "runs?limit=1&limit=2", None, "limit", "bad_value"),
        ("GET", "runs?limt=1", None, "limt", "unknown_field"),
        ("GET", "runs?project_id=local", None, "project_id", "bad_value"),
        ("POST", "runs", None, "graph", "missing_field"),
        ("POST", "runs", {"graph": 1}, "graph", "bad_value"),
        ("POST", "runs", {"graph": "a", "modle": "b"}, "modle", "unknown_field"),
        ("POST", "runs", {"graph": "a", "budget_usd": 10**400}, "budget_usd", "bad_value"),
        ("POST", "runs", {"graph": "a", "project_id": "local"}, "project_id", "bad_value"),
        ("POST", "runs?unattended=true", {"graph": "a"}, "unattended", "bad_value"),
        (
            "PUT",
            "configuration",
            {"configuration": {"limits": {"token": 1}}},
            "configuration.limits.token",
            "unknown_field",
        ),
    ],
)
def test_bad_input_names_its_field(server, project, method, tail, body, field, code):
    response = server.owner.send(method, f"/projects/{project}/{tail}", json=body)
    (fault,) = problem(response, 400, "bad_input")["problems"]
    assert (fault["path"], fault["code"]) == (field, code)


def test_every_fault_in_a_graph_is_listed_and_nothing_starts(server):
    path = f"/projects/{server.project(None)}/runs"
    graph = "name: g\ntasks:\n" + "".join(
        f"- {{id: {n}, run: x, dependencies: [z]}}\n" for n in "ab"
    )
    faults = server.owner.post(path, graph=graph, file="mine.yaml", expect=400)["problems"]
    assert [(fault["file"], fault["line"]) for fault in faults] == [
        ("mine.yaml", n) for n in (3, 4)
    ]
    assert server.owner.get(path)["runs"] == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"name": ', "not valid JSON"),
        (b'{"name": "\xff"}', "UTF-8"),
        (b'{"\xff": 1}', "UTF-8"),
        (b'{"name": "\\ud800"}', "not valid JSON"),
        (b"[]", "Expected `object`"),
        (b'{"name": ' + b"[" * 64 + b"]" * 64 + b"}", "64 levels"),
        (b"[" * 150_000, "64 levels"),
    ],
    ids=range(7),
)
def test_a_body_that_is_not_a_json_object(server, body, words):
    response = server.owner.send("POST", "/projects", content=body, headers=AS_JSON)
    assert words in problem(response, 400, "bad_input")["detail"]


def test_a_body_as_windows_tools_send_it(server):
    body = '{\r\n"name": "Füße"\r\n}\r\n'.encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=UTF-8"}
    assert server.owner.call("POST", "/projects", content=body, headers=headers)["name"] == "Füße"


def test_wrong_paths_methods_and_media_types(server, project):
    send = server.owner.send
    for path in "/nothing", "/runs/a%00b", f"/projects/{project}%2Fmembers", "/runs/none/events":
        problem(send("GET", path), 404, "not_found")
    problem(server.http.get("/nothing"), 404, "not_found")
    wrong = send("PATCH", f"/projects/{project}/runs")
    problem(wrong, 405, "method_not_allowed")
    assert wrong.headers["allow"] == "GET, HEAD, POST"
    problem(send("POST", "/projects", data={"name": "a"}), 415, "unsupported_media_type")


def test_a_large_body_is_refused_declared_or_streamed(server):
    body = json.dumps({"name": "a" * 200_000}).encode()
    for content in body, iter([body[:150_000], body[150_000:]]):
        response = server.owner.send("POST", "/projects", content=content, headers=AS_JSON)
        assert "200,000" in problem(response, 413, "too_large")["detail"]
    refused = server.http.post("/oauth/token", content=iter([body[:150_000]]))
    assert "100,000" in problem(refused, 413, "too_large")["detail"]


@pytest.mark.parametrize("sent", [b"not http\r\n\r\n", b"GET /" + b"a" * 64_000], ids=range(2))
def test_what_is_not_a_request_gets_a_problem_too(server, sent):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(sent)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400") and json.loads(body)["code"] == "bad_input"


@pytest.mark.parametrize("path", ["/health", "/api/v1/projects", "/oauth/jwks"])
def test_host_and_origin_are_checked_everywhere(server, path):
    def get(**headers):
        return server.http.get(path, headers=server.owner.headers | headers)

    for host in "other.example.com", "localhost.example.com:80", "192.0.2.1":
        problem(get(Host=host), 421, "host_refused")
    for origin in "https://other.example.com", "null", "http://127.0.0.1:1":
        problem(get(Origin=origin), 403, "origin_refused")
    assert get(Origin=server.url).status_code == 200
    assert get(Host="localhost:9000", Origin="http://localhost:9000").status_code == 200
    assert get(Host="treadle.example.com").status_code == 200


def test_cors_is_for_listed_origins_and_covers_errors(server):
    origin = {"Origin": "https://app.example.com"}
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,idempotency-key",
    }
    preflight = server.http.options("/api/v1/projects", headers=origin | asking)
    refused = server.http.get("/api/v1/projects", headers=origin)
    assert (preflight.status_code, refused.status_code) == (200, 401)
    for response in preflight, refused:
        assert response.headers["access-control-allow-origin"] == origin["Origin"]
        assert "access-control-allow-credentials" not in response.headers
    other = server.http.options(
        "/api/v1/projects", headers={"Origin": "https://a.example"} | asking
    )
    assert other.status_code == 403 and "access-control-allow-origin" not in other.headers
