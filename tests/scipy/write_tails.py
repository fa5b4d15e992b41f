"""Writes tails.json: values and derivatives far from the origin, from mpmath at 120 digits.

python tests/scipy/write_tails.py
"""

import itertools
import json
from pathlib import Path

import mpmath as mp

mp.mp.dps = 120


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def lower_gamma(a, x):
    return x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x) / mp.gamma(a + 1)


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series


def stdtr(df, t):
    if abs(t) > 1:
        tail = lower_beta(df / 2, mp.mpf(0.5), df / (df + t * t)) / 2
        return tail if t < 0 else 1 - tail
    series = mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df)
    return 0.5 + t * series / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def each(*values):
    return [(x,) for x in values]


GAMMA = each(1e-30, 1e-5, 0.49, 1 + 1e-9, 1.4616, 2 - 1e-7, 5.5, 9.99, 10.01, 1e4, 1e15, -0.3, -7.6)
SHAPES = [(1e-3, 1e-20), (1e-3, 2e-3), (0.02, 5), (0.5, 200), (3, 1e-12), (3, 3), (40, 2)]
SHAPES += [(40, 180), (2000, 1990), (2000, 2500)]
BETAS = [(0.01, 0.02, 0.3), (0.5, 0.5, 1e-12), (2, 3, 0.4), (30, 4, 0.01), (4, 60, 0.7)]
BETAS += [(300, 500, 0.37), (0.2, 900, 0.02), (5, 0.05, 0.999)]
ZEROS_OF_BINOM = [(2, 3), (2 + 2**-51, 3), (0.5, -3), (3, 400), (0.5, 2.5), (-3.5, -1)]
CASES = {
    "gammaln": (lambda x: mp.re(mp.loggamma(x)), GAMMA),
    "psi": (mp.digamma, GAMMA),
    "rgamma": (mp.rgamma, each(0, -3, -2.5, 0.5, 40)),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), [(1e10, 0.5), (1e-4, 2), (30, 12), (3, 1e7)]),
    "beta": (lambda a, b: mp.gammaprod([a, b], [a + b]), [(0.5, -2.5), (-0.5, -0.5), (3, 0.2)]),
    "poch": (lambda a, m: mp.gammaprod([a + m], [a]), [(0, 2), (-3, 0.5), (-2, 7), (1e6, 0.5)]),
    "binom": (lambda n, k: mp.gammaprod([n + 1], [k + 1, n - k + 1]), ZEROS_OF_BINOM),
    "erf": (mp.erf, each(1e-20, -0.7, 4, 9)),
    "erfc": (mp.erfc, each(-5, 1e-9, 0.6, 5, 26)),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), each(-12, -1, 0, 3.4, 3.6, 50, 1e6)),
    "ndtr": (ndtr, each(-37, -8, 0.1, 9)),
    "log_ndtr": (lambda x: mp.log(ndtr(x)), each(-1e7, -300, -38, -5.1, -4.9, -1, 0, 3, 12)),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), each(0.3, 7, 1e3)),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), each(-700, -40, 0.5, 40, 100)),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), each(-100, 1, 45, 600)),
    "logit": (lambda p: mp.log(p / (1 - p)), each(1e-30, 0.5 + 1e-3, 1 - 1e-12)),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), each(-1e4, -1e-9, 0, 1e-4, 300)),
    "boxcox": (lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)), [(3, 0), (0.01, 1e-9)]),
    "j1": (lambda x: mp.besselj(1, x), each(1e-8, 300)),
    "k0": (lambda x: mp.besselk(0, x), each(1e-8, 300)),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), each(1e-3, 20, 45, 1e6, -500)),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), each(2, 1e10, -70)),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), each(1e-6, 1e7)),
    "gammainc": (lower_gamma, SHAPES[:3] + SHAPES[4:]),
    "gammaincc": (upper_gamma, [(0.5, 200), (2.5, 600), (0.3, 0.1)]),
    "betainc": (lower_beta, BETAS),
    "betaincc": (lambda a, b, x: lower_beta(b, a, 1 - x), [(4, 300, 0.8), (0.3, 2, 0.5)]),
    "stdtr": (stdtr, [(3, 0), (0.7, -1e8), (5, 40), (200, -12), (2.5, 0.2)]),
}  # fmt: skip


def derivatives(function, point):
    """The value, the gradient and the Hessian's rows."""
    point = [mp.mpf(x) for x in point]
    units = [abs(x) or 1 for x in point]

    def partial(*positions):
        def moved(*steps):
            return function(*[x + s * u for x, s, u in zip(point, steps, units, strict=True)])

        orders = [positions.count(i) for i in range(len(point))]
        with mp.workdps(40):
            scaled = mp.diff(moved, [0] * len(point), orders, addprec=160)
        return float(scaled / mp.fprod(units[i] for i in positions))

    indices = range(len(point))
    second = [partial(*pair) for pair in itertools.product(indices, indices)]
    return [float(function(*point)), *map(partial, indices), *second]


if __name__ == "__main__":
    lines = [
        json.dumps([name, point, derivatives(function, point)])
        for name, (function, points) in CASES.items()
        for point in points
    ]
    Path(__file__).with_name("tails.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
