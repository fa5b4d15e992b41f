"""Random imperative programs mean on Tensors what they mean on plain arrays.

The machine writes a program one statement at a time, running it on plain arrays as it goes, so
that each statement fits the shapes so far. At the end the whole program runs eagerly, compiled
and under vmap. Gradients are compared with finite differences of the plain run.
"""

import copy
import operator

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import autograd_lite as ag

CHOICE = st.integers(0, 1000)
SHAPES = [(3,), (2, 3), (3, 3), (2, 2, 2), (4, 1), (6, 50)]  # the last is overwritten in place

VIEWS = {
    "alias": lambda x: x,
    "transpose": lambda x: x.T,
    "reshape": lambda x: x.reshape(-1),
    "reshape in reverse": lambda x: x.reshape(x.shape[::-1]),
    "ravel": lambda x: x.ravel(),
    "flip": np.flip,
    "new axis": lambda x: x[None] if x.ndim < 3 else x[...],
    "squeeze": np.squeeze,
    "last row": lambda x: list(x)[-1],
    "half": lambda x: np.array_split(x, 2)[0],
    "diagonal": lambda x: np.einsum("ii->i", x),
    "read-only diagonal": np.diagonal,
    "broadcast": lambda x: np.broadcast_to(x, (2, *x.shape))[1],
}
NEW_VALUES = {
    "copy": lambda x: x.copy(),
    "np.copy": np.copy,
    "copy.copy": copy.copy,
    "copy.deepcopy": copy.deepcopy,
    "flatten": lambda x: x.flatten(),
    "astype": lambda x: x.astype(float),
    "sine": np.sin,
    "mean": np.mean,
    "mean of rows": lambda x: x.mean(0),
    "zeros_like": np.zeros_like,
    "ones_like": np.ones_like,
    "where": lambda x: np.where(True, x, 0),
    "stack": lambda x: np.stack([x, 2 * x])[1],
}
IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


def _decay(x, factor):
    """A helper that changes its argument, unless that is a scalar."""
    x *= np.cos(factor)


def _fitting(source, shape):
    """Bounded values from `source`, that broadcast to `shape`."""
    if source.shape != shape[len(shape) - source.ndim :]:
        source = source.mean()
    return 1.5 + np.sin(source) / 2


def _scan(body, carry, rows, reverse):
    if isinstance(rows, ag.Tensor):
        return ag.scan(body, carry, rows, reverse=reverse)
    results = []
    for row in rows[::-1] if reverse else rows:
        carry, result = body(carry, row)
        results.append(result)
    return carry, np.stack(results[::-1] if reverse else results)


def _while(condition, body, state):
    if isinstance(state[0], ag.Tensor):
        return ag.while_loop(condition, body, state, 10)
    while condition(state):
        state = tuple([leaf.copy() for leaf in body(state)])  # as the manual says, in C's order
    return state


def run(statements, array, number):
    """Every variable's final values, with those that were noted on the way."""
    variables, noted = [array, number], []
    for statement in statements:
        statement(variables, noted)
    return np.concatenate([np.ravel(value) for value in variables + noted])


