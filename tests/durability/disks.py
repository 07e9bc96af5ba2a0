"""Fills a real disk under git runs at seeded moments. Linux only: the disk is a small tmpfs."""

import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

from tests.durability.campaign import campaign
from tests.durability.scenario import DECISIONS, Scenario, scratch_treadle
from tests.durability.state import await_moment, draw_aim
from tests.support.cli import finish

PLACES = "home", "repo", "home/workspaces"
IN_OWN_NAMESPACE = "TREADLE_TEST_HAS_OWN_MOUNTS"


@contextmanager
def small_disk(folder):
    """Mounted around a folder's content."""
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder.rename(folder.with_name("kept"))
    folder.mkdir()
    options = "size=16m,nr_inodes=3000,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        shutil.copytree(kept, folder, dirs_exist_ok=True)
        shutil.rmtree(kept)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(filler, dice):
    """Leaves a little, so that the write which fails is not always the next. Says of what."""
    assert shutil.disk_usage(filler).total <= 16 << 20, "only ever the small disk"
    if dice.random() < 0.3:
        with suppress(OSError):
            for number in count():
                (filler / str(number)).touch()
        for file in list(filler.iterdir())[: dice.choice([0, 1, 3, 10])]:
            file.unlink()
        return "inodes"
    with (filler / "bytes").open("wb", buffering=0) as file:
        written = file.write(bytes(16 << 20)) if shutil.disk_usage(filler).free else 0
        file.truncate(max(0, written - 4096 * dice.choice([0, 0, 1, 3, 10, 30])))
    return "bytes"


def survive_full_disks(treadle, seed, disk, most_fills, most_agents):
    scenario, dice = Scenario(treadle, seed, most_agents), random.Random(f"disks {seed}")
    filler = disk / (".git/filler" if disk == treadle.repo else ".filler")
    counts, result = Counter(), None
    while command := scenario.next_command(result):
        deciding, process = command[0] in DECISIONS, treadle.start(*command)
        aim = "start-up" if deciding else draw_aim(dice)
        if counts["fills"] < most_fills and await_moment(treadle, process, dice, aim):
            process.send_signal(signal.SIGSTOP)
            filler.mkdir()
            kind = fill(filler, dice)
            process.send_signal(signal.SIGCONT)
            counts.update(["fills", f"of {disk.relative_to(treadle.folder)}", f"of {kind}"])
        result = finish(process, None)
        if "error" in result.json and "run_id" not in result.json:
            assert filler.exists() and "space" in result.json["error"]["message"], result
            assert result.code in (1, 2) and "Internal" not in result.err, result
            counts["stopped the command"] += 1
            result = None
        if filler.exists() and not result and dice.random() < 0.3:  # with no room made
            again = treadle(*scenario.next_command(None), expect=None)
            assert "run_id" in again.json or "space" in again.err, again
        shutil.rmtree(filler, ignore_errors=True)
        result = None if deciding else result
    scenario.check()
    return counts


def trial(seed, most_fills=12, most_agents=4):
    with scratch_treadle() as treadle, small_disk(disk := treadle.folder / PLACES[seed % 3]):
        return survive_full_disks(treadle, seed, disk, most_fills, most_agents)


if __name__ == "__main__":
    if IN_OWN_NAMESPACE not in os.environ:
        os.execvpe(
            "unshare", ["unshare", "-rm", *sys.orig_argv], os.environ | {IN_OWN_NAMESPACE: "1"}
        )
    sys.exit(campaign(__doc__, "fills", 100, trial))
