"""Small programs, taken as far as the pass that is to be tested."""

import numpy as np

from autograd_lite.compiler.native.passes.decompose import decompose
from autograd_lite.compiler.native.passes.fuse import fuse
from autograd_lite.compiler.program.simplify import simplify
from tests.compiler.native.targets import TARGETS
from tests.compiler.program.programs import recorded

X = np.random.default_rng(0).normal(size=(3, 4))
WIDE = TARGETS["wide"]


def decomposed(function, *arrays):
    return decompose(simplify(recorded(function, *arrays)))[0]


def kernels_of(function, *arrays):
    return list(map(str, fuse(decomposed(function, *arrays)).kernels))
