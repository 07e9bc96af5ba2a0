"""The gateway's parts that need no server."""

import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treadle.contracts import errors, rates
from treadle.contracts.settings import ServerSettings
from treadle.interfaces import problems
from treadle.interfaces.gateway.bodies import MOST_DEPTH, too_deep
from treadle.interfaces.gateway.origins import Origins, origin_of

FAULT = errors.Problem("unknown_task", "tasks[0]", "no such task.", "graph.yaml", 3)


def through_json(error):
    sent = msgspec.json.encode(problems.problem_of(error))
    return problems.error_of(msgspec.json.decode(sent, type=problems.ProblemDocument))


@pytest.mark.parametrize("kind", problems.STATUS)
def test_each_error_comes_back_as_itself(kind):
    error = kind("why", 7) if kind is errors.Overloaded else kind("why")
    back = through_json(error)
    assert (type(back), back.code, vars(error).items() <= vars(back).items()) == (
        kind,
        kind.code,
        True,
    )


def test_every_declared_error_has_a_status():
    declared = {
        k for k in vars(errors).values() if isinstance(k, type) and issubclass(k, Exception)
    }
    specific = tuple(problems.STATUS.keys() - {errors.TreadleError})
    assert {k for k in declared if not issubclass(k, specific)} == {errors.TreadleError}


def test_a_graphs_problems_survive():
    back = through_json(errors.BadInput([FAULT]))
    assert (back.problems, str(back)) == ((FAULT,), str(FAULT))


def test_a_code_from_a_newer_server_takes_the_kind_of_its_status():
    class Archived(errors.Conflict):
        code = "archived"

    back = through_json(Archived("it is archived"))
    assert (type(back), back.code, str(back)) == (errors.Conflict, "archived", "it is archived")


def test_internal_details_reach_only_the_log(caplog):
    problem = problems.problem_of(KeyError("a secret"))
    assert (problem.status, problem.code) == (500, "internal_error")
    assert "secret" not in problem.detail and "secret" in caplog.text
    assert problem.detail.split()[-1].rstrip(".") in caplog.text
    full = problems.problem_of(errors.StorageFailed("Cannot use /srv/treadle.db"))
    assert full.status == 503 and "/srv" not in full.detail


def test_a_bucket_refills_evenly_and_refusals_cost_nothing():
    now = 0.0
    limit = rates.RateLimit(6, "requests", lambda: now)
    for _ in range(6):
        limit.spend("a")
    for _ in range(3):
        with pytest.raises(errors.Overloaded) as refused:
            limit.spend("a")
    assert refused.value.retry_after == 10
    limit.spend("b")
    now = 10.0
    limit.spend("a")
    with pytest.raises(errors.Overloaded):
        limit.spend("a")


def test_many_callers_take_bounded_memory_and_do_not_free_a_busy_one(monkeypatch):
    monkeypatch.setattr(rates, "MOST_REMEMBERED", 100)
    limit = rates.RateLimit(1, "requests", lambda: 0.0)
    limit.spend("busy")
    tracemalloc.start()
    for number in range(5_000):
        limit.spend(str(number))
        if number % 50 == 0:
            with pytest.raises(errors.Overloaded):
                limit.spend("busy")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 300_000


texts = st.text('[]{}"\\ a', max_size=6)
values = st.recursive(
    texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8
)


def depth(value):
    if isinstance(value, str):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(values)
def test_nesting_is_counted_exactly_whatever_strings_hold(value):
    for _ in range(MOST_DEPTH - depth(value)):
        value = [value]
    assert not too_deep(json.dumps(value).encode())
    assert too_deep(json.dumps({"a": value}).encode())


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("HTTPS://App.Example.com:443/", "https://app.example.com"),
        (" http://localhost:3000", "http://localhost:3000"),
        ("http://[::1]:80", "http://[::1]"),
    ],
)
def test_an_origin_is_read_as_a_browser_sends_it(typed, origin):
    assert origin_of(typed, "setting") == origin


@pytest.mark.parametrize(
    ("key", "entry"),
    [
        ("cors_origins", "example.com"),
        ("cors_origins", "https://example.com/app"),
        ("cors_origins", "https://*.example.com"),
        ("cors_origins", "https://example.com:port"),
        ("allowed_hosts", "https://example.com"),
    ],
)
def test_a_setting_that_could_never_match_is_refused(key, entry):
    with pytest.raises(errors.BadInput, match=f"server.{key}"):
        Origins(ServerSettings(**{key: (entry,)}), "http://127.0.0.1:1")
