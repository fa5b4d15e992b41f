"""Code that runs on ndarrays gives the same value on Tensors, with its derivative, or raises."""

import copy
import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite.core import Observer, observing, ownership


def euler(k):
    x, xs = 1 - k, []
    for _ in range(3):
        x -= k * x
        xs.append(x)
    return sum(xs)


def view_of_an_updated_array(p):
    u = p * 1
    v = u[1:]
    u *= 3
    return v.sum()


def filled(p):
    d = np.zeros_like(p)
    d[0] = p[1] ** 2
    return d.sum()


def overwritten_root(p):
    roots = np.sqrt(p)
    roots[0] = 5
    return roots.sum()


def own_copy(p):
    p[0] *= p[1]
    return p.sum()


def window(p):
    start = np.argmax(p)
    doubled = p * 2
    view = doubled[start : start + 2]
    view *= 10
    return doubled.sum()


def guarded_division(p):
    return np.divide(1.0, p, out=np.zeros_like(p), where=p != 0).sum()


@pytest.mark.parametrize("mode", [lambda f: f, ag.jit(strict=True)], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("function", "x", "value", "slope"),
    [
        (euler, np.float64(0.5), 0.4375, -2.25),
        (view_of_an_updated_array, [1.0, 1.0], 3, [0, 3]),
        (lambda w: np.sum((3 * copy.deepcopy(w)) ** 2), [1.0, 2.0], 45, [18, 36]),
        (lambda w: np.sum((3 * copy.copy(w)) ** 2), [1.0, 2.0], 45, [18, 36]),
        (lambda w: np.sum(copy.deepcopy({"a": [w * 3]})["a"][0] ** 2), [1.0, 2.0], 45, [18, 36]),
        (filled, [1.0, 3.0], 9, [0, 6]),
        (overwritten_root, [0.0, 4.0], 7, [0, 0.25]),
        (own_copy, [2.0, 3.0], 9, [3, 3]),
        (window, [1.0, 3.0, 2.0, 0.0], 102, [2, 20, 20, 2]),
        (guarded_division, [0.0, 2.0], 0.5, [0, -0.25]),
        (lambda x: np.sum(np.greater(x, 0, dtype=bool) * x), [-2.0, 0.5], 0.5, [0, 1]),
    ],
)
def test_programs(mode, function, x, value, slope):
    x = np.array(x)[()]
    before, both = x.copy(), mode(ag.value_and_grad(function))
    assert function(x.copy()) == value
    for _ in range(7):
        found = both(x)
        assert found[0] == value
        assert_array_equal(found[1], slope)
    assert_array_equal(x, before)


def test_a_tensor_with_no_axes_is_an_array_and_an_element_is_not():
    total = alias = ag.tensor(0.0)
    total += 2
    vector = ag.tensor([1.0, 2.0])
    element = kept = vector[0]
    element += 5
    assert (alias.item(), kept.item(), element.item(), vector[0].item()) == (2, 1, 6, 1)
    assert len({ag.tensor([1, 1])[0], ag.tensor([1, 1])[1]}) == 1
    with pytest.raises(TypeError, match="scalar"):
        element[...] = 0


def test_graphs_keep_the_values_that_they_saw():
    x = ag.tensor(np.ones(1000), requires_grad=True)
    table = x * 2
    table[0] = 3.0
    squares, part = table * table, table[:600] ** 2
    table[:] = 7.0
    (squares.sum() + part.sum()).backward()
    assert_array_equal(x.grad, [0, *[16] * 599, *[8] * 400])


def test_a_view_follows_a_parameter_through_updates_of_every_kind():
    w = ag.tensor(np.ones((40, 40)), requires_grad=True)
    with ag.no_grad():
        w[0, 0] = 1
        row, turned = w[1], w.T
    halve, expected = ag.jit(lambda: w.assign(w / 2), strict=True), 1.0
    for _ in range(6):
        halve()
        expected /= 2
        assert row[0].item() == turned[0, 1].item() == expected
    before = ag.Snapshot([row])
    row.assign(3.0)
    assert turned[0, 1].item() == 3 and w.is_leaf
    before.restore()
    assert row[0].item() == turned[0, 1].item() == expected


