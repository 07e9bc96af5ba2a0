"""Workspace, commit and merge for each task, against plain git: python -m scripts.bench_git

Treadle's time is that of a whole `treadle run` with an instant model on loopback, from start-up to
the landing on the checked-out branch and the deletion of its workspaces. Git's is that of
`worktree add`, `add`, `commit` and `merge` alone: `worktree remove` is not counted. They take
turns, each on a fresh copy of one repository, and must end with the same files. TMPDIR picks
the disk. Exits with 1 if Treadle takes over half of git's time in the `usual` shape.
"""

import argparse
import asyncio
import json
import os
import random
import re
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
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from aiohttp import web

TARGET = 0.5
MODES = {"chain": 1, "parallel": 4}  # tasks at once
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


SHAPES = {
    "usual": Shape(),
    "large": Shape(files=50_000),
    "small": Shape(files=500),
    "deep": Shape(in_a_folder=3, fan_out=2),
    "flat": Shape(in_a_folder=5_000),
    "busy": Shape(edited=50),
    "attributes": Shape(attributes="* text=auto\n*.bin filter=lfs -text\n"),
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


def write(folder: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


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
    """The files of an earlier copy are reused, as deleting them is slow on some disks."""
    repo = folder / "repo"
    shutil.rmtree(repo / ".git", ignore_errors=True)
    shutil.copytree(original / ".git", repo / ".git")
    for command in ("reset -q", "checkout -q .", "clean -qfd"):
        git(repo, *command.split())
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
        write(tree, shape.work(task))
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


def with_treadle(repo: Path, shape: str, tasks: int, at_once: int, url: str) -> Cost:
    listed = [
        {
            "id": f"t{n}",
            "description": f"Do <{shape} {n}>",
            "workstream_id": "all",
            "dependencies": [f"t{n - 1}"] if n and at_once == 1 else [],
        }
        for n in range(tasks)
    ]
    graph, costs = repo.with_name("graph.json"), list[Cost]()
    workstream = {"id": "all", "auto_merge": True, "max_active_tasks": at_once}
    terms = {"name": shape, "max_concurrency": at_once, "workstreams": [workstream]}
    graph.write_text(json.dumps(terms | {"tasks": listed}))
    command = [sys.executable, "-m", "treadle", "run", str(graph), "--json"]
    env = environment(repo.parent) | {"TREADLE_MODEL": "openai:instant", "OPENAI_BASE_URL": url}
    env["TREADLE_HOME"] = mkdtemp(dir=repo.parent)
    with timed(costs):
        done = subprocess.run(command, cwd=repo, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"treadle run failed: {done.stdout[:2000]}{done.stderr[-2000:]}")
    return costs[0]


async def reply(request: web.Request) -> web.Response:
    messages = json.loads(await request.read())["messages"]
    delta: dict[str, object] = {"content": "Done."}
    if not any(message["role"] == "assistant" for message in messages):
        shape, task = re.findall(r"Do <(\w+) (\d+)>", json.dumps(messages))[0]
        writes = [
            {"name": "write_file", "arguments": json.dumps({"path": path, "content": text})}
            for path, text in SHAPES[shape].work(int(task)).items()
        ]
        calls = [{"index": n, "id": f"c{n}", "function": it} for n, it in enumerate(writes)]
        delta = {"tool_calls": calls}
    chunk = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
    return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


def compare(original: Path, shape: str, mode: str, tasks: int, rounds: int, url: str) -> float:
    ours, theirs, at_once = [], [], MODES[mode]
    for _ in range(rounds):
        one = fresh_copy(original, original.with_name(f"{shape}-treadle"))
        ours.append(with_treadle(one, shape, tasks, at_once, url))
        other = fresh_copy(original, original.with_name(f"{shape}-git"))
        theirs.append(with_git(other, SHAPES[shape], tasks, at_once))
        same = git(one, "rev-parse", "main^{tree}") == git(other, "rev-parse", "main^{tree}")
        if not same or git(one, "status", "--porcelain"):
            sys.exit(f"Treadle and git ended with different files: {shape}, {mode}.")
    ratios: list[float] = []
    for name, *sides in zip(
        Cost._fields, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True
    ):
        a, b = (median(side) * 1e3 / tasks for side in sides)
        ratios.append(a / b)
        print(f"{shape}, {mode}, {name}: {a:.0f} ms a task, git {b:.0f}, {a / b:.2f}x", flush=True)
    return ratios[0]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["usual"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/chat/completions", reply)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url, missed = f"http://127.0.0.1:{runner.addresses[0][1]}", False
    with TemporaryDirectory() as scratch:
        for shape in options.shapes:
            make_repository(original := Path(scratch, shape), SHAPES[shape])
            for mode in options.modes:
                terms = original, shape, mode, options.tasks, options.rounds, url
                ratio = await asyncio.to_thread(compare, *terms)
                missed |= shape == "usual" and ratio > TARGET
    await runner.cleanup()
    sys.exit(missed)


if __name__ == "__main__":
    asyncio.run(main())
