"""How many threads compiled code may use."""

import operator
import os

MOST_THREADS = 64


def _default() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, MOST_THREADS, int(asked) or cores if asked.isdigit() else cores)


chosen: int | None = None


def get_num_threads() -> int:
    """The number set, or else the cores that this process may use, capped by OMP_NUM_THREADS.

    >>> ag.get_num_threads() >= 1
    True
    """
    return chosen or _default()


def set_num_threads(count: int | None) -> None:
    """Let compiled code use up to `count` threads; None restores the default.

    Results repeat bit for bit at a given count, and differ by rounding between counts.

    >>> ag.set_num_threads(1); ag.get_num_threads()
    1
    >>> ag.set_num_threads(None)
    """
    global chosen
    if count is not None and not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {MOST_THREADS}, not {count}.")
    chosen = count and int(count)
