"""JAX's derivatives of the likelihoods that need SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy

from .. import likelihoods
from ..trial import timed


def derivative(job, transform):
    jax.config.update("jax_enable_x64", True)
    function = jax.jit(getattr(jax, transform)(partial(job, jnp, jax.scipy)))
    call = partial(function, *jax.device_put(likelihoods.arguments(job)))
    return timed(lambda: jax.block_until_ready(call()), jax.tree.leaves(call()))
