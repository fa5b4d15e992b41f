"""How many threads compiled code may use."""

import functools
import operator
import os
from pathlib import Path

MOST_THREADS = 64


def _default() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, _quota(), int(asked) or cores if asked.isdigit() else cores)


@functools.cache
def _quota(root: Path = Path("/")) -> int:
    """The whole cores' worth of time that Linux's control groups allow, as in a container.

    More threads than that would use up each period early, and then all be stopped until the next.
    """
    limits = [MOST_THREADS]
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):  # a container may see its own group as the top one
            numbers = " ".join([_text(mount / folder / name) for name in names]).split()
            if len(numbers) == 2 and all(map(str.isdigit, numbers)):  # not "max", or -1
                limits.append(int(numbers[0]) // max(int(numbers[1]), 1))
    return max(min(limits), 1)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


chosen: int | None = None


def get_num_threads() -> int:
    """The number set, or else the usable cores, capped by any CPU quota and OMP_NUM_THREADS.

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
