"""Graphs, workflows, outcomes, plans and settings. What is accepted must also be usable."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import strategies as st

from tests.fuzz.mutants import as_json, documents, garbled, mutated, shaped, text_of
from tests.fuzz.running import fuzz, surviving
from tests.planning.samples import BOUNDS, FEATURE, OUTCOME, plan, task
from treadle import planning
from treadle.contracts.errors import BadInput
from treadle.contracts.graph import Graph
from treadle.contracts.planning import MOST_PROPOSAL_BYTES, Outcome, WorkPlan
from treadle.contracts.settings import Settings
from treadle.graphs import drawing
from treadle.graphs.checks import faults_in
from treadle.graphs.loading import parse_file, parse_graph
from treadle.planning import outcomes, plans, workflows
from treadle.planning.compiling import compile_plan
from treadle.platforms.local.settings import parse_settings

GRAPHS = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
WORKFLOWS = sorted(Path(planning.__file__).with_name("built_in").glob("*.yaml"))
PLAN = plan(task("a"), task("b", "a", check="true"), task("c", outputs=("tests/c.py",)))


def in_yaml_or_json(paths, words=()):
    texts = [path.read_bytes() for path in paths]
    values = [yaml.load(text, yaml.CSafeLoader) for text in texts]
    return garbled(st.sampled_from(texts), least=1) | documents(*values, words=words)


def as_plain(record):
    return json.loads(msgspec.json.encode(record))


def stored(record):
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record))


def proposed(record, faults, data):
    return parse_file(record, faults, text_of(data), "call.json", MOST_PROPOSAL_BYTES)


@fuzz(200, data=in_yaml_or_json(GRAPHS) | as_json(shaped(Graph)))
def test_a_graph_is_refused_or_can_be_stored_and_drawn(data):
    with surviving(BadInput):
        graph = parse_graph(text_of(data), "graph.yaml")
        assert stored(graph) == graph
        assert drawing.as_text(graph).encode() and drawing.as_mermaid(graph).encode()


@fuzz(100, data=in_yaml_or_json(WORKFLOWS, workflows.LANDINGS + workflows.WORKING))
def test_a_workflow_is_refused_or_can_be_stored_and_shown(data):
    with surviving(BadInput):
        workflow = workflows.parse_workflow(text_of(data), "workflow.yaml")
        assert stored(workflow) == workflow and workflows.workflow_text(workflow).encode()
        list(workflows.misfits(workflow, BOUNDS))


@fuzz(100, data=documents(as_plain(OUTCOME), words=("src/**", "/", "?", "[!", "*/" * 40)))
def test_an_outcome_is_refused_or_can_judge_a_plan(data):
    with surviving(BadInput):
        outcome = proposed(Outcome, lambda it: outcomes.outcome_faults(it, BOUNDS), data)
        assert stored(outcome) == outcome and outcomes.outcome_text(outcome).encode()
        list(plans.plan_faults(PLAN, outcome, FEATURE, BOUNDS))


@fuzz(100, data=documents(as_plain(PLAN), words=("src/", "/*", "acceptance", "review", "merge")))
def test_a_plan_is_refused_or_compiles_to_a_valid_graph(data):
    with surviving(BadInput):
        accepted = proposed(
            WorkPlan, lambda it: plans.plan_faults(it, OUTCOME, FEATURE, BOUNDS), data
        )
        assert plans.plan_text(accepted).encode()
        assert not list(faults_in(compile_plan(OUTCOME, FEATURE, accepted).graph))


def in_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(_entries(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(in_toml, value)) + "]"
    return json.dumps(value).replace("NaN", "nan").replace("null", "1979-05-27")


def _entries(table):
    return (f"{json.dumps(key)} = {in_toml(value)}" for key, value in table.items())


@st.composite
def settings_files(draw):
    table = draw(shaped(Settings, ("a", "openai:m", "example.com:80", "/a", "slack", "UTC")))
    parts = {key: draw(mutated(it, words=("options", "kind"))) for key, it in table.items()}
    return "\n".join(_entries(parts)).encode()


@fuzz(200, data=garbled(settings_files()))
def test_settings_are_refused_or_read(data):
    with surviving(BadInput):
        assert isinstance(parse_settings(text_of(data), "treadle.toml"), Settings)


def test_the_harness_notices_a_crash_and_a_hang():
    with pytest.raises(KeyError), surviving(BadInput):
        raise KeyError
    with (
        pytest.raises(AssertionError, match="ran for over"),
        surviving(Exception, cpu_seconds=0.02),
    ):
        while True:
            pass
