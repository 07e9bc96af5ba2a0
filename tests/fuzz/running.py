"""How long the fuzz tests run, and what holds for every input. See scripts/fuzz."""

import os
import resource
import signal
import sys
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, given, seed, settings

from treadle.contracts.errors import TreadleError

TIMES = int(os.environ.get("TREADLE_FUZZ_TIMES", "1"))
SEED = int(os.environ.get("TREADLE_FUZZ_SEED", "0"))
HANG_CPU_SECONDS = 20  # of this process alone, and a thousand times what an input usually takes
MOST_GROWTH_BYTES = 400e6
MOST_ERROR_CHARACTERS = 50_000


class Hang(BaseException):
    """Not an Exception, so that no parser can take it for bad input."""


def fuzz(examples, **strategies):
    chosen = settings(
        max_examples=examples * TIMES,
        deadline=None,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(SEED)(chosen(given(**strategies)(test)))


@contextmanager
def surviving(*expected, cpu_seconds=HANG_CPU_SECONDS):
    """The block ends or raises one of `expected`, in words that can be shown and stored."""

    def hung(*_):
        raise Hang

    peak, before = _peak_bytes(), signal.signal(signal.SIGVTALRM, hung)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    try:
        yield
    except expected as error:
        if isinstance(error, TreadleError):
            assert 0 < len(str(error).encode()) < MOST_ERROR_CHARACTERS
    except Hang as hang:
        raise AssertionError(f"it ran for over {cpu_seconds} s of CPU") from hang
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert _peak_bytes() - peak < MOST_GROWTH_BYTES


def _peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
