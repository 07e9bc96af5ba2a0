"""Runs every command of a git run in two processes at once: each resume, and each decision."""

import random
import sys
import time
from collections import Counter

from tests.durability.campaign import campaign
from tests.durability.scenario import DECISIONS, Scenario, scratch_treadle
from tests.durability.state import await_moment
from tests.support.cli import finish, kill_tree


def race(treadle, dice, *commands):
    processes = []
    for command in commands:
        processes.append(treadle.start(*command))
        time.sleep(dice.random() ** 3 * 0.1)
    return [finish(process, None) for process in processes]


def survive_races(treadle, seed, most_agents=4):
    scenario, dice = Scenario(treadle, seed, most_agents), random.Random(f"races {seed}")
    process = treadle.start(*scenario.next_command(None))
    await_moment(treadle, process, dice)
    kill_tree(process)
    counts, result = Counter(), None
    while command := scenario.next_command(result):
        if command[0] in ("run", "retry"):
            result = treadle(*command, expect=None)
            continue
        results = race(treadle, dice, command, command)
        losers = [it for it in results if it.code == 2]
        assert all(it.json["error"]["code"] == "conflict" for it in losers), results
        if command[0] in DECISIONS:
            assert sorted(it.code for it in results) == [0, 2], results
            counts.update(["races", "to decide, with one refused"])
            result = None
        else:
            assert len(losers) < 2, results
            counts.update(["races", f"to resume, {'with one refused' if losers else 'in turn'}"])
            result = treadle("status", "--json")
            assert result.json["status"] != "running", results
    scenario.check()
    return counts


def trial(seed):
    with scratch_treadle() as treadle:
        return survive_races(treadle, seed)


if __name__ == "__main__":
    sys.exit(campaign(__doc__, "races", 100, trial))
