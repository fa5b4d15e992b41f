"""The networks of `networks.py` in JAX: channels last, and `lax.scan` along the steps."""

from functools import partial

import jax
import jax.numpy as jnp

from .. import networks
from ..trial import timed
from ..workloads import CHECKED_CALLS
from .jax import _stateful, adam


def _linear(own, key, x):
    return x @ own[key.format("weight")].T + own[key.format("bias")]


def cnn(own, x):
    x, window = x.transpose(0, 2, 3, 1), (1, 2, 2, 1)
    for name in ("first", "second"):
        layouts = "NHWC", "OIHW", "NHWC"
        x = jax.lax.conv_general_dilated(
            x, own[f"{name}.weight"], (1, 1), "SAME", None, None, layouts
        )
        x = jax.nn.relu(x + own[f"{name}.bias"])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def gru(own, x):
    def cell(state, given):
        new, old = jnp.split(given, 3, -1), jnp.split(_linear(own, "gru.{}_hh_l0", state), 3, -1)
        reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
        return (1 - keep) * jnp.tanh(new[2] + reset * old[2]) + keep * state, None

    given = _linear(own, "gru.{}_ih_l0", x.swapaxes(0, 1))
    return jax.lax.scan(cell, jnp.zeros((len(x), 64), x.dtype), given)[0]


def transformer(own, x):
    def normalised(name, x):
        return jax.nn.standardize(x, epsilon=1e-5) * own[f"{name}.weight"] + own[f"{name}.bias"]

    parts = jnp.split(_linear(own, "attention.in_proj_{}", normalised("first", x)), 3, -1)
    heads = [part.reshape(*x.shape[:2], networks.HEADS, -1) for part in parts]
    attended = jax.nn.dot_product_attention(*heads).reshape(x.shape)
    x = x + _linear(own, "attention.out_proj.{}", attended)
    hidden = jax.nn.relu(_linear(own, "widen.{}", normalised("second", x)))
    return (x + _linear(own, "narrow.{}", hidden)).mean(1)


def _step(body, state, x, y):
    def loss(own):
        logs = jax.nn.log_softmax(_linear(own, "head.{}", body(own, x)))
        return -jnp.sum(logs * jax.nn.one_hot(y, 10)) / len(x)

    value, gradient = jax.value_and_grad(loss)(state["layers"])
    state, rate, direction = adam(state, networks.RATE, gradient)
    layers = jax.tree.map(lambda p, d: p - rate * d, state["layers"], direction)
    return state | {"layers": layers}, value


def step(name):
    jax.config.update("jax_enable_x64", False)
    layers = jax.tree.map(jnp.array, networks.state(name))
    state = {key: jax.tree.map(jnp.zeros_like, layers) for key in ("mean", "square")}
    state |= {"layers": layers, "count": jnp.zeros(())}
    body = {"cnn": cnn, "gru": gru, "transformer": transformer}[name]
    call = partial(_stateful(partial(_step, body), state), *map(jnp.array, networks.batch(name)))
    return timed(call, [[float(call()) for _ in range(CHECKED_CALLS)]], wait=jax.block_until_ready)