def test_a_view_keeps_its_gradient_when_first_read_under_no_grad():
    x = ag.tensor([1.0, 2.0], requires_grad=True)
    base = x * 1
    view = base[1:]
    base *= 3
    with ag.no_grad():
        assert view.item() == 6
        base[0] = 0
    view.sum().backward()
    assert_array_equal(x.grad, [0, 3])


def test_an_update_through_a_view_from_no_grad_is_refused():
    base = ag.tensor([1.0, 2.0], requires_grad=True) ** 2
    with ag.no_grad():
        view = base[:1]
    with pytest.raises(RuntimeError, match="made under no_grad"):
        view *= 3


def shrinking_view(x):
    table = rest = x * 1
    for t in range(1, len(x)):
        rest = rest[1:]
        rest[0] *= x[t]
    return table.sum()


def recurrence_through(view):
    def loss(x):
        table = view(np.zeros((8, len(x)), like=x))
        for t in range(1, len(x)):
            table[t] = np.sin(table[t - 1]) + x[t]
        return table.sum()

    return loss


def repeated_indices(x):
    table = np.zeros((len(x), 8), like=x)
    for t in range(1, len(x)):
        np.add.at(table, ([t, t, t], [0, 1, 0]), x[t] * np.cos(table[t - 1, 0]))
    return table.sum()


@pytest.mark.parametrize(
    "loss",
    [shrinking_view, *map(recurrence_through, [np.transpose, np.ravel]), repeated_indices],
)
def test_the_work_of_a_loop_of_writes_grows_with_its_length(loss):
    class Counter(Observer):
        elements = 0

        def operation(self, primitive, args, params, result):
            shares_memory = np.may_share_memory(result._array, getattr(args[0], "_array", args[0]))
            self.elements += 1 if shares_memory else result.size

    def work(length):
        with observing(counter := Counter()):
            ag.vjp(loss, np.full(length, 0.5))
        return counter.elements

    assert ag.gradcheck(loss, np.linspace(0.5, 1, 6))
    assert work(1000) < 12 * work(100)


def test_a_refused_write_changes_nothing():
    t = ag.tensor(np.ones(1000))
    t[0] = 2
    view = t[:3]
    for index, values, error in [([1, 5000], 0, IndexError), (slice(3), [0, 0], ValueError)]:
        with pytest.raises(error):
            t[index] = values
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(t)[0] = 0
    with pytest.raises(TypeError, match="dtype=float"):
        ag.tensor([1, 2])[0] = ag.tensor(1.5, requires_grad=True)
    assert view.tolist() == [2, 1, 1]


def test_a_copy_of_a_parameter_is_a_new_parameter():
    w = ag.tensor([1.0], requires_grad=True)
    for twin in (copy.copy(w), copy.deepcopy(w), pickle.loads(pickle.dumps(w))):
        (2 * twin).backward()
        assert (twin.grad.item(), w.grad) == (2, None)
    with pytest.raises(ag.UnsupportedError, match="deepcopy"):
        ag.grad(lambda x: pickle.loads(pickle.dumps(x)))(1.0)


def by_assignment(table, t, row):
    table[t] = row
    return table


def through_a_view(table, t, row):
    table.T[:, t] = row
    return table


def added_to(table, t, row):
    table[t] += row
    return table


def recurrence(write, rows):
    def loss(w):
        table = np.zeros_like(w, shape=(rows, 64))
        for t in range(1, rows):
            previous = table[t - 1]
            table = write(table, t, np.tanh(previous * w + 0.1))
        return table.sum()

    return loss


