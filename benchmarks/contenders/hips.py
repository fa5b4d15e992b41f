"""HIPS autograd."""

from functools import partial

import autograd
import autograd.numpy

from ..functions import square_matrix
from ..trial import timed


def gradient(family, side):
    call = partial(autograd.grad(partial(family, autograd.numpy)), square_matrix(side))
    return timed(call, [call()])
