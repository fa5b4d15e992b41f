"""Likelihoods with a loop over time. Each is written once, for any library's `np` and `scan`."""

import numpy

from .runner import Case

STEPS = 1000
STEP_SIZE = 0.01


def python_scan(step, carry, xs):
    """The loop as people first write it."""
    results = []
    for x in xs:
        carry, y = step(carry, x)
        results.append(y)
    return carry, results


def runge_kutta(slope, state):
    a = slope(state)
    b = slope(state + STEP_SIZE / 2 * a)
    c = slope(state + STEP_SIZE / 2 * b)
    d = slope(state + STEP_SIZE * c)
    return state + STEP_SIZE / 6 * (a + 2 * b + 2 * c + d)


def predation(rates, state):
    prey, predators = state[0], state[1]
    return prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])


def lotka_volterra(np, scan, rates, observed):
    def step(carry, seen):
        state = runge_kutta(lambda state: np.stack(predation(rates, state)), carry[0])
        return (state, carry[1] + np.sum((state - seen) ** 2)), None

    return scan(step, (np.array([1.0, 2.0]), 0.0), observed)[0][1]


def hidden_markov(np, scan, parameters, observed):
    """Each row of `parameters` has a state's mean, and then the logits of moving on from it."""
    means, weights = parameters[:, 0], np.exp(parameters[:, 1:])
    moves = weights / np.sum(weights, axis=1, keepdims=True)

    def step(carry, seen):
        joint = (carry[0] @ moves) * np.exp(-0.5 * (seen - means) ** 2)
        evidence = np.sum(joint)
        return (joint / evidence, carry[1] - np.log(evidence)), None

    return scan(step, (np.full(len(means), 1 / len(means)), 0.0), observed)[0][1]


def kalman(np, scan, log_noises, observed):
    """A point that moves in a plane: its position and speed, of which the position is seen."""
    motion, view = numpy.eye(4) + 0.1 * numpy.eye(4, k=2), numpy.eye(2, 4)
    drift, blur = numpy.eye(4) * np.exp(log_noises[:4]), numpy.eye(2) * np.exp(log_noises[4:])

    def step(carry, seen):
        mean, spread = motion @ carry[0], motion @ carry[1] @ motion.T + drift
        surprise, expected = seen - view @ mean, view @ spread @ view.T + blur
        gain = np.linalg.solve(expected, view @ spread).T
        cost = surprise @ np.linalg.solve(expected, surprise) + np.linalg.slogdet(expected)[1]
        return (mean + gain @ surprise, spread - gain @ view @ spread, carry[2] + cost / 2), None

    return scan(step, (np.zeros(4), np.eye(4), 0.0), observed)[0][2]


def sinkhorn(np, repeat, points, others):
    """The cost of transport. `repeat(unfinished, step, carry)` is a while loop, or its like."""
    costs = np.sum((points[:, None] - others) ** 2, axis=-1)
    kernel, mass = np.exp(-costs / 0.05), 1 / len(points)

    def step(carry):
        rows = mass / (kernel @ carry[1])
        columns = mass / (rows @ kernel)
        return rows, columns, np.max(np.abs(columns / carry[1] - 1))

    ones = np.ones(len(points))
    rows, columns, _ = repeat(lambda carry: carry[2] > 1e-9, step, (ones, ones, 1.0))
    return rows @ (kernel * costs) @ columns


def arguments(job, steps=STEPS):
    """The first is differentiated."""
    random = numpy.random.default_rng(0)
    return {
        lotka_volterra: (numpy.array([1.1, 0.4, 0.1, 0.4]), random.uniform(1, 3, (steps, 2))),
        hidden_markov: (random.normal(size=(8, 9)), random.normal(size=steps)),
        kalman: (numpy.full(6, -1.0), random.normal(size=(steps, 2)).cumsum(0)),
        sinkhorn: (random.uniform(size=(100, 2)), random.uniform(size=(100, 2))),
    }[job]


def loops(options):
    """The compiled value and gradient of loops, against lax.scan and CasADi's SX."""
    for style, targets in (("scan", (3, 2)), ("python", (1, 1))):
        for job in (lotka_volterra, hidden_markov, kalman):
            ours = ("ours_loops.gradient", job, style)
            contenders = {"ours": ours, "jax": ("jax_loops.gradient", job)}
            yield Case(f"{job.__name__} {style}", targets[0], contenders, tolerance=1e-8)
            if job is lotka_volterra:
                contenders = {"ours": ours, "casadi": ("casadi_loops.lotka_volterra",)}
                yield Case(f"{job.__name__} {style}, SX", targets[1], contenders, tolerance=1e-8)
    contenders = {"ours": ("ours_loops.transport",), "jax": ("jax_loops.transport",)}
    yield Case("sinkhorn while_loop", 2, contenders, tolerance=1e-8)

    once = {"fresh": True, "max_rounds": 3, "tolerance": 1e-8}
    for job in (lotka_volterra, hidden_markov, kalman):
        contenders = {"ours": ("ours_loops.first_calls", job), "jax": ("jax_loops.first_call", job)}
        yield Case(f"{job.__name__} scan, compiling", 1, contenders, **once)
    contenders = {
        "ours": ("ours_loops.first_calls", lotka_volterra, "python"),
        "ours, allowed": ("ours_loops.ten_gradients_and_a_second", lotka_volterra),
    }
    yield Case("lotka_volterra python, compiling", 1, contenders, **once | {"max_rounds": 1})
    contenders = {
        label: ("ours_loops.per_step", lotka_volterra, steps)
        for label, steps in (("ours", 100 * STEPS), ("ours, 10,000", 10 * STEPS))
    }
    yield Case("lotka_volterra scan, 100,000 steps", 0.9, contenders)


def undecorated(options):
    """Steps that jit cannot simply compile, against the same steps with no decorator."""
    for name, target in (("changing_batches", 0.5), ("not_compilable", 0.85)):
        contenders = {
            "ours": (f"ours_loops.{name}", True),
            "ours, plain": (f"ours_loops.{name}", False),
        }
        yield Case(name.replace("_", " "), target, contenders, fresh=True, max_rounds=3)