@pytest.mark.parametrize(
    "write", [by_assignment, through_a_view, added_to, lambda x, t, row: x.at[t].set(row)]
)
def test_rows_written_in_a_loop_take_little_memory(write):
    w = np.linspace(0, 1, 64)
    tracemalloc.start()
    try:
        gradient = ag.grad(recurrence(write, 1000))(w)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6
    plain = recurrence(by_assignment, 1000)
    assert_allclose(gradient.sum(), (plain(w + 1e-6) - plain(w - 1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("write", "how"),
    [
        *[
            (write, how)
            for write in (by_assignment, through_a_view, added_to)
            for how in ("eager", "vmap")
        ],
        *[(write, "observed") for write in (by_assignment, added_to)],
    ],
)
def test_rows_written_in_a_loop_copy_the_table_only_a_few_times(write, how, monkeypatch):
    copies, array = [], np.array

    def counting(source, *args, **kwargs):
        copies.append(np.size(source) >= 200 * 64)
        return array(source, *args, **kwargs)

    gradient, w = ag.grad(recurrence(write, 200)), np.linspace(0, 1, 64)
    monkeypatch.setattr(np, "array", counting)
    if how == "observed":
        with observing(Observer()):
            gradient(w)
    else:
        gradient(w) if how == "eager" else ag.vmap(recurrence(write, 200))(np.stack([w, w]))
    assert 0 < sum(copies) < 10


def test_with_no_reference_counts_every_write_copies(monkeypatch):
    assert ownership.COUNTS_ARE_RELIABLE
    loss, w = recurrence(by_assignment, 20), np.linspace(0, 1, 64)
    expected = ag.grad(loss)(w)
    monkeypatch.setattr(ownership, "references", lambda _: 2)
    assert ownership._measure() is None
    monkeypatch.setattr(ownership, "_ALONE", None)
    assert not ownership.is_private([np.ones(3)])
    assert_array_equal(ag.grad(loss)(w), expected)


MASKED = np.ma.masked_equal([1.0, -999, 3], -999)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: (m - MASKED) ** 2,
        lambda m: (MASKED - m) ** 2,
        lambda m: np.subtract(MASKED, m),
        lambda m: MASKED.copy().__imul__(m),
        np.ma.exp,
        np.ma.getdata,
        lambda m: np.stack([MASKED, m]),
        lambda m: m * [MASKED, MASKED],
        lambda m: ag.vmap(np.subtract)(m, MASKED),
        lambda m: ag.tensor(MASKED) * m,
    ],
)
def test_a_masked_array_is_refused(use):
    with pytest.raises(TypeError, match="mask"):
        ag.grad(lambda m: np.sum(use(m)))(np.zeros(3))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_operands_with_their_own_arithmetic_are_refused():
    class Doubling(np.ndarray):
        def __mul__(self, other):
            return np.asarray(self) * other * 2

    class Labelled(np.ndarray):
        pass

    matrix, w = np.matrix([[1, 2], [3, 4]]), ag.tensor(np.eye(2))
    for use in (lambda: matrix * w, lambda: w * matrix, lambda: w * np.eye(2).view(Doubling)):
        with pytest.raises(TypeError, match="arithmetic of its own"):
            use()
    assert np.sum(w * np.eye(2).view(Labelled) * ag.tensor(matrix)).item() == 5


@pytest.mark.parametrize(
    ("ufunc", "dtype"), [(np.greater, bool), (np.add, np.float32), (np.multiply, np.float16)]
)
def test_dtype_names_the_result(ufunc, dtype):
    x = np.array([-2, 0.5])
    assert_array_equal(ufunc(ag.tensor(x), 0, dtype=dtype), ufunc(x, 0, dtype=dtype), strict=True)


def test_dataclasses_are_trees():
    @dataclasses.dataclass(frozen=True)
    class Line:
        slope: np.ndarray
        offset: float

    gradient = ag.grad(lambda line: np.sum(line.slope**2) * line.offset)
    for function in (gradient, *[ag.jit(gradient, strict=True)] * 4):
        found = function(Line(np.array([1.0, 2.0]), np.float64(3)))
        assert (type(found), found.slope.tolist(), found.offset) == (Line, [6, 12], 5)


@pytest.mark.parametrize(
    ("name", "ours"),
    [("data", "detach"), ("view", "reshape"), ("unsqueeze", "expand_dims"), ("exp", "np.exp")],
)
def test_a_pytorch_habit_gets_our_spelling(name, ours):
    with pytest.raises(AttributeError, match=ours):
        getattr(ag.tensor(1.0), name)


