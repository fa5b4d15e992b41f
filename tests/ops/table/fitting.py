from functools import partial

import numpy as np

from autograd_lite.numpy.polynomial.polynomial import polyval

from .numerical import increasing
from .row import Row, integers, joined, positive, real

ROWS = [
    Row("polyfit", partial(np.polyfit, deg=2), increasing(5), real(5, 2)),
    Row(
        "polyfit weights",
        lambda x, y, w: joined(np.polyfit(x, y, 1, w=w, cov=True)),
        *(increasing(4), real(4), positive(4)),
    ),
    Row("polynomial.polyval", polyval, real(3), real(3, 2)),
    Row("polynomial.polyval by columns", partial(polyval, tensor=False), real(2), real(3, 2)),
    Row("add.reduceat", lambda x: np.add.reduceat(x, [0, 2, 3]), real(5)),
    Row("add.reduceat back", lambda x: np.add.reduceat(x, [1, 3, 0, 0], axis=-1), real(2, 4)),
    Row("add.reduceat counts", lambda x: np.add.reduceat(x > 1, [0, 2]), integers(5, high=4)),
]
