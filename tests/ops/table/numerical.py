from functools import partial

import numpy as np

from .row import Row, booleans, joined, positive, real


def increasing(n):
    return lambda generator: np.linspace(-1.3, 1.3, n) + generator.uniform(-0.2, 0.2, n)


ROWS = [
    Row("diff", np.diff, real(2, 4)),
    Row("diff twice", partial(np.diff, n=2, axis=0), real(4, 2)),
    Row("diff to nothing", partial(np.diff, n=3), real(2)),
    Row("diff of booleans", np.diff, booleans(5)),
    Row(
        "diff ends", lambda a, p, q: np.diff(a, prepend=p, append=q), real(2, 3), real(), real(2, 2)
    ),
    Row("ediff1d", np.ediff1d, real(2, 3), real(2), real()),
    Row("gradient", lambda f: joined(np.gradient(f)), real(2, 4)),
    Row("gradient spacing", partial(np.gradient, axis=0, edge_order=2), real(4, 2), positive()),
    Row("gradient coordinates", np.gradient, real(4), increasing(4)),
    Row(
        "gradient mixed",
        lambda f, x: joined(np.gradient(f, x, 0.5, edge_order=2)),
        real(4, 3),
        increasing(4),
    ),
    Row("trapezoid", partial(np.trapezoid, dx=0.5), real(2, 4)),
    Row("trapezoid coordinates", partial(np.trapezoid, axis=0), real(4, 2), real(4)),
    Row("trapezoid grid", np.trapezoid, real(2, 4), real(2, 4)),
    Row("interp", np.interp, real(2, 4), increasing(4), real(4)),
    Row("interp ends", np.interp, real(8, low=-3, high=3), increasing(3), real(3), real(), real()),
    Row("interp one knot", np.interp, real(3), real(1), real(1)),
    Row("interp period", partial(np.interp, period=3.5), real(5), increasing(4), real(4)),
    Row("polyval", np.polyval, real(4), real(2, 3)),
    Row("polyval columns", np.polyval, real(3, 2), real()),
    *[
        Row(f"{function.__name__} {mode} {m} {n}", partial(function, mode=mode), real(m), real(n))
        for function in (np.convolve, np.correlate)
        for mode in ("full", "same", "valid")
        for m, n in ((5, 2), (4, 5))
    ],
]
