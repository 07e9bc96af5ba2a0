"""Random graphs and goals. Most are small, so that a seed is cheap."""

import json

from treadle.contracts.operations import START_RUN
from treadle.contracts.planning import START_GOAL

SIZES = (*[1] * 9, *[2] * 5, 3, 3, 4)


def any_work(dice, number, *, git, operator):
    """An operation that starts a run, and its fields."""
    options = {}
    if git and dice.random() < 0.2:
        options["branch"] = f"result{number}"
        options["unattended"] = operator and dice.random() < 0.5
    if dice.random() < 0.15:
        options["budget_usd"] = dice.choice((0.02, 0.05))
    if dice.random() < 0.1:
        return START_GOAL, options | goal(dice, git)
    return START_RUN, options | {"graph": json.dumps(graph(dice))}


def graph(dice):
    size = dice.randint(18, 30) if dice.random() < 0.002 else dice.choice(SIZES)
    homes = ["default", "w1", "w2"][: dice.choice((1, 1, 2, 3))]
    tasks = []
    for number, home in enumerate(sorted(dice.choices(homes, k=size))):
        task = {"id": f"t{number}", "workstream_id": home, "max_gate_attempts": dice.randint(1, 3)}
        task["dependencies"] = [it["id"] for it in tasks if dice.random() < 1.2 / size]
        if dice.random() < 0.6:
            task["completion_gate"] = dice.choice(("test", "lint"))
        tasks.append(task | dice.choice(KINDS))
    workstreams = [
        {"id": id, "auto_merge": dice.random() < 0.3, "max_active_tasks": dice.choice((1, 3, 30))}
        for id in homes
    ]
    keys = {
        "name": "simulated",
        "tasks": dice.sample(tasks, size),
        "workstreams": workstreams,
        "max_concurrency": dice.choice((1, 2, 30)),
        "max_task_attempts": dice.randint(1, 3),
        "teardown_mode": dice.choice(("always", "on_success")),
        "fail_fast_on_workstream_error": dice.random() < 0.1,
    }
    if dice.random() < 0.15:
        keys["hard_limits"] = dice.choice(({"cost_usd": 0.05}, {"turns": 3}, {"tool_calls": 3}))
    if dice.random() < 0.08:
        keys["ask_before"] = ["exec"]
    return keys


KINDS = (
    *[{}] * 4,
    {"run": "make"},
    {"run": "make"},
    {"review": {"agent": {}}},
    {"primary_agent": {"spawn": True}},
    {"primary_agent": {"message": True}},
)


def goal(dice, git):
    if git and dice.random() < 0.3:
        return {"goal": "Do it"}
    before = "build_and_test", "preview", "independent_review", "human_review"
    kinds = [kind for kind in before if dice.random() < 0.3] + ["merge"] * git
    kinds += [kind for kind in ("publish", "scribe") if dice.random() < 0.25]
    steps = [{"id": "implement", "kind": "open"}]
    for kind in kinds:
        command = {"command": kind} if kind in before[:2] else {}
        steps.append({"id": kind.replace("_", "-"), "kind": kind} | command)
    workflow = {"name": "mine", "description": "Mine.", "steps": steps}
    return {"goal": "Do it", "workflow_text": json.dumps(workflow)}
