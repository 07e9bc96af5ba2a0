"""A workspace, a commit and a merge for each task, against plain git."""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from scripts.benchmarks.model import instant_model, job
from scripts.benchmarks.rig import Target
from tests.support.repos import write_files

TARGET = 0.5
MOST_WORKTREES = 8  # then the clock stops while they are removed


class Shape(NamedTuple):
    files: int = 5_000
    in_a_folder: int = 20
    fan_out: int = 16  # folders in a folder
    edited: int = 1  # by each task, which adds as many
    attributes: str = ""

    def path(self, number: int) -> str:
        folder, names = number // self.in_a_folder, [f"file_{number}.py"]
        while folder:
            folder, digit = divmod(folder, self.fan_out)
            names.append(f"part_{digit}")
        return "/".join(reversed(names))

    def work(self, task: int) -> dict[str, str]:
        """No two tasks touch one file."""
        numbers = range(task * self.edited, (task + 1) * self.edited)
        edited = [self.path(number * 7919 % self.files) for number in numbers]
        paths = [*edited, *(path.replace("file_", "new_") for path in edited)]
        # Short, or a busy task would outgrow the model's context.
        return {path: source_text(f"{task} {path}")[:200] for path in paths}


# A shape, how many tasks, and how many at once.
USUAL = {
    "in a chain, among 5,000 files": (Shape(), 40, 1),
    "four at once, among 5,000 files": (Shape(), 40, 4),
}
UNUSUAL = {
    "among 50,000 files": (Shape(files=50_000), 8, 1),
    "among 500 files": (Shape(files=500), 16, 1),
    "in folders up to 11 deep": (Shape(in_a_folder=3, fan_out=2), 16, 1),
    "in one folder": (Shape(in_a_folder=5_000), 16, 1),
    "that each write 100 files": (Shape(edited=50), 16, 1),
    "with attributes": (Shape(attributes="* text=auto\n*.bin filter=lfs -text\n"), 16, 1),
}


class Cost(NamedTuple):
    wall: float
    cpu: float  # of child processes, so not the model's


def source_text(seed: str) -> str:
    numbers = random.Random(seed)
    lines = range(numbers.randrange(10, 150))
    return "".join(f"value_{n} = compute({numbers.randrange(10**6)})\n" for n in lines)


def environment(home: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home)}


def git(folder: Path, *args: str | Path, stdin: str = "") -> str:
    command = ["git", "-C", str(folder), *map(str, args)]
    return subprocess.check_output(command, env=environment(folder.parent), input=stdin, text=True)


def make_repository(repo: Path, shape: Shape) -> None:
    files = {shape.path(n): source_text(str(n)) for n in range(shape.files)}
    files |= {".gitignore": "*.log\nbuild/\n", ".gitattributes": shape.attributes}
    script = "commit refs/heads/main\ncommitter Bench <bench@example.com> 0 +0000\ndata 0\n"
    script += "".join(
        f"M 100644 inline {path}\ndata {len(text)}\n{text}\n"
        for path, text in files.items()
        if text
    )
    repo.mkdir()
    git(repo, "init", "-q", "-b", "main")
    for setting in ("user.name Bench", "user.email bench@example.com", "gc.auto 0"):
        git(repo, "config", *setting.split())
    git(repo, "fast-import", "--quiet", "--depth=0", stdin=script)


def fresh_copy(original: Path, folder: Path) -> Path:
    repo = folder / "repo"
    shutil.copytree(original / ".git", repo / ".git")
    git(repo, "reset", "-q", "--hard")
    time.sleep(1)  # git reads again every file that is as young as its index
    git(repo, "update-index", "--refresh", "--force-write-index")
    os.sync()
    return repo


@contextmanager
def timed(costs: list[Cost]) -> Iterator[None]:
    def now() -> Cost:
        return Cost(time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))

    before = now()
    yield
    costs.append(Cost(now().wall - before.wall, now().cpu - before.cpu))


