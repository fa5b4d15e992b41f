"""JAX: donated buffers, data on the device, and weights laid out as (in, out)."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .. import fields, functions
from ..trial import timed, timed_once
from ..workloads import CHECKED_CALLS, RATES, burgers, burgers_residual, own_loss

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
}


def _initial_state(workload):
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    layers = [{"weight": weight.T.copy(), "bias": bias} for weight, bias in workload.layers()]
    for layer in layers[:-1] if workload.layer_norm else []:
        layer |= {"scale": np.ones_like(layer["bias"]), "shift": np.zeros_like(layer["bias"])}
    state = {"layers": layers}
    if workload.optimizer == "adam":
        state |= {name: jax.tree.map(np.zeros_like, layers) for name in ("mean", "square")}
        state["count"] = np.zeros((), workload.dtype)
    state = jax.tree.map(jnp.array, state)
    if workload.dropout:
        state["key"] = jax.random.PRNGKey(0)
    return jax.block_until_ready(state)


def _network(workload, layers, key, x):
    activation = _ACTIVATIONS[workload.activation]
    for depth, layer in enumerate(layers[:-1]):
        x = x @ layer["weight"] + layer["bias"]
        if workload.layer_norm:
            x = jax.nn.standardize(x, epsilon=1e-5) * layer["scale"] + layer["shift"]
        x = activation(x)
        if workload.dropout:
            kept = np.float32(1 - workload.dropout)
            x = jnp.where(
                jax.random.bernoulli(jax.random.fold_in(key, depth), kept, x.shape), x / kept, 0
            )
    x = x @ layers[-1]["weight"] + layers[-1]["bias"]
    return activation(x) if workload.activate_output else x


def _burgers_forward(network, points):
    along_t, along_x = (jnp.broadcast_to(unit, points.shape) for unit in jnp.eye(2))
    (u, u_x), (_, u_xx) = jax.jvp(
        lambda p: jax.jvp(network, (p,), (along_x,)), (points,), (along_x,)
    )
    return burgers_residual(u, jax.jvp(network, (points,), (along_t,))[1], u_x, u_xx)


def _loss(workload, mode, layers, key, x, y):
    network = partial(_network, workload, layers, key)
    match workload.loss:
        case "burgers" if mode == "forward":
            return _burgers_forward(network, x)
        case "burgers":
            return burgers(jax.grad, network, x)
        case "cross_entropy":
            logs = jax.nn.log_softmax(network(x))
            return -jnp.sum(logs * jax.nn.one_hot(y, logs.shape[1], dtype=logs.dtype)) / len(x)
        case "squared_error":
            return 0.5 * jnp.sum(jnp.square(network(x) - y)) / len(x)
        case "own":
            return own_loss(jnp, network(x), y)


def adam(state, rate, gradient):
    """The new state, and the rate and direction of the step."""
    count = state["count"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], gradient)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state["square"], gradient)
    correction = jnp.sqrt(1 - 0.999**count)
    direction = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + 1e-8 * correction), mean, square)
    state = state | {"count": count, "mean": mean, "square": square}
    return state, rate * correction / (1 - 0.9**count), direction


def _step(workload, mode, state, x, y):
    state, key, rate = dict(state), None, RATES[workload.optimizer]
    if workload.dropout:
        state["key"], key = jax.random.split(state["key"])
    loss, direction = jax.value_and_grad(partial(_loss, workload, mode))(state["layers"], key, x, y)
    if workload.optimizer == "adam":
        state, rate, direction = adam(state, rate, direction)
    state["layers"] = jax.tree.map(lambda p, d: p - rate * d, state["layers"], direction)
    return state, loss


def _stateful(function, state):
    """Jit `function(state, ...) -> state, result`, and carry the state, flat, from call to call."""
    leaves, structure = jax.tree.flatten(state)

    @partial(jax.jit, donate_argnums=0)
    def flat(leaves, *arguments):
        state, result = function(structure.unflatten(leaves), *arguments)
        return jax.tree.leaves(state), result

    def call(*arguments):
        nonlocal leaves
        leaves, result = flat(leaves, *arguments)
        return result

    return call


def _training_call(workload, mode="reverse"):
    step = _stateful(partial(_step, workload, mode), _initial_state(workload))
    return partial(step, *jax.block_until_ready(jax.device_put(workload.data())))


def compiled(workload, mode="reverse"):
    call = _training_call(dataclasses.replace(workload, dropout=0.0), mode)
    losses = [float(call()) for _ in range(CHECKED_CALLS)]
    if workload.dropout:
        call = _training_call(workload, mode)
        call()
    # Each step needs the one before, so waiting for the last lets dispatch overlap with work.
    return timed(call, [losses], wait=jax.block_until_ready)


def first_calls(workload):
    call = _training_call(workload)
    return timed_once(lambda: float(call()), lambda loss: [[loss, float(call()), float(call())]])


def fit(workload, batches, epochs):
    def epoch(state, x, y, order):
        def step(state, rows):
            batch = (data.at[rows].get(mode="promise_in_bounds") for data in (x, y))
            return _step(workload, "reverse", state, *batch)

        state, losses = jax.lax.scan(step, state, order.reshape(batches, workload.batch))
        return state, losses.mean()

    run_epoch = _stateful(epoch, _initial_state(workload))
    x, y = jax.device_put(workload.data(batches))
    return _epochs(partial(run_epoch, x, y), len(x), batches, epochs)


def _epochs(run_epoch, rows, batches, epochs):
    random = np.random.default_rng(0)  # many times faster than JAX's permutation on a CPU

    def call():
        return [run_epoch(random.permutation(rows).astype(np.int32)) for _ in range(epochs)]

    losses = [float(run_epoch(np.arange(rows, dtype=np.int32))) for _ in range(2)]
    return timed(call, [losses], batches * epochs, jax.block_until_ready)


def inference(workload, rows):
    # Weights as constants are the faster way to call: there are fewer arguments to check.
    forward = jax.jit(partial(_network, workload, _initial_state(workload)["layers"], None))
    x = jax.device_put(workload.data()[0][:rows])
    return timed(lambda: forward(x).block_until_ready(), [forward(x)])


def value_and_gradient(loss):
    jax.config.update("jax_enable_x64", False)
    function = jax.jit(jax.value_and_grad(partial(loss, jnp)))
    arguments = jax.device_put(functions.arguments(loss))
    return timed(lambda: function(*arguments)[1].block_until_ready(), function(*arguments))


def field(name, n, way):
    jax.config.update("jax_enable_x64", False)
    function = jax.jit(fields.transformed(jax, jnp, name, way))
    arguments = jax.device_put(fields.arguments(name, n, way))
    return timed(lambda: function(*arguments)[-1].block_until_ready(), function(*arguments))


def field_fit(name, n, epochs=20):
    jax.config.update("jax_enable_x64", False)
    both = fields.transformed(jax, jnp, name, "gradient")

    def epoch(weights, data, order):
        def step(weights, rows):
            loss, slope = both(weights, *[x.at[rows].get(mode="promise_in_bounds") for x in data])
            return weights - fields.RATE * slope, loss

        weights, losses = jax.lax.scan(step, weights, order.reshape(-1, fields.BATCH))
        return weights, losses.mean()

    start, *data = jax.device_put(fields.arguments(name, n))
    return _epochs(partial(_stateful(epoch, start), data), n, n // fields.BATCH, epochs)
