"""JAX's loops, all with lax.scan."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .. import loops
from ..trial import timed, timed_once


def _compiled(job, repeat):
    jax.config.update("jax_enable_x64", True)
    function = jax.jit(jax.value_and_grad(partial(job, jnp, repeat)))
    arguments = jax.block_until_ready(jax.device_put(loops.arguments(job)))
    return lambda: jax.block_until_ready(function(*arguments))


def gradient(job):
    call = _compiled(job, jax.lax.scan)
    return timed(call, call())


def first_call(job):
    return timed_once(_compiled(job, jax.lax.scan), lambda result: result)


def transport():
    """JAX has no gradient of a while loop, so it is told how many steps will be needed."""
    needed = 0

    def counting(unfinished, step, carry):
        nonlocal needed
        while unfinished(carry):
            carry, needed = step(carry), needed + 1
        return carry

    def as_many(_, step, carry):
        return jax.lax.scan(lambda carry, _: (step(carry), None), carry, length=needed)[0]

    loops.sinkhorn(np, counting, *loops.arguments(loops.sinkhorn))
    call = _compiled(loops.sinkhorn, as_many)
    return timed(call, call())
