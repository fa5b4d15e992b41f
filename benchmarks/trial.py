"""What happens inside a worker process: one trial is built, then measured on request."""

import gc
import importlib
import resource
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

ROUND_SECONDS = 0.08


class Trial(NamedTuple):
    measure: Callable[[], float]  # seconds or bytes; less is better
    evidence: Sequence = ()  # arrays that every contender must agree on


def timed(call, evidence, steps=1, wait=lambda result: None):
    """A trial of the seconds per step of `call()`. `wait` blocks until a result is ready."""

    def seconds_per_call(calls):
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / calls

    calls = 1
    while (estimate := seconds_per_call(calls)) * calls < ROUND_SECONDS / 4:
        calls *= 4
    calls = max(1, round(ROUND_SECONDS / estimate))

    def measure():
        if calls > 1:
            seconds_per_call(1 + calls // 5)  # wakes the thread pools and refills the caches
        return seconds_per_call(calls) / steps

    return Trial(measure, evidence)


def timed_once(call, evidence=lambda result: ()):
    """A trial of something that happens once in a process."""
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return Trial(lambda: seconds, evidence(result))


def peak_memory(call, steps):
    """A trial of the most bytes that this process has held, after `steps` calls."""
    for _ in range(steps):
        call()
    unit = 1 if sys.platform == "darwin" else 1024
    return Trial(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)


_current = None


def prepare(builder, *arguments):
    """Build the trial with "module.function" of `contenders`, and return its evidence."""
    global _current
    module, function = builder.split(".")
    library = importlib.import_module(f"benchmarks.contenders.{module}")
    _current = getattr(library, function)(*arguments)
    gc.collect()
    _fall_idle()
    return [np.asarray(value) for value in _current.evidence]


def measure():
    value = _current.measure()
    _fall_idle()
    return value


def _fall_idle():
    """Thread pools spin after their last job, which would take a core from the next contender."""
    for _ in range(250):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return
    raise RuntimeError("This worker is still using the processor 5 s after its last call.")