def _zero_the_first_in_fortrans_order(u):
    u = u * 1
    u.reshape(-1, order="F")[0] = 0
    return u.sum()


def test_fortrans_order_survives_every_way_in():
    function, x = _zero_the_first_in_fortrans_order, np.asfortranarray([[1.0, 2], [3, 4]])
    assert function(x) == function(ag.tensor(x)) == ag.vmap(function)(x[None])[0] == 9
    assert ag.gradcheck(function, x)


def test_a_jitted_result_that_needs_a_gradient_keeps_its_layout():
    helper = ag.jit(lambda u: (u.T * 2, (u.T * 2).sum()), strict=True)

    def function(u):
        y, total = helper(u)
        y.T.reshape(-1)[0] = 0
        return y.sum() + total

    for _ in range(3):
        value, gradient = ag.value_and_grad(function)(np.array([[1.0, 2], [3, 4]]))
        assert (value, gradient.tolist()) == (38, [[2, 4], [4, 4]])


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_numpys_shuffle_loses_no_row(generator):
    values = np.arange(12.0).reshape(6, 2)
    table, column = ag.tensor(values), ag.tensor(values[:, 0])
    with pytest.raises(TypeError, match="permutation"):
        generator(0).shuffle(table)
    assert table.tolist() == values.tolist()
    table[0] = table[1]  # an assignment beside a shuffle is none
    generator(0).shuffle(column)
    assert sorted(column.tolist()) == values[:, 0].tolist()


def test_setting_a_shape_says_what_to_write():
    with pytest.raises(AttributeError, match=r"reshape\(\(2, 2\)\)"):
        ag.tensor(np.ones(4)).shape = (2, 2)


@pytest.mark.parametrize("length", [3, 400], ids=["short", "long"])
@pytest.mark.parametrize(
    "index",
    [
        np.s_[[1, -1, 1, 2]],
        np.s_[:, [0, 0], 1],
        np.s_[[2, 2, 0], :, [1, 1, 1]],
        np.s_[..., None, [[0, 1], [1, 1]]],
        np.s_[None, [[1], [1]], [0, 1, 0]],
        np.s_[1, ::-1, np.array([1, 1], np.uint8)],
    ],
    ids=str,
)
def test_only_the_last_value_in_a_slot_has_a_gradient(index, length):
    weights = np.random.default_rng(0).normal(size=(length, 2, 2))

    def written(values):
        table = np.zeros_like(values, shape=weights.shape)
        table[index] = values
        return np.sum(table * weights)

    values = np.ones(weights[index].shape)
    expected = [written(x.reshape(values.shape)) for x in np.eye(values.size)]
    for slope in (ag.grad(written), ag.jit(ag.grad(written), backend="numpy", strict=True)):
        for _ in range(3):
            np.testing.assert_allclose(slope(values).ravel(), expected)


def test_transposing_two_of_three_axes_names_swapaxes():
    with pytest.raises(ValueError, match="swapaxes"):
        ag.tensor(np.ones((2, 3, 4))).transpose(1, 2)


@pytest.mark.parametrize(
    ("grid", "period"),
    [
        (np.pi / 4 * np.arange(-20, 21), 2 * np.pi),
        (80.1 + 180 * np.arange(9), 360),
        (np.arange(20), 6),
    ],
)
def test_unwrap_at_half_a_period(grid, period):
    pairs = np.stack(np.meshgrid(grid, grid), -1)
    found, expected = (np.unwrap(x, period=period) for x in (ag.tensor(pairs), pairs))
    assert found.dtype == expected.dtype
    assert_allclose(found.numpy(), expected, atol=1e-10)


def test_rows_of_one_part_of_a_complex_table_take_little_memory():
    def recurrence(x):
        table = x * 1j
        for i in range(1, len(x)):
            table.real[i] += 0.5 * table.imag[i - 1] * table.real[i - 1, 0]
        return abs(table + 1).sum()

    x = np.random.default_rng(0).uniform(size=(300, 64))
    ag.gradcheck(recurrence, x[:4, :2])
    tracemalloc.start()
    ag.grad(recurrence)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes
