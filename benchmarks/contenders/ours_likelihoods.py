"""Our derivatives of the likelihoods that need SciPy."""

from functools import partial

import numpy as np

import autograd_lite as ag
import autograd_lite.scipy

from .. import likelihoods
from ..trial import timed


def derivative(job, transform):
    function = getattr(ag, transform)(partial(job, np, autograd_lite.scipy))
    call = partial(ag.jit(function, strict=True), *likelihoods.arguments(job))
    return timed(call, ag.tree.flatten([call() for _ in range(3)][-1])[0])
