"""autograd-lite, through its public names, on plain NumPy arrays.

To profile a step: `step = training_call("medium")`, then call `step()` in a loop.
`step.func` is the jitted function, for `.explain()`, and `step.args` is the batch.
"""

import dataclasses
import statistics
import time
from functools import partial

import numpy as np

import autograd_lite as ag
import nn

from .. import fields, functions
from ..trial import Trial, peak_memory, timed, timed_once
from ..workloads import CHECKED_CALLS, RATES, WORKLOADS, burgers, own_loss

_ACTIVATIONS = {
    "relu": "ReLU",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "gelu": "GELU",
    "silu": "SiLU",
}
# Strict, so that a function which cannot be compiled fails instead of being timed uncompiled.
_jit = partial(ag.jit, strict=True)


def build(workload):
    """The model, its optimizer, and `loss(prediction, target)` if the workload has one."""
    layers = []
    for depth, (weight, bias) in enumerate(workload.layers(), start=2):
        linear = nn.Linear(*weight.shape[::-1], dtype=workload.dtype)
        linear.load_state_dict({"weight": weight, "bias": bias})
        layers.append(linear)
        hidden = depth < len(workload.sizes)
        if hidden and workload.layer_norm:
            layers.append(nn.LayerNorm(len(bias), dtype=workload.dtype))
        if hidden or workload.activate_output:
            layers.append(getattr(nn, _ACTIVATIONS[workload.activation])())
        if hidden and workload.dropout:
            layers.append(nn.Dropout(workload.dropout))
    model = nn.Sequential(*layers)
    kind = {"sgd": nn.optim.SGD, "adam": nn.optim.Adam}[workload.optimizer]
    losses = {
        "cross_entropy": nn.losses.cross_entropy,
        "squared_error": nn.losses.squared_error,
        "own": partial(own_loss, np),
    }
    return model, kind(model.parameters(), lr=RATES[workload.optimizer]), losses.get(workload.loss)


def training_call(workload, jit=True):
    """A function of no arguments that takes one step on a workload, given as itself or by name."""
    workload = WORKLOADS[workload] if isinstance(workload, str) else workload
    model, optimizer, loss_of = build(workload)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(model(x), y) if loss_of else burgers(ag.grad, model, x)
        loss.backward()
        optimizer.step()
        return loss

    return partial(_jit(step) if jit else step, *workload.data())


def _losses(call, count=CHECKED_CALLS):
    return [[call().item() for _ in range(count)]]


def _settled(call):
    """A result from the compiled code."""
    return [call() for _ in range(CHECKED_CALLS)][-1]


def compiled(workload):
    # Libraries draw different masks, so they are compared without dropout.
    call = training_call(dataclasses.replace(workload, dropout=0.0))
    losses = _losses(call)
    if workload.dropout:
        call = training_call(workload)
        _settled(call)
    return timed(call, losses)


def eager(workload):
    call = training_call(workload, jit=False)
    return timed(call, _losses(call))


def fit(workload, batches, epochs):
    model, optimizer, loss = build(workload)
    options = {"loss": loss, "optimizer": optimizer, "batch_size": workload.batch}
    call = partial(nn.fit, model, *workload.data(batches), progress=False, **options)
    losses = call(epochs=2, shuffle=False).loss
    return timed(partial(call, epochs=epochs), [losses], batches * epochs)


def inference(workload, rows):
    model = build(workload)[0]

    def forward(x):
        with ag.no_grad():
            return model(x)

    call = partial(_jit(forward), workload.data()[0][:rows])
    return timed(call, [_settled(call)])


def value_and_gradient(loss):
    call = partial(_jit(ag.value_and_grad(partial(loss, np))), *functions.arguments(loss))
    return timed(call, _settled(call))


def field(name, n, way):
    call = partial(_jit(fields.transformed(ag, np, name, way)), *fields.arguments(name, n, way))
    return timed(call, _settled(call))


def field_fit(name, n, epochs=20):
    start, *data = fields.arguments(name, n)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(start)

        def forward(self, batch):
            return batch

    def loss(batch, last):
        return fields.JOBS[name].loss(np, model.weights, *batch, last)

    model = Model()
    options = {"loss": loss, "optimizer": nn.optim.SGD(model.parameters(), lr=fields.RATE)}
    options |= {"batch_size": fields.BATCH, "progress": False}
    call = partial(nn.fit, model, tuple(data[:-1]), data[-1], **options)
    losses = call(epochs=2, shuffle=False).loss
    return timed(partial(call, epochs=epochs), [losses], n // fields.BATCH * epochs)


def gradient(family, side):
    call = partial(ag.grad(partial(family, np)), functions.square_matrix(side))
    return timed(call, [call()])


def first_calls(workload):
    return timed_once(partial(_losses, training_call(workload), 3), lambda losses: losses)


def second_model(workload):
    """Fails unless the first model has LLVM emit code and the second does not."""
    from unittest import mock

    from llvmlite.binding import TargetMachine

    original = TargetMachine.emit_object
    with mock.patch.object(TargetMachine, "emit_object", autospec=True) as made:
        made.side_effect = original
        first_calls(workload)
        first = made.call_count
        trial = first_calls(workload)
    if not first or made.call_count > first:
        raise AssertionError(f"The models compiled {first} and {made.call_count - first} times.")
    return trial


def memory(workload, steps):
    return peak_memory(training_call(workload), steps)


def _chain(x, ops):
    for _ in range(ops // 2):
        x = np.sin(x) * 1.00001
    return np.sum(x)


def _per_op(prepare, ops, repeats):
    """The seconds per op of the function that `prepare()` returns."""
    seconds = []
    for _ in range(repeats):
        call = prepare()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return Trial(lambda: statistics.median(seconds) / ops)


def backward(ops):
    return _per_op(lambda: _chain(ag.tensor(np.ones(4), True), ops).backward, ops, 3)


def recording(ops):
    """Three calls that end in NumPy replay, so that no fixed cost of LLVM flatters the ratio."""

    def prepare():
        function = _jit(partial(_chain, ops=ops), backend="numpy")
        return lambda: [function(np.ones(4)) for _ in range(3)]

    return _per_op(prepare, ops, 3 if ops <= 10_000 else 1)


def indexing(length, reads=10_000):
    def prepare():
        x = ag.tensor(np.ones(length), requires_grad=True)
        return sum(x[i] for i in range(reads)).backward

    return _per_op(prepare, reads, 3)
