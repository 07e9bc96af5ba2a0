"""Backup, restore and retention on a home of many runs, and export of a large run.

    python scripts/bench_storage.py [RUNS]

One real run, with a scripted model, is copied under new ids. See docs/storage.md.
"""

import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

MARK = "a-mark-that-each-copy-replaces"


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        notes = "".join(f"{hashlib.sha1(bytes(n)).hexdigest()[:12]} and so on\n" for n in range(99))
        write = {"write_file": {"path": "notes.txt", "content": notes}}
        replies = {"*": [write, {"read_file": {"path": "notes.txt"}}, f"Done: {MARK}"]}
        (folder / "replies.json").write_text(json.dumps(replies))

    def treadle(self, label: str, home: str, *arguments: str) -> None:
        environ = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TREADLE_HOME": home}
        command, began = [sys.executable, "-m", "treadle", *arguments], time.monotonic()
        with tempfile.TemporaryFile() as said:
            child = subprocess.Popen(
                command, cwd=self.folder, env=environ, stdout=said, stderr=said
            )
            _, status, used = os.wait4(child.pid, 0)
            child.returncode = status
            said.seek(0)
            assert status == 0, said.read().decode()
        if label:
            wall, cpu = time.monotonic() - began, used.ru_utime + used.ru_stime
            size = sum(it.stat().st_size for it in self.folder.glob(f"{home}/treadle.db*"))
            figures = f"{wall:6.1f} s {cpu:6.1f} s CPU {used.ru_maxrss / 1024:4.0f} MB resident"
            print(f"{label:36}{figures} {size / 1e6:6.1f} MB database", flush=True)

    def run(self, home: str, tasks: int) -> None:
        listed = [{"id": f"t{n}", "description": f"Write. {MARK}"} for n in range(tasks)]
        graph = {"name": "bench", "max_concurrency": 16, "tasks": listed}
        (self.folder / "graph.json").write_text(json.dumps(graph))
        model = "--model", "script:replies.json"
        self.treadle("", home, "run", "graph.json", "--out", f"{home}-out", *model, "--json")


def multiply(path: Path, runs: int) -> None:
    with closing(sqlite3.connect(path)) as sqlite, sqlite:
        documents = sqlite.execute("SELECT * FROM documents").fetchall()
        blobs = sqlite.execute("SELECT * FROM blobs").fetchall()
        run = next(row[1] for row in documents if row[:3:2] == ("orchestrator", "head"))
        for _ in range(runs - 1):
            names = {run: (new := os.urandom(6).hex())}
            for digest, content in blobs:
                content = content.replace(MARK.encode(), new.encode())
                names[digest] = hashlib.sha256(content).hexdigest()
                sqlite.execute("INSERT INTO blobs VALUES (?, ?)", (names[digest], content))
            for owner, partition, id, etag, body in documents:
                for old, name in names.items():
                    body = body.replace(old.encode(), name.encode())
                row = owner, partition.replace(run, new), id.replace(run, new), etag, body
                sqlite.execute("INSERT INTO documents VALUES (?, ?, ?, ?, ?)", row)


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        for count in runs // 10, runs:
            print(f"{count:,} runs of 3 tasks")
            bench.run(home := f"home-{count}", 3)
            multiply(Path(scratch, home, "treadle.db"), count)
            by_age = "clean", "--older-than", "0d"
            bench.treadle("  backup", home, "backup", f"{home}.tar.gz")
            print(f"  (the file has {Path(scratch, f'{home}.tar.gz').stat().st_size / 1e6:.1f} MB)")
            bench.treadle("  restore", f"{home}-again", "restore", f"{home}.tar.gz")
            bench.treadle("  look for unused blobs", home, "clean", "--older-than", "1d")
            bench.treadle("  dry run", home, *by_age, "--dry-run")
            bench.treadle("  delete them all", home, *by_age)
        for tasks in runs // 50, runs // 5:
            bench.run(home := f"wide-{tasks}", tasks)
            bench.treadle(
                f"export of {tasks:,} tasks", home, "export", "--archive", f"{home}.tar.gz"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
