import pytest

from tests.planning.samples import BOUNDS, found
from treadle.contracts.errors import BadInput
from treadle.planning.exporting import as_yaml
from treadle.planning.rules import Bounds
from treadle.planning.workflows import built_in, misfits, parse_workflow

HEAD = "name: mine\ndescription: Mine.\nsteps:\n"
WORK = "  - {id: work, kind: open}\n"


def test_each_built_in_workflow_fits_one_kind_of_run_and_survives_editing():
    in_git = [name for name, it in built_in().items() if not list(misfits(it, BOUNDS))]
    without = [name for name, it in built_in().items() if not list(misfits(it, Bounds(git=False)))]
    assert (in_git, without) == (["bug-fix", "feature", "test-first"], ["report"])
    for workflow in built_in().values():
        assert parse_workflow(as_yaml(workflow), "w.yaml") == workflow


@pytest.mark.parametrize(
    ("steps", "line", "words"),
    [
        (WORK + "  - {id: x, kind: merg}\n", 5, 'Did you mean "merge"'),
        (WORK + "  - {id: Work, kind: merge}\n", 5, "already the id"),
        ("  - {id: coordinator, kind: open}\n", 4, "already the id"),
        ("  - {id: a/b, kind: open}\n", 4, "cannot be an id"),
        ("  - {id: a, kind: fixed}\n", 4, "instructions: is required"),
        ("  - {id: a, kind: open, min_tasks: 9}\n", 4, "at least min_tasks"),
        ("  - {id: a, kind: open, max_tasks: 257}\n", 4, "up to 256"),
        ("  - {id: a, kind: open, role: x}\n", 4, 'Did you mean "roles"'),
        ("  - {id: a, kind: open, min_tasks: 0}\n", 3, "at least one task"),
        ("  - {id: a, kind: merge}\n", 4, "needs work before it"),
        (WORK + "  - {id: m, kind: merge}\n  - {id: b, kind: open}\n", 6, "has landed"),
        (WORK + "  - {id: m, kind: merge, command: x}\n", 5, "means nothing"),
        (WORK + "  - {id: a, kind: publish}\n  - {id: b, kind: publish}\n", 6, "one publish"),
        ("".join(f"  - {{id: s{n}, kind: open}}\n" for n in range(21)), 3, "limit is 20"),
        ("  []\n", 3, "needs a fixed step"),
    ],
)
def test_a_fault_is_one_problem_with_its_line(steps, line, words):
    with pytest.raises(BadInput) as refusal:
        parse_workflow(HEAD + steps, "w.yaml")
    (problem,) = refusal.value.problems
    assert problem.line == line and words in str(problem)


def test_a_file_as_people_type_it_is_the_same_workflow():
    clean = parse_workflow(HEAD + "  - {id: 'no', kind: open, roles: [generic]}\n", "w.yaml")
    typed = "\ufeff---\n" + HEAD + "\n  - id: no  \n    kind: Open\n    roles: generic\n\n"
    assert parse_workflow(typed.replace("\n", "\r\n"), "w.yaml") == clean


def test_a_pull_request_needs_a_forge_and_roles_are_the_projects():
    steps = "  - {id: a, kind: open, roles: [docs]}\n  - {id: pr, kind: pull_request}\n"
    workflow = parse_workflow(HEAD + steps, "w.yaml")
    assert found(misfits(workflow, BOUNDS)) == [
        ("unknown_role", "steps.0.roles.0"),
        ("needs_forge", "steps.1.kind"),
    ]
    assert not found(misfits(workflow, Bounds(roles=["docs"], forge=True)))
