"""Our loops, and our steps with and without the decorator."""

from functools import partial

import numpy as np

import autograd_lite as ag
import nn

from .. import loops
from ..trial import Trial, timed, timed_once

_SCANS = {"scan": ag.scan, "python": loops.python_scan}
_TRAINING_STEPS = 3000


def _gradient(job, repeat):
    return ag.value_and_grad(partial(job, np, repeat))


def _compiled(job, repeat, steps=loops.STEPS):
    return partial(ag.jit(_gradient(job, repeat), strict=True), *loops.arguments(job, steps))


def _third(call):
    return [call() for _ in range(3)][-1]


def gradient(job, style):
    call = _compiled(job, _SCANS[style])
    return timed(call, _third(call))


def per_step(job, steps):
    call = _compiled(job, ag.scan, steps)
    _third(call)
    return timed(call, (), steps)


def transport():
    call = _compiled(loops.sinkhorn, partial(ag.while_loop, max_steps=10_000))
    return timed(call, _third(call))


def first_calls(job, style="scan"):
    return timed_once(partial(_third, _compiled(job, _SCANS[style])), lambda result: result)


def ten_gradients_and_a_second(job):
    call = partial(_gradient(job, loops.python_scan), *loops.arguments(job))
    one = timed_once(call, lambda result: result)
    return Trial(lambda: 10 * one.measure() + 1, one.evidence)


def _training(decorated, sizes, report):
    ag.random.seed(0)
    random = np.random.default_rng(0)
    x, y = random.standard_normal((131, 64), np.float32), random.integers(10, size=131)
    model = nn.MLP([64, 64, 10])
    optimizer = nn.optim.SGD(model.parameters(), lr=0.01)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.losses.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return report(loss)

    step = ag.jit(step, warn=False) if decorated else step
    rows = random.integers(*sizes, size=_TRAINING_STEPS, endpoint=True).tolist()
    return timed_once(
        lambda: [step(x[:n], y[:n]) for n in rows], lambda losses: [float(losses[-1])]
    )


def changing_batches(decorated):
    return _training(decorated, (100, 131), lambda loss: loss.detach())


def not_compilable(decorated):
    return _training(decorated, (128, 128), lambda loss: f"{loss:.6f}")
