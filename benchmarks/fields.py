"""Twenty losses from different fields and three hard ones, each written for any library's `np`.

The first argument is differentiated. Each is timed at a small and a large size n.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy

from .runner import Case

STARTS = 16  # sets of parameters, for vmap
BATCH, RATE = 100, 0.001  # for fitting by SGD
_MOST_FOR_A_HESSIAN = 64  # parameters
_FITTED = (
    "poisson_regression multinomial_regression camera_pose matrix_factorisation clipped_policy"
)


class Indices(NamedTuple):
    count: int
    limit: int


class Job(NamedTuple):
    loss: Callable
    small: int
    large: int
    shapes: Callable
    is_hard: bool


JOBS = {}


def job(small, large, shapes, is_hard=False):
    def register(loss):
        JOBS[loss.__name__] = Job(loss, small, large, shapes, is_hard)
        return loss

    return register


def arguments(name, n, way="gradient"):
    random = numpy.random.default_rng(0)
    first, *shapes = JOBS[name].shapes(n)
    return [
        random.integers(0, shape.limit, shape.count, numpy.int32)
        if isinstance(shape, Indices)
        else random.standard_normal(shape, numpy.float32) / 2
        for shape in ((STARTS, *first) if way == "vmap" else first, *shapes)
    ]


def transformed(library, np, name, way):
    """`library` is autograd_lite or jax."""

    def loss(*args):
        return pinn(np, library, *args) if name == "pinn" else JOBS[name].loss(np, *args)

    if way == "hessian":
        return lambda *args: (library.hessian(loss)(*args),)
    if way == "vmap":
        both = library.value_and_grad(loss)
        return lambda starts, *data: library.vmap(lambda start: both(start, *data))(starts)
    return library.value_and_grad(loss)


def _log_softmax(np, x):
    x = x - np.max(x, axis=-1, keepdims=True)
    return x - np.log(np.sum(np.exp(x), axis=-1, keepdims=True))


def _squared_distances(np, a, b):
    return np.sum((a[:, None] - b[None]) ** 2, axis=-1)


# Statistics


@job(200, 50_000, lambda n: [(12,), (n, 12), (n,)])
def poisson_regression(np, w, x, y):
    rate = x @ w
    return np.mean(np.exp(rate) - np.floor(4 * np.abs(y)) * rate)


@job(200, 50_000, lambda n: [(10,), (n, 8), (n,)])
def student_regression(np, p, x, y):
    z, freedom = (y - x @ p[2:]) * np.exp(-p[0]), 2 + np.exp(p[1])
    return np.mean((freedom + 1) / 2 * np.log1p(z * z / freedom)) + p[0]


@job(200, 20_000, lambda n: [(10,), (n, 10), (n,)])
def cox_survival(np, w, x, event):
    risk = x @ w
    return -np.mean(np.where(event > 0, risk - np.log(np.cumsum(np.exp(risk))), 0))


@job(100, 10_000, lambda n: [(8, 6), (n, 8), Indices(n, 6)])
def multinomial_regression(np, w, x, y):
    return -np.mean(_log_softmax(np, x @ w)[np.arange(len(y)), y])


@job(300, 100_000, lambda n: [(2 + n // 20,), Indices(n, n // 20), (n,), (n,)])
def random_intercepts(np, p, group, x, y):
    residual = y - p[0] * x - np.exp(p[1]) * p[2:][group]
    return np.sum(residual**2) / 2 + np.sum(p[2:] ** 2) / 2


@job(8, 96, lambda n: [(n, 3), (4 * n, n)])
def factor_analysis(np, loadings, x):
    covariance = loadings @ loadings.T + np.eye(len(loadings), dtype=x.dtype)
    return np.linalg.slogdet(covariance)[1] + np.sum(x.T * np.linalg.solve(covariance, x.T)) / len(
        x
    )


# Geometry


@job(20, 600, lambda n: [(n, 2), (n, n)])
def stress_embedding(np, points, wanted):
    return np.mean((np.sqrt(_squared_distances(np, points, points) + 1e-3) - np.abs(wanted)) ** 2)


@job(20, 600, lambda n: [(n, 3), (n, 3)])
def chamfer_distance(np, points, target):
    distances = _squared_distances(np, points, target)
    return np.mean(np.min(distances, axis=0)) + np.mean(np.min(distances, axis=1))


@job(50, 30_000, lambda n: [(7,), (n, 3), (n, 2)])
def camera_pose(np, p, points, seen):
    turn = p[:4] / np.sqrt(np.sum(p[:4] ** 2))
    twice = 2 * np.cross(turn[1:], points)
    moved = points + turn[0] * twice + np.cross(turn[1:], twice) + p[4:]
    return np.mean((moved[:, :2] / (moved[:, 2:] + 8) - seen) ** 2)


@job(20, 10_000, lambda n: [(n, 3), *[Indices(2 * n, n)] * 3])
def mesh_area(np, vertices, a, b, c):
    normals = np.cross(vertices[b] - vertices[a], vertices[c] - vertices[a])
    return np.sum(np.sqrt(np.sum(normals**2, axis=1) + 1e-3))


# Physics


@job(16, 500, lambda n: [(n, 3), (n,)])
def gravity(np, positions, mass):
    return -np.sum(
        np.outer(mass, mass) / np.sqrt(_squared_distances(np, positions, positions) + 0.1)
    )


@job(8, 400, lambda n: [(n, n)])
def spin_lattice(np, angles):
    return -sum(np.sum(np.cos(angles - np.roll(angles, 1, axis))) for axis in (0, 1))


@job(16, 400, lambda n: [(n, n), (n - 2, n - 2)])
def phase_field(np, u, source):
    inner = u[1:-1, 1:-1]
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner
    return np.mean((laplacian + inner - inner**3 - source) ** 2)


@job(16, 400, lambda n: [(n, n), (n, n)])
def total_variation(np, image, noisy):
    down, across = np.diff(image, axis=0)[:, :-1], np.diff(image, axis=1)[:-1]
    return np.sum(np.sqrt(down**2 + across**2 + 1e-3)) + np.sum((image - noisy) ** 2)


# Recommendation


@job(200, 20_000, lambda n: [(n // 10, 16), *[Indices(n, n // 10)] * 2, (n,)])
def matrix_factorisation(np, table, user, item, rating):
    return np.mean((np.sum(table[user] * table[item], axis=1) - rating) ** 2)


@job(32, 4000, lambda n: [(40, 9), (n, 40), (n,)])
def factorisation_machine(np, p, x, clicked):
    pairs = np.sum((x @ p[:, 1:]) ** 2 - x**2 @ p[:, 1:] ** 2, axis=1) / 2
    return np.mean(np.logaddexp(0, -np.sign(clicked) * (x @ p[:, 0] + pairs)))


@job(16, 512, lambda n: [(n, 32), (n, 32)])
def contrastive(np, queries, keys):
    queries, keys = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (queries, keys))
    return -np.mean(np.diagonal(_log_softmax(np, 10 * queries @ keys.T)))


# Control


@job(4, 64, lambda n: [(n // 2, n), (n, n), (n, n // 2), (n, n)])
def linear_regulator(np, gain, a, b, states):
    cost = 0
    for _ in range(20):
        push = gain @ states
        states = (a @ states - b @ push) / len(a)
        cost = cost + np.sum(states**2) + np.sum(push**2)
    return cost


@job(25, 10_000, lambda n: [(n, 2), (8, 2)])
def vehicle_path(np, controls, obstacles):
    heading, speed = np.cumsum(controls[:, 0]) / len(controls), 1 + np.tanh(controls[:, 1])
    steps = speed[:, None] * np.stack([np.cos(heading), np.sin(heading)], axis=1) / len(controls)
    path = np.cumsum(steps, axis=0)
    danger = np.exp(-4 * _squared_distances(np, path, obstacles))
    return np.mean(danger) + np.sum((path[-1] - 1) ** 2) + np.mean(controls**2)


@job(64, 20_000, lambda n: [(12, 4), (n, 12), (n, 4), (n,), (n,)])
def clipped_policy(np, w, states, actions, before, advantage):
    ratio = np.exp(-np.sum((actions - np.tanh(states @ w)) ** 2, axis=1) / 2 + 1 - before)
    return -np.mean(np.minimum(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage))


# Hard ones


@job(27, 343, lambda n: [(n, 3)], is_hard=True)
def lennard_jones(np, shifts):
    side = round(len(shifts) ** (1 / 3))
    atoms = 1.2 * numpy.indices([side] * 3, shifts.dtype).reshape(3, -1).T + shifts / 8
    r = np.sqrt(_squared_distances(np, atoms, atoms) + np.eye(len(atoms), dtype=atoms.dtype))
    return 2 * np.sum(r**-12 - r**-6)


@job(100, 20_000, lambda n: [(2, 8), (n, 8), (n,)], is_hard=True)
def power_law(np, p, x, y):
    return np.mean((np.sum((np.abs(x) + np.exp(p[0])) ** p[1], axis=1) - y) ** 2)


@job(32, 2000, lambda n: [(36, 32), (n,)], is_hard=True)
def pinn(np, library, p, points):
    def u(x):
        return np.tanh(np.tanh(x * p[0] + p[1]) @ p[4:] / 4 + p[2]) @ p[3]

    curvature = library.vmap(library.grad(library.grad(u)))(points)
    return np.mean((curvature + np.sin(points)) ** 2)


def _case(name, label, n, way, target):
    contenders = {x: (f"{x}.field", name, n, way) for x in ("ours", "jax")}
    return Case(f"{name} {label}", target, contenders, tolerance=1e-3)


def fields(options):
    """Compiled gradients, Hessians, mapped gradients and fits of losses from many fields."""
    for name, (_, small, large, shapes, is_hard) in JOBS.items():
        if not is_hard:
            yield _case(name, "small", small, "gradient", 1)
            yield _case(name, "large", large, "gradient", 1)
            yield _case(name, "vmap", small, "vmap", 1)
            if numpy.prod(shapes(small)[0]) <= _MOST_FOR_A_HESSIAN:
                yield _case(name, "hessian", small, "hessian", 1)
        if name in _FITTED.split():
            contenders = {x: (f"{x}.field_fit", name, large) for x in ("ours", "jax")}
            yield Case(f"{name} fit", 1, contenders, tolerance=1e-3)


def hard(options):
    """Compiled gradients of powers, and of second derivatives under vmap, against JAX."""
    for name, (_, small, large, _, is_hard) in JOBS.items():
        if is_hard:
            yield _case(name, "small", small, "gradient", 3)
            yield _case(name, "large", large, "gradient", 3)