def with_git(repo: Path, shape: Shape, tasks: int, at_once: int) -> Cost:
    merging, costs = threading.Lock(), list[Cost]()

    def perform(task: int) -> Path:
        tree = repo.with_name(f"t{task}")
        git(repo, "worktree", "add", "-q", "-b", tree.name, tree, "main")
        write_files(tree, shape.work(task))
        git(tree, "add", "-A")
        git(tree, "commit", "-qm", "Work")
        with merging:
            git(repo, "merge", "-q", "--no-edit", tree.name)
        return tree

    for first in range(0, tasks, MOST_WORKTREES):
        with timed(costs), ThreadPoolExecutor(at_once) as pool:
            trees = list(pool.map(perform, range(tasks)[first : first + MOST_WORKTREES]))
        for tree in trees:
            git(repo, "worktree", "remove", "--force", tree)
    return Cost(sum(it.wall for it in costs), sum(it.cpu for it in costs))


def with_treadle(repo: Path, shape: Shape, tasks: int, at_once: int, url: str) -> Cost:
    def writes(task: int) -> list[dict[str, str]]:
        return [{"path": path, "content": text} for path, text in shape.work(task).items()]

    listed = [
        {
            "id": f"t{n}",
            "description": job(("write_file", writes(n), 1)),
            "workstream_id": "all",
            "dependencies": [f"t{n - 1}"] if n and at_once == 1 else [],
        }
        for n in range(tasks)
    ]
    graph, costs = repo.with_name("graph.json"), list[Cost]()
    workstream = {"id": "all", "auto_merge": True, "max_active_tasks": at_once}
    terms = {"name": "bench", "max_concurrency": at_once, "workstreams": [workstream]}
    graph.write_text(json.dumps(terms | {"tasks": listed}))
    command = [sys.executable, "-m", "treadle", "run", str(graph), "--json"]
    env = environment(repo.parent) | {"TREADLE_MODEL": "openai:instant", "OPENAI_BASE_URL": url}
    env["TREADLE_HOME"] = mkdtemp(dir=repo.parent)
    with timed(costs):
        done = subprocess.run(command, cwd=repo, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"treadle run failed: {done.stdout[:2000]}{done.stderr[-2000:]}")
    return costs[0]


def compare(folder: Path, shape: Shape, tasks: int, at_once: int, url: str) -> list[Cost]:
    """Treadle's and git's, for a task. Each works on a fresh copy of one repository."""
    folder.mkdir(exist_ok=True)
    make_repository(original := folder / "original", shape)
    ours = with_treadle(one := fresh_copy(original, folder / "treadle"), shape, tasks, at_once, url)
    theirs = with_git(other := fresh_copy(original, folder / "git"), shape, tasks, at_once)
    assert git(one, "rev-parse", "main^{tree}") == git(other, "rev-parse", "main^{tree}")
    assert not git(one, "status", "--porcelain")
    return [Cost(it.wall / tasks, it.cpu / tasks) for it in (ours, theirs)]


def rows(folder: Path, cases: dict[str, tuple[Shape, int, int]], most: float | None):
    with instant_model() as url:
        for n, (name, (shape, tasks, at_once)) in enumerate(cases.items()):
            ours, theirs = compare(folder / str(n), shape, tasks, at_once, f"{url}/v1")
            ratio = ours.wall / theirs.wall
            figures = (
                f"{1e3 * ours.wall:,.0f} ms a task against {1e3 * theirs.wall:,.0f}: "
                f"{ratio:.2f} times, and {ours.cpu / theirs.cpu:.2f} in CPU"
            )
            target = f"{most} times" if most else ""
            yield Target(
                f"Against git: {tasks} tasks {name}", target, figures, not most or ratio <= most
            )


def usual(folder: Path):
    return rows(folder, USUAL, TARGET)


def unusual(folder: Path):
    return rows(folder, UNUSUAL, None)
