"""The command line that the seeded fault tests share."""

import argparse
import itertools
import math
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor


def campaign(purpose, unit, default, trial):
    """Calls `trial(seed)` with rising seeds, until its counts of `unit` add up. The exit status."""
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("count", type=int, nargs="?", default=default, help=f"of {unit}")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at once")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then start no more seeds")
    options = parser.parse_args()
    seeds, results, failed, began = itertools.count(options.seed), [], [], time.monotonic()

    def goes_on():
        in_time = time.monotonic() - began < options.minutes * 60
        return in_time and sum(it[unit] for it in results) < options.count and len(failed) < 5

    def work(_):
        while goes_on():
            seed = next(seeds)
            try:
                results.append(counts := trial(seed))
                print(f"seed {seed}: {counts[unit]} {unit}", flush=True)
            except Exception:
                failed.append(seed)
                print(f"seed {seed} FAILED\n{traceback.format_exc()}", flush=True)

    with ThreadPoolExecutor(options.jobs) as threads:
        list(threads.map(work, range(options.jobs)))
    totals = Counter()
    for counts in results:
        totals.update(counts)
    for name, count in totals.items():
        print(f"{count:6}  {name}")
    print(f"{len(results)} seeds passed in {time.monotonic() - began:.0f} s. Failed: {failed}")
    return int(bool(failed))
