"""The rules of a pull request, over seeded random events. GitHub, CI and people are dice."""

import random
from collections import Counter, defaultdict
from functools import partial

from tests.orchestrator.simulation import World, plan_of
from tests.orchestrator.test_rules import random_graph
from treadle.contracts.forge import Check, Comment, ForgeTerms, Place, Pull, Standing
from treadle.contracts.records import changed
from treadle.contracts.source import Changes, Proposal
from treadle.owners.orchestrator.pulls import rules
from treadle.owners.orchestrator.pulls.reports import Report
from treadle.owners.orchestrator.rules import commands

MOST_ROUNDS, SEEDS = 3, 15


class OnForge(World):
    def __init__(self, plan, seed, trouble):
        self.pulls, self.comments, self.failing = {}, defaultdict(list), set()
        self.told, self.shown, self.overruled = Counter(), {}, set()
        tiers = dict.fromkeys(plan.courses, "standard")
        terms = ForgeTerms(Place("", "", "", None), tiers, {}, MOST_ROUNDS, 0.0, 1.0)
        super().__init__(changed(plan, forge=terms), seed, trouble)

    def _job(self, job, subject):
        if job.subject == "task":
            return super()._job(job, subject)
        if self.unlucky():
            return partial(rules.delay, reason="It is down.")
        id, pull = job.id, subject.pull.live and self.pulls[job.id]
        if pull and pull.status == "open" and self.unlucky() and self.unlucky():
            pull = self.pulls[id] = changed(pull, status=self.dice.choice(("merged", "closed")))
        if subject.status == "merging":
            return self._merge(subject, pull)
        if subject.status == "publishing":
            return self._publish(subject, pull)
        if pull and pull.status != "open":
            return partial(rules.end, pull=pull)
        head = self.heads[id]
        proposal = Proposal(head, "target", head, Changes(1))
        return partial(rules.take_proposal, proposal=proposal, remote=None, caught_up_from=None)

    def _publish(self, subject, pull):
        id, head = subject.id, subject.proposal.head
        assert head in self.passed
        if pull and pull.status != "open":
            return partial(rules.take_report, report=Report(pull))
        if self.unlucky() and self.unlucky():
            self.heads[id] = next(self.commits)
            return partial(rules.take_push, commit=self.heads[id])
        number = pull.number if pull else self.dice.randrange(10**9)
        readiness = "blocked" if self.unlucky() else "ready"
        pull = self.pulls[id] = Pull(number, "url", "open", head, "main", readiness)
        if self.unlucky():
            self.failing.add(head)
        if self.unlucky():
            self.comments[id].append(Comment(name := next(self.commits), "maria", f"<{name}>"))
        status = "failed" if head in self.failing else "pending" if self.unlucky() else "passed"
        standing = Standing((Check("tests", status),), tuple(self.comments[id]))
        report = Report(pull, standing, "target", {"tests": f"<{head}>"})
        return partial(rules.take_report, report=report)

    def _merge(self, subject, pull):
        if pull.status == "closed":
            return partial(rules.end, pull=pull)
        if pull.status == "open" and self.unlucky():
            return partial(rules.take_refusal, pull=pull, reason="No.")
        pull = self.pulls[subject.id] = changed(pull, status="merged")
        return partial(rules.finish_merge, pull=pull, commit=next(self.commits), whole=True)

    def oblige(self):
        super().oblige()
        self.command(commands.resume)

    def _audit_move(self, part):
        if part.status == "merging" and self.pulls[part.id].status == "open":
            super()._audit_move(part)
            head = part.proposal.head
            assert head == self.pulls[part.id].head and self.pulls[part.id].readiness == "ready"
            assert head not in self.failing or head in self.overruled
        elif part.status == "landing":
            super()._audit_move(part)

    def _audit_commit(self, decision):
        for entry in decision.entries:
            if entry.type == "gate.opened":
                self.shown[entry.data["gate"]] = entry.data["text"]
            elif entry.type == "gate.approved" and "FAILED" in self.shown[entry.data["gate"]]:
                self.overruled.add(entry.data["head"])
            elif entry.type == "task.reopened":
                self.told.update(it for it in entry.data["reason"].split() if it.startswith("<"))
        super()._audit_commit(decision)
        assert set(self.told.values()) <= {1}, "an agent was told something twice"
        gated = Counter(it.workstream for it in self.state.open_gates.values() if it.workstream)
        for id, count in gated.items():
            assert count == 1 and self.state.workstream(id).status in ("waiting", "publishing")
        assert all(it.pull.rounds <= MOST_ROUNDS for it in self.state.workstreams.values())


def test_only_an_approved_head_merges_and_every_run_can_finish():
    seen = Counter()
    for seed in range(SEEDS):
        dice = random.Random(seed)
        world = OnForge(plan_of(random_graph(dice)), seed, trouble=0.2)
        for _ in range(200):
            if world.mail and dice.random() < 0.95:
                world.deliver()
            elif dice.random() < 0.2:
                id = dice.choice(list(world.plan.courses))
                world.decide(partial(rules.hint, id=id))
            else:
                world.meddle() if dice.random() < 0.3 else world.oblige()
        world.trouble = 0
        for _ in range(60):
            world.drain()
            assert world.state.head.status != "running", seed
            if world.state.head.status != "succeeded":
                world.oblige()
        assert world.state.head.status == "succeeded", seed
        seen += world.seen
    kinds = "opened", "sent_back", "pushed_by_hand", "delayed", "closed", "merged"
    assert all(seen[f"pull_request.{kind}"] for kind in kinds), seen
