"""What a row of the table is, and the domains that its arguments come from.

A domain is a function from a NumPy generator to an array.
"""

import numpy as np


class Row:
    """One use of one operation: `Row("add", np.add, real(2, 3), real(3))`.

    function:   takes one array or Tensor for each domain, and returns one. Join several results.
    reference:  gives the right values on plain arrays. The default is `function`, which on plain
                arrays is NumPy's own; so functions that NumPy lacks need one.
    static:     False if the function reads values, as a boolean index does. Such a row neither
                compiles nor goes through `vmap`.

    Derivatives are checked for every float argument, if the result is a float.
    """

    def __init__(self, id, function, *domains, reference=None, static=True):
        self.id = id
        self.function = function
        self.domains = domains
        self.reference = reference or function
        self.static = static

    def __repr__(self):
        return self.id

    def arguments(self, dtype=np.float64, seed=0):
        """Fresh plain arrays. Floats get `dtype`; the shapes are the same for every seed."""
        generator = np.random.default_rng(seed)
        arrays = [np.asarray(domain(generator)) for domain in self.domains]
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]


def real(*shape, low=-2.0, high=2.0):
    return lambda generator: generator.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=0.3, high=2.5)


def nonzero(*shape):
    return lambda generator: positive(*shape)(generator) * generator.choice([-1, 1], shape)


def integers(*shape, low=0, high):
    """From `low` up to but not including `high`."""
    return lambda generator: generator.integers(low, high, shape)


def booleans(*shape):
    return lambda generator: generator.random(shape) < 0.5


def joined(results):
    """Several results as one vector."""
    return np.concatenate([np.ravel(result) for result in results])