class Programs(RuleBasedStateMachine):
    @initialize(shape=st.sampled_from(SHAPES), seed=CHOICE, fortran=st.booleans())
    def start(self, shape, seed, fortran):
        self.random = np.random.default_rng(seed)
        self.shape, self.order = shape, "F" if fortran else "C"
        self.variables, self.statements = self.arguments(), []
        self.branches = False
        self.view(seed, sorted(VIEWS)[seed % len(VIEWS)])

    def arguments(self):
        array = np.asarray(self.random.uniform(-1, 1, self.shape), order=self.order)
        return [array, np.float64(self.random.uniform(-1, 1))]

    def add(self, statement):
        """Keep a statement if NumPy accepts it."""
        try:
            statement(self.variables, [])
        except (ValueError, IndexError, TypeError):
            return
        self.statements.append(statement)

    def name(self, choice):
        """Often a view or its base, for that is where updates meet."""
        random, values = np.random.default_rng([choice, len(self.statements)]), self.variables
        shared = [sum(np.may_share_memory(x, y) for y in values) > 1 for x in values]
        weights = 1 + 2 * np.array([x.ndim > 0 for x in values]) + 4 * np.array(shared)
        return int(random.choice(len(values), p=weights / weights.sum()))

    def index(self, data, name):
        shape = self.variables[name].shape
        options = [arrays.basic_indices(shape, allow_newaxis=True)]
        if shape and all(shape):
            options.append(st.lists(st.integers(0, shape[0] - 1), min_size=1, max_size=3))
            options.append(arrays.arrays(bool, shape[:1]))
        return data.draw(st.one_of(options))

    @rule(choice=CHOICE, kind=st.sampled_from(sorted(NEW_VALUES)))
    def derive(self, choice, kind):
        name = self.name(choice)
        self.add(lambda v, _: v.append(NEW_VALUES[kind](v[name])))

    @rule(choice=CHOICE, kind=st.sampled_from(sorted(VIEWS)))
    def view(self, choice, kind):
        name = self.name(choice)
        if isinstance(self.variables[name], np.ndarray) or kind == "alias":
            self.add(lambda v, _: v.append(VIEWS[kind](v[name])))

    @rule(choice=CHOICE, data=st.data())
    def read(self, choice, data):
        name = self.name(choice)
        index = self.index(data, name)
        if self.variables[name].ndim and self.variables[name][index].size:
            self.add(lambda v, _: v.append(v[name][index]))

    @rule(first=CHOICE, second=CHOICE)
    def multiply(self, first, second):
        a, b = self.name(first), self.name(second)
        self.add(lambda v, _: v.append(np.tanh(v[a] * v[b])))

    @rule(first=CHOICE, second=CHOICE, update=st.sampled_from(IN_PLACE))
    def update(self, first, second, update):
        a, b = self.name(first), self.name(second)

        def statement(v, _):
            v[a] = update(v[a], _fitting(v[b], v[a].shape))

        self.add(statement)

    @rule(first=CHOICE, second=CHOICE)
    def add_directly(self, first, second):
        """The two may overlap."""
        a, b = self.name(first), self.name(second)

        def statement(v, _):
            v[a] -= v[b]

        self.add(statement)

    @rule(first=CHOICE, second=CHOICE, data=st.data(), update=st.sampled_from([None, *IN_PLACE]))
    def assign(self, first, second, data, update):
        a, b = self.name(first), self.name(second)
        index = self.index(data, a)

        def statement(v, _):
            values = _fitting(v[b], v[a][index].shape)
            v[a][index] = values if update is None else update(v[a][index], values)

        self.add(statement)

    @rule(choice=CHOICE)
    def shift(self, choice):
        name = self.name(choice)

        def statement(v, _):
            v[name][1:] = v[name][:-1]

        self.add(statement)

    @rule(first=CHOICE, second=CHOICE)
    def call_a_helper(self, first, second):
        a, b = self.name(first), self.name(second)
        self.add(lambda v, _: _decay(v[a], v[b].mean()))

    @rule(first=CHOICE, second=CHOICE, reverse=st.booleans())
    def loop(self, first, second, reverse):
        """Over the rows of one variable, with a body that closes over another."""
        a, b = self.name(first), self.name(second)

        def statement(v, _):
            def body(carry, row):
                carry = carry * np.cos(v[b].mean())
                carry[:1] += np.sin(row).mean()
                return carry, carry[::-1] * row.mean()

            start = np.ones_like(v[a], shape=2) * v[b].mean()
            v += _scan(body, start, v[a], reverse) if len(v[a]) else ()

        self.add(statement)

    @rule(first=CHOICE, second=CHOICE)
    def iterate(self, first, second):
        a, b = self.name(first), self.name(second)

        def statement(v, _):
            def halve(state):
                return state[0] / 2, state[1] * np.cos(state[0])

            start = 2 + np.sin(v[b].mean()), v[a] * 1
            v += _while(lambda state: state[0] > 0.3123, halve, start)

        self.add(statement)

    @rule(first=CHOICE, second=CHOICE)
    def branch(self, first, second):
        a, b = self.name(first), self.name(second)

        def statement(v, _):
            v[a] *= 0.5 if v[b].mean() > 0.123 else 1.25

        self.branches = True
        self.add(statement)

    @rule(choice=CHOICE, computed=st.booleans())
    def note(self, choice, computed):
        name = self.name(choice)
        self.add(lambda v, noted: noted.append(np.cos(v[name]) if computed else v[name]))

    def teardown(self):
        if hasattr(self, "statements"):
            self.compare()

    def compare(self):
        def program(array, number):
            return run(self.statements, array, number)

        def plainly(array, number):
            return program(array.copy("K"), number)

        samples = [self.arguments() for _ in range(4)]
        weights = self.random.normal(size=plainly(*samples[0]).size)

        def loss(array, number):
            values = program(array, number)
            return values @ weights, values

        def change(array, number, step, nudge):
            ahead, behind = array.copy("K"), array.copy("K")
            ahead += step
            behind -= step
            return (plainly(ahead, number + nudge) - plainly(behind, number - nudge)) @ weights

        gradient = ag.grad(loss, (0, 1), has_aux=True)
        compiled = ag.jit(gradient, strict=True)
        expected = []
        for array, number in samples:
            before = array.copy()
            expected.append(gradient(array, number))
            (of_array, of_number), values = expected[-1]
            _close(values, plainly(array, number), 1e-12)
            step, nudge = 1e-6 * self.random.normal(size=self.shape), 1e-6 * self.random.normal()
            whole, half = (change(array, number, k * step, k * nudge) for k in (1, 0.5))
            slope = (8 * half - whole) / 6  # extrapolated, since a program may curve sharply
            _close((np.sum(of_array * step) + of_number * nudge) * 1e6, slope * 1e6, 1e-5)
            _close(compiled(array, number), expected[-1], 1e-10)
            np.testing.assert_array_equal(array, before)

        saving = ag.grad(ag.checkpoint(loss), (0, 1), has_aux=True)
        _close(saving(*samples[0]), expected[0], 1e-12)
        if self.branches:  # which vmap refuses
            return

        def with_layout(array, number):
            return gradient(array.copy(self.order), number)

        batch = [np.stack(column) for column in zip(*samples, strict=True)]
        mapped = ag.tree.flatten(ag.vmap(with_layout)(*batch))[0]
        for row, wanted in enumerate(expected):
            _close([leaf[row] for leaf in mapped], wanted, 1e-10)
        total = ag.grad(lambda *b: ag.vmap(lambda a, n: loss(a.copy(self.order), n)[0])(*b).sum())
        _close(total(*batch), np.stack([wanted[0][0] for wanted in expected]), 1e-10)


def _close(found, expected, tolerance):
    for mine, wanted in zip(ag.tree.flatten(found)[0], ag.tree.flatten(expected)[0], strict=True):
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(mine, wanted, tolerance, tolerance * scale)


TestPrograms = Programs.TestCase
# A program takes seconds, so the quick profile gets fewer of them than of other examples.
_PROGRAMS = 8 if settings().derandomize else settings().max_examples
TestPrograms.settings = settings(stateful_step_count=20, max_examples=_PROGRAMS)
