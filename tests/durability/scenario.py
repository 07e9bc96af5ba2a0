"""A seeded git run: its graph, its model, its user, and all that must be true when it has ended."""

import random
import re
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.durability.state import documents, query, recorded_replies
from tests.support.cli import Treadle
from tests.support.model_server import ModelServer, call, say
from tests.support.repos import commit_files, files_in, git, write_files

DECISIONS = "approve", "reject", "answer"
COMMITTED = {"shared.txt": "line of start\n", "notes.txt": "old\n", ".gitignore": "built\n"}
UNCOMMITTED = {"notes.txt": "edited\n", "staged.txt": "staged\n", "untracked.txt": "untracked\n"}
USERS_STATUS = [" M notes.txt", "?? untracked.txt", "A  staged.txt"]


def witnessed(name):
    """Notes that a command ran, in the package cache: outside any workspace, and kept."""
    return f'mkdir -p "$XDG_CACHE_HOME" && echo {name} >> "$XDG_CACHE_HOME/witness"'


@contextmanager
def scratch_treadle():
    with (
        TemporaryDirectory() as folder,
        ModelServer() as model,
        closing(Treadle(Path(folder), model)) as treadle,
    ):
        yield treadle


class Scenario:
    """Call `next_command` with each command's result, or None for one that was cut short."""

    def __init__(self, treadle, seed, most_agents=4):
        self.treadle, self.repo = treadle, treadle.repo
        self._dice = dice = random.Random(seed)
        self.agents = list("abcd"[: dice.randint(2, most_agents)])
        self._sharing, self._failing, self._asking = (
            {id for id in self.agents if dice.random() < chance} for chance in (0.7, 0.4, 0.2)
        )
        # What the user does, each at most once.
        self._plans = {it for it in ("commit", "reject", "obstruct") if dice.random() < 0.4}
        self._done, self._retry_of = set(), 0
        self._turn_starts, self._asked, self._recorded = {}, {}, Counter()
        self._mended = {id: {} for id in self.agents}
        self.asked_again = []
        self._graph = self._write_graph()
        treadle.model.respond = self._respond
        commit_files(self.repo, COMMITTED | {f"old/{id}.txt": "old\n" for id in self.agents})
        write_files(self.repo, UNCOMMITTED | self._obstacle())
        git(self.repo, "add", "staged.txt")

    def _obstacle(self):
        return {"a.txt": "in the way\n"} if "obstruct" in self._plans else {}

    def _write_graph(self):
        dice, tasks = self._dice, []
        split = dice.randint(1, len(self.agents))
        for number, id in enumerate(self.agents):
            word = "mended" if id in self._failing else "once"
            task = {"id": id, "description": f"Be agent {id}.", "max_gate_attempts": 20}
            task["completion_gate"] = f"sleep 0.03 && grep {word} {id}.txt"
            task["workstream_id"] = "one" if number < split else "two"
            task["dependencies"] = [it for it in self.agents[:number] if dice.random() < 0.2]
            tasks.append(task)
        if dice.random() < 0.5:
            script = f"{witnessed('shell')} && sleep 0.03 && cat a.txt > copy.txt"
            tasks.append({"id": "shell", "run": script, "dependencies": ["a"]})
            tasks[-1]["workstream_id"] = "one"  # with its dependency: it can mend no conflict
        self.tasks = [task["id"] for task in tasks]
        self.workstreams = [
            {"id": id, "auto_merge": dice.random() < 0.4, "max_active_tasks": 3}
            for id in sorted({task["workstream_id"] for task in tasks})
        ]
        setup = {"setup": "sleep 0.03 && echo made > built"} if dice.random() < 0.5 else {}
        return self.treadle.graph(*tasks, workstreams=self.workstreams, max_concurrency=4, **setup)

    def _respond(self, request):
        id = re.match(r"Be agent (\w)", request.first_user_text)[1]
        asked = self._asked.setdefault(id, {})
        # A reply is on record before the next is asked for.
        if request.replies < max(self._recorded[id], *asked, 0):
            self.asked_again.append((id, request.replies))
        asked[request.replies] = request
        start = self._turn_starts.setdefault((id, len(request.user_texts)), request.replies)
        time.sleep(0.01)
        return [*self._turn(id, request, start), say("Done.")][request.replies - start]

    def _turn(self, id, request, start):
        if start == 0:
            yield (
                call("append_file", path=f"{id}.txt", content="once\n")
                + call("write_file", path=f"deep/{id}/new.txt", content="new\n")
                + call("edit_file", path=f"old/{id}.txt", old_text="old", new_text="old, edited")
            )
            yield call("exec", command=f"{witnessed(id)} && echo x >> {id}.log && sleep 0.04")
            if id in self._asking:
                yield call("ask_user", question="Which?")
            if id in self._sharing:
                yield call("append_file", path="shared.txt", content=f"line of {id}\n")
        elif "conflict" in request.user_texts[-1]:
            yield call("read_file", path="shared.txt")
            lines = sorted(set(re.findall(r"line of \w+", request.last_text)))
            yield call("write_file", path="shared.txt", content="\n".join(lines) + "\n")
        else:
            word = "mended" if "check failed" in request.user_texts[-1] else "changed"
            self._mended[id][start] = f"{word}\n"
            yield call("append_file", path=f"{id}.txt", content=f"{word}\n")

    def next_command(self, result):
        """As its user would choose. None once the run has succeeded."""
        self._recorded = recorded_replies(self.treadle)
        if not documents(self.treadle, "owner = 'orchestrator' AND id = 'head'"):
            return "run", self._graph, "--json"
        assert result is None or "run_id" in result.json, result
        if result is None or result.json["status"] == "running":
            return "resume", "--json"
        self.run = run = result.json
        if run["status"] == "succeeded":
            return None
        if failed := {
            id: it["error"] for id, it in run["tasks"].items() if it["status"] == "failed"
        }:
            assert "outcome is unknown" in failed.pop("shell", "") and not failed, result
            self._retry_of = run["tasks"]["shell"]["attempts"]
            return "retry", "--json"
        assert run["gates"], result
        return *self._decide(self._dice.choice(run["gates"])), "--json"

    def _decide(self, gate):
        if gate["kind"] == "question":
            return "answer", gate["id"], "That one."
        if gate["kind"] == "checkout":
            assert "a.txt" in gate["text"] and self._first_time("obstruct"), gate
            assert (self.repo / "a.txt").read_text() == self._obstacle()["a.txt"]
            (self.repo / "a.txt").unlink()
            return ("resume",)
        if self._first_time("commit"):
            lines = (self.repo / "shared.txt").read_text() + "line of user\n"
            write_files(self.repo, {"shared.txt": lines})
            git(self.repo, "commit", "--quiet", "-m", "Add my line", "shared.txt")
        if self._first_time("reject"):
            return "reject", gate["id"], "--message", "Change it."
        return "approve", gate["id"]

    def _first_time(self, plan):
        is_first = plan in self._plans - self._done
        self._done |= self._plans & {plan}
        return is_first

    def check(self):
        assert not self.asked_again, f"recorded replies were asked for again: {self.asked_again}"
        attempts = {id: task["attempts"] for id, task in self.run["tasks"].items()}
        assert attempts.pop("shell", 1) == 1 + self._retry_of
        assert set(attempts.values()) == {1}, attempts
        self._check_files(self._check_commands())
        self._check_repository()
        self._check_journal(events := self.treadle.events())
        gates = Counter(it["data"]["gate"] for it in events if it["type"].startswith("gate."))
        assert set(gates.values()) <= {2}, "a gate is opened once, and closed once"
        assert not query(self.treadle, "SELECT type, dead FROM outbox")
        assert not list(self.treadle.home.glob("workspaces/*/*"))

    def _check_commands(self):
        """Returns the agents whose command was cut short."""
        witnesses = self.treadle.home.glob("caches/*/agents/xdg/witness")
        ran = Counter(name for file in witnesses for name in file.read_text().split())
        assert ran.pop("shell", 0) <= 1 + self._retry_of, "a task's command ran again unasked"
        told = {id: asked[max(asked)].tool_results for id, asked in self._asked.items()}
        unsure = {id for id, results in told.items() if "unknown" in results[3]}
        for id, results in told.items():
            assert ran[id] == 1 or (id in unsure and not ran[id]), (id, ran, results)
            assert [it.split()[0] for it in results[:3]] == ["Appended", "Wrote", "Edited"], results
            assert id in unsure or results[3] == "Exit code 0.", results
            assert results.count("That one.") == (id in self._asking), results
        return unsure

    def _check_files(self, unsure):
        found = {name: content.decode() for name, content in files_in(self.repo).items()}
        wanted = COMMITTED | UNCOMMITTED | {"README.md": "# Project\n"}
        for id in self.agents:
            wanted[f"{id}.txt"] = "once\n" + "".join(self._mended[id].values())
            assert wanted[f"{id}.txt"].count("mended") == (id in self._failing)
            wanted |= {f"deep/{id}/new.txt": "new\n", f"old/{id}.txt": "old, edited\n"}
            log = found.pop(f"{id}.log", "")
            assert log == "x\n" or (id in unsure and not log), (id, log)
        if "shell" in self.tasks:
            assert found.pop("copy.txt").startswith("once\n")
        authors = {"start", *self._sharing, *(["user"] if "commit" in self._done else [])}
        wanted["shared.txt"] = [f"line of {author}" for author in sorted(authors)]
        found["shared.txt"] = sorted(found["shared.txt"].splitlines())
        assert found == wanted, (found, wanted)

    def _check_repository(self):
        repo = self.repo
        assert sorted(git(repo, "status", "--porcelain").splitlines()) == USERS_STATUS
        assert git(repo, "branch", "--format=%(refname:short)") == "main"
        left = [*repo.glob(".git/**/*.lock"), *repo.glob(".git/treadle-*")]
        assert not left, left
        moves = git(repo, "reflog", "main").count("treadle: moved")
        assert moves == len(self.workstreams), git(repo, "reflog", "main")
        git(repo, "fsck", "--strict", "--full")

    def _check_journal(self, events):
        assert [event["position"] for event in events] == list(range(1, len(events) + 1))
        counts = Counter(event["type"] for event in events)
        replies = sum(map(len, self._asked.values()))
        wanted = {"run.started": 1, "run.succeeded": 1, "model.replied": replies}
        wanted |= {"workstream.merged": len(self.workstreams), "check.failed": len(self._failing)}
        wanted |= {"turn.finished": counts["turn.started"], "gate.answered": len(self._asking)}
        assert {type: counts[type] for type in wanted} == wanted, (counts, wanted)
        usage = self.run["usage"]
        assert (usage["model_calls"], usage["input_tokens"]) == (replies, 100 * replies)
        landed = [event["data"]["commit"] for event in events if event["type"] == "task.landed"]
        made = git(self.repo, "log", "--format=%H", "--grep=^Treadle-Task:").split()
        assert set(made) == set(landed), (made, landed)
