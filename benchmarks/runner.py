"""Runs a case: each contender in its own process, checked, then timed in alternating rounds."""

import multiprocessing
import statistics
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from . import trial


@dataclass(frozen=True)
class Case:
    """`contenders` maps a label to ("module.function", *arguments). The first is ours."""

    name: str
    target: float  # for the best peer's measurement over ours
    contenders: dict[str, tuple]
    fresh: bool = False  # each measurement needs a new process
    max_rounds: int = 1000
    tolerance: float = 2e-4  # of the evidence, relative to its largest element
    unit: str = "s"
    flops: int | None = None


def new_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Runner(ExitStack):
    """Keeps one worker for each contender, so that a library is imported once."""

    def __init__(self, rounds):
        super().__init__()
        self.rounds = rounds
        self.workers = defaultdict(lambda: self.enter_context(new_worker()))

    def run(self, case):
        """Each contender's measurements, one for each round."""
        one_round = self._fresh_round if case.fresh else self._warm_round
        samples = {label: [] for label in case.contenders}
        try:
            if not case.fresh:
                check_agreement(case, {label: self._prepare(case, label) for label in samples})
            for number in range(min(self.rounds, case.max_rounds)):
                order = list(samples)[:: -1 if number % 2 else 1]
                for label, value in one_round(case, order).items():
                    samples[label].append(value)
        except Exception:
            for label in samples:  # a worker may have crashed, so the next case gets new ones
                if label in self.workers:
                    self.workers.pop(label).shutdown()
            raise
        return samples

    def _prepare(self, case, label):
        return self.workers[label].submit(trial.prepare, *case.contenders[label]).result()

    def _warm_round(self, case, order):
        return {label: self.workers[label].submit(trial.measure).result() for label in order}

    def _fresh_round(self, case, order):
        evidence, values = {}, {}
        for label in order:
            with new_worker() as worker:
                evidence[label] = worker.submit(trial.prepare, *case.contenders[label]).result()
                values[label] = worker.submit(trial.measure).result()
        check_agreement(case, evidence)
        return values


def check_agreement(case, evidence):
    ours, *peers = case.contenders
    for peer in peers:
        for mine, theirs in zip(evidence[ours], evidence[peer], strict=True):
            np.testing.assert_allclose(
                mine,
                theirs,
                rtol=0,
                atol=case.tolerance * np.abs(theirs).max(),
                equal_nan=False,
                err_msg=f"{ours} and {peer} disagree",
            )


def summarise(case, samples, ceiling):
    """A row of the results: the medians, the best peer, and its ratio to ours."""
    medians = {label: statistics.median(values) for label, values in samples.items()}
    ours, *peers = medians
    peer = min(peers, key=medians.get, default=None)
    return {
        "ours": medians[ours],
        "peer": peer,
        "ratio": medians[peer] / medians[ours] if peer else None,
        "ceiling_share": case.flops / medians[ours] / ceiling if case.flops else None,
        "unit": case.unit,
        "medians": medians,
        "samples": samples,
    }
