"""Native kernels against NumPy: random programs, edge values, and other processors."""

import contextlib
import ctypes
import itertools

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autograd_lite as ag
from autograd_lite.compiler.native import function, machine
from autograd_lite.compiler.native.emit import builder
from autograd_lite.compiler.native.emit.ufuncs import EMITTERS
from autograd_lite.compiler.native.runtime import door
from autograd_lite.compiler.program import errors
from autograd_lite.compiler.program.nested import Loop, with_results
from autograd_lite.compiler.program.operations import Program, Value
from autograd_lite.compiler.program.replay import Replay
from autograd_lite.compiler.program.simplify import simplify
from autograd_lite.core import tree
from tests.compiler.native.targets import (
    TARGETS,
    assert_native,
    call_natively,
    compiling_for,
    natively,
)
from tests.compiler.program.programs import recorded
from tests.compiler.twins import assert_same, replayed


@pytest.fixture(params=TARGETS)
def target(request):
    with compiling_for(TARGETS[request.param]):
        yield


# Random programs. A move takes a value and a seed, and is always valid.

_LENGTHS = [1, 2, 3, 5, 8, 10, 17, 33, 70]


def _partner(pool, x, pick):
    fitting = []
    for other in pool:
        with contextlib.suppress(ValueError):
            if np.prod(np.broadcast_shapes(other.shape, x.shape)) <= 30000:
                fitting.append(other)
    return pick(fitting or [x])


def _axes(x, pick):
    return tuple(axis for axis in range(x.ndim) if pick([True, False]))


def _product(pool, x, pick):
    x = np.atleast_2d(x)
    others = [o for y in pool if y.ndim == 2 for o in (y, y.T) if o.shape[0] == x.shape[-1]]
    return (
        x
        @ pick([*others, x.mT] if x.size * x.shape[-2] < 2e5 else [x[..., :3, :].mT])
        / x.shape[-1]
    )


def _index(x, pick):
    count = pick([1, 3, 9])
    entries = [
        pick([slice(None), slice(None, None, -1), slice(n // 2, None), slice(None, None, 3), n - 1,
              np.array([pick(range(-n, n)) for _ in range(count)]), np.array([[0], [n - 1]])])
        for n in x.shape
    ]  # fmt: skip
    cut = pick(range(x.ndim + 1))
    return pick(
        [
            tuple(entries),
            (*entries[:cut], None, ...),
            (..., *entries[cut:]),
            (*entries[:cut], None, *entries[cut:]),
        ]
    )


def _written(method):
    def move(pool, x, pick):
        index = _index(x, pick)
        return getattr(x.at[index], method)(
            np.cos(x[index] + np.arange(x[index].size).reshape(x[index].shape) % 3).astype(x.dtype)
        )

    return move


MOVES = {
    "unary": lambda pool, x, pick: pick([np.tanh, np.sin, ag.sigmoid, np.negative, ag.softplus])(x),
    "binary": lambda pool, x, pick: np.tanh(
        pick([np.add, np.subtract, np.multiply])(x, _partner(pool, x, pick))
    ),
    "add": lambda pool, x, pick: x + _partner(pool, x, pick),
    "scalar": lambda pool, x, pick: pick([x * 1, x * 0.5 + 1, np.cos(x) ** 3, 1 / (2 + x**2)]),
    "where": lambda pool, x, pick: np.where(
        np.arange(x.size).reshape(x.shape) % 3 == 0, x, _partner(pool, x, pick)
    ),
    "mean": lambda pool, x, pick: x.mean(_axes(x, pick), keepdims=pick([True, False])),
    "softmax": lambda pool, x, pick: ag.logsumexp(x, _axes(x, pick), keepdims=True) - x,
    "transpose": lambda pool, x, pick: x.transpose(
        pick(list(itertools.permutations(range(x.ndim))))
    ),
    "reshape": lambda pool, x, pick: x.reshape(
        pick([(-1,), (-1, 1), (*x.shape[-1:], -1), (-1, *x.shape[:1])])
    ),
    "broadcast": lambda pool, x, pick: (
        np.broadcast_to(x, (pick([1, 3]), *x.shape)) if x.ndim < 4 else x
    ),
    "join": lambda pool, x, pick: (
        np.concatenate([x, np.sin(x)], pick(range(x.ndim))) if 1 < x.size < 9999 else x
    ),
    "index": lambda pool, x, pick: x[_index(x, pick)] if x.ndim < 4 else x,
    "set": _written("set"),
    "scatter": _written("add"),
    "product": _product,
    "second product": _product,
}


def _program(moves, seed, state):
    def pool_of(arrays):
        generator, pool = np.random.default_rng(seed), [*arrays, *state]

        def pick(options):
            return options[generator.integers(len(options))]

        for move in moves:
            pool.append(MOVES[move](pool, pick(pool[-2:] if pick([0, 1]) else pool), pick))
        return pool

    def run(*arrays):
        for tensor in state:
            tensor.grad = None
        pool = pool_of([ag.tensor(array) for array in arrays])
        sum(np.mean(np.sin(value)) for value in (*pool[-3:], *state)).backward()
        for tensor in state:
            tensor.assign(tensor - 0.1 * tensor.grad)
        return [value.detach() for value in pool[-2:]]

    return run


def _assert_close(actual, expected, exact):
    """Within some roundings of each array's own size, however small that is."""
    for got, wanted, true in zip(
        *[tree.flatten(x)[0] for x in (actual, expected, exact)], strict=True
    ):
        got, wanted, true = got.numpy(), wanted.numpy(), true.numpy()
        roundings = 64 if wanted.dtype == np.float32 else 5000
        allowed = roundings * np.finfo(wanted.dtype).eps * abs(true).max(initial=0)
        allowed += 8 * abs(wanted - true).max(initial=0) + 0.5 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed, strict=True)


@given(
    moves=st.lists(st.sampled_from(sorted(MOVES)), min_size=1, max_size=14),
    lengths=st.lists(st.sampled_from(_LENGTHS), min_size=3, max_size=3),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 2**31),
    name=st.sampled_from(sorted(TARGETS)),
    threads=st.sampled_from([1, 2, 3]),
    eager_to_slice=st.booleans(),
)
def test_random_programs(moves, lengths, dtype, seed, name, threads, eager_to_slice):
    rows, inner, columns = lengths

    compiled = []

    def natively_compiled(function):
        compiled.append(ag.jit(function, strict=True))
        return compiled[0]

    def run(decorate, working):
        generator = np.random.default_rng(seed)

        def draw(*shapes):
            return [
                generator.uniform(-1, 1, shape).astype(dtype).astype(working) for shape in shapes
            ]

        state = [ag.tensor(x, requires_grad=True) for x in draw((inner,), (columns, inner))]
        step = decorate(_program(moves, seed, state))
        batches = [draw((2, rows, 1), (rows, inner)) for _ in range(3)]
        results = [step(*batch) for batch in batches[:2]]
        results.append(call_natively(step, *batches[2]) if step in compiled else step(*batches[2]))
        return results, state, [tensor.grad for tensor in state]

    expected = run(lambda f: f, dtype)
    # Rounding is as large as the terms, which may cancel. Eager code's own error measures that.
    exact = run(lambda f: f, np.float64) if dtype == np.float32 else expected
    _assert_close(run(ag.jit(backend="numpy", strict=True), dtype), expected, exact)
    with compiling_for(TARGETS[name], threads, eager_to_slice):
        _assert_close(run(natively_compiled, dtype), expected, exact)


@given(
    sizes=st.lists(
        st.integers(2, 40) | st.sampled_from([64, 129, 300, 1101]), min_size=3, max_size=3
    ),
    flips=st.lists(st.booleans(), min_size=3, max_size=3),
    stacks=st.sampled_from([((), ()), ((), ()), ((2,), (2,)), ((3, 1), (2,))]),
    stride=st.sampled_from([1, 1, 2, -1]),
    dtype=st.sampled_from([np.float32, np.float64]),
    name=st.sampled_from(sorted(TARGETS)),
    threads=st.sampled_from([1, 2, 3]),
)
def test_products_of_whole_numbers_are_exact(sizes, flips, stacks, stride, dtype, name, threads):
    shapes = [
        (*stack, *(shape[::-1] if flip else shape))
        for stack, shape, flip in zip(stacks, (sizes[:2], sizes[1:]), flips, strict=False)
    ]
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype(dtype) for shape in shapes)

    def product(a, b):
        result = (a.mT if flips[0] else a)[..., ::stride] @ (b.mT if flips[1] else b)[
            ..., ::stride, :
        ]
        return result.mT if flips[2] else result

    with compiling_for(TARGETS[name], threads):
        np.testing.assert_array_equal(natively(product, a, b), product(a, b), strict=True)


@given(
    x=hnp.arrays(
        st.sampled_from([np.bool_, np.int8, np.uint16, np.int64, np.float32, np.float64]),
        hnp.array_shapes(max_dims=3, max_side=19),
        elements=st.integers(0, 1) | st.just(1),
    ),
    poison=st.sampled_from([1, np.nan, -np.inf]),
    name=st.sampled_from(sorted(TARGETS)),
    data=st.data(),
)
def test_reductions(x, poison, name, data):
    axes, axis = data.draw(hnp.valid_tuple_axes(x.ndim)), data.draw(st.integers(0, x.ndim - 1))
    if x.dtype.kind == "f":
        x.flat[x.size // 2] = poison

    def reduce(x):
        totals = [f(x, axes) for f in (np.sum, np.prod, np.max, np.min, np.any, np.all)]
        return totals, x.argmax(axis), x.argmin(axis), x.argmax()

    with compiling_for(TARGETS[name], 3, data.draw(st.booleans())), np.errstate(invalid="ignore"):
        assert_same(natively(reduce, x), reduce(x))


_LONG_SUMS = {
    "all": (lambda x: x.sum(), (1_000_001,)),
    "rows": (lambda x: x.sum(1), (3, 300_001)),
    "columns": (lambda x: x.sum(0) + x.max(0), (250_001, 3)),
    "wide columns": (lambda x: x.sum(0), (1101, 900)),
    "middle": (lambda x: x.sum(1), (3, 50_003, 7)),
    "outer and inner": (lambda x: x.sum((0, 2)), (1201, 5, 101)),
    "matrix by vector": (lambda x, v: x.T @ v, (250_000, 8), (250_000,)),
    "deep product": (lambda x, y: x.T @ y, (250_000, 4), (250_000, 3)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", _LONG_SUMS)
def test_long_sums_keep_their_precision(name, dtype):
    total, *shapes = _LONG_SUMS[name]
    # Like terms round the same way every time, which is the worst case.
    exact = total(*[np.ones(shape) for shape in shapes]) * float(dtype(0.1)) ** len(shapes)
    actual = natively(total, *[np.full(shape, 0.1, dtype) for shape in shapes])
    np.testing.assert_allclose(actual, exact, rtol=128 * np.finfo(dtype).eps)
    whole = [np.random.default_rng(0).integers(-3, 4, shape).astype(dtype) for shape in shapes]
    np.testing.assert_array_equal(natively(total, *whole), total(*whole))


def _edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        return np.array(
            [info.min, info.max, 0, 1, 2, 7, info.bits, *([-1, -3] if info.min else [])], dtype
        )
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        1e-9,
        0.5,
        1,
        2.5,
        3,
        88.5,
        709.5,
        1e9,
        info.max,
        np.inf,
    ]
    return np.array([np.nan, *sizes, *[-size for size in sizes]], dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8", "u4", "?"])
def test_every_elementwise_kernel_on_edge_values(dtype, target):
    edges = _edges(np.dtype(dtype))
    a, b = (grid.ravel() for grid in np.meshgrid(edges, edges))
    ufuncs = []
    with np.errstate(all="ignore"):
        for name in EMITTERS[a.dtype.kind]:
            with contextlib.suppress(TypeError):  # NumPy itself has no `-` on booleans
                getattr(np, name)(*[a, b][: getattr(np, name).nin])
                ufuncs.append(getattr(np, name))

        def apply_all(a, b):
            return [ufunc(*[a, b][: ufunc.nin]) for ufunc in ufuncs]

        results = zip(ufuncs, natively(apply_all, a, b), apply_all(a, b), strict=True)
    for ufunc, actual, expected in results:
        if expected.dtype.kind == "f":
            info = np.finfo(expected.dtype)
            np.testing.assert_allclose(
                actual,
                expected,
                4 * info.eps,
                info.smallest_subnormal,
                err_msg=str(ufunc),
                strict=True,
            )
        else:
            np.testing.assert_array_equal(actual, expected, str(ufunc), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_and_lengths_are_close(dtype, target):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    x, y = (
        generator.normal(size=(2, 9001)) * 2.0 ** generator.integers(-30, 30, (2, 9001))
    ).astype(dtype)
    x[::2] = np.nextafter(y * generator.integers(-999, 999, 9001).astype(dtype), x)[::2]
    scale = (2.0 ** generator.integers(info.minexp, info.maxexp - 50, 9001)).astype(dtype)

    def compute(x, y):
        return np.hypot(x, y), np.fmod(x, y), x % y

    for args in ((x, y), (x * scale, y * scale), (x[:3], y[:3]), (x[:1], y[:1])):
        with np.errstate(all="ignore"):
            (length, *rests), (true_length, *true_rests) = natively(compute, *args), compute(*args)
        np.testing.assert_array_equal(rests, true_rests, strict=True)
        np.testing.assert_array_max_ulp(length, true_length, 2)


def test_the_empty_lanes_beside_two_floats_raise_no_flag():
    jitted = ag.jit(lambda x, p: np.exp(p * np.log(x)), strict=True)
    for _ in range(4):
        jitted(np.float32([0.25, 0.5]), np.array(-0.5, np.float32))
    assert "1 compiled" in jitted.explain()


def test_a_native_function_names_the_watched_errors_that_it_meets():
    program = simplify(recorded(lambda x: 1 / x, (4,)))
    native = function.NativeFunction(program, {}, set(), [None], errors.DIVIDE | errors.OVERFLOW)
    assert native(np.full(4, 2.0))[0].tolist() == [0.5] * 4
    for x, words in ((0.0, "^divide by zero$"), (1e-320, "^overflow$")):
        with pytest.raises(FloatingPointError, match=words):
            native(np.full(4, x))


def test_the_rows_after_a_loop_has_stopped_are_zeros_as_in_numpy(monkeypatch):
    body = recorded(lambda going, x: (x < 2, x + 1, np.exp(x)), np.array(True), np.array(0.0))
    loop = Loop(body, carries=2, sequences=0, length=9, stops=True)
    inputs = [Value(x.shape, x.dtype) for x in body.inputs]
    operations = with_results(loop, inputs, loop.results)
    program, args = Program(inputs, operations, operations[1:]), [np.array(True), np.array(0.0)]
    monkeypatch.setattr(np, "empty", np.ones)  # as stale memory might be
    native = function.NativeFunction(simplify(program), {}, set(), args)
    np.testing.assert_allclose(native(*args)[2], [1, np.e, np.e**2, *[0] * 6], 1e-15)
    assert not Replay(program)(args)[2][3:].any()


def test_extreme_lengths_and_remainders_raise_no_flag():
    x, y = np.array([[1e300, 1e-300, 3, 0, 5], [1e-300, 1e-300, 1e300, 2, 2]])
    jitted = ag.jit(lambda x, y: np.hypot(x, y) + np.fmod(x, y), strict=True)
    for _ in range(4):
        np.testing.assert_allclose(jitted(x, y), np.hypot(x, y) + np.fmod(x, y), 1e-15)
    assert "1 compiled" in jitted.explain()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_half_powers_on_edge_values(dtype):
    def powers(x):
        return [x**p for p in (-3.5, -2.5, -1.5, -0.5, 1.5, 2.5, 3.5)]

    x, info = _edges(np.dtype(dtype)), np.finfo(dtype)
    with np.errstate(all="ignore"):
        actual, expected = np.array(natively(powers, x)), np.array(powers(x))
    np.testing.assert_allclose(actual, expected, 8 * info.eps, info.smallest_subnormal, strict=True)
    assert not np.signbit(actual[actual == 0]).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectorised_functions_are_within_three_ulp(dtype, target):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate(
        [
            generator.uniform(0, 2, 50_000),
            generator.uniform(0, np.log(info.max) * 1.2, 50_000),
            np.exp2(generator.uniform(info.minexp - info.nmant, info.maxexp - 1, 50_000)),
            np.arange(1, 10_000) * (np.pi / 2),
        ]
    )
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    ufuncs = (np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos)
    results = natively(lambda x: [ufunc(x) for ufunc in ufuncs], x)
    with np.errstate(all="ignore"):
        for ufunc, actual in zip(ufuncs, results, strict=True):
            exact = ufunc(x.astype(np.longdouble))
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            np.testing.assert_array_equal(actual[~finite], rounded[~finite])
            ulps = np.abs(actual - exact)[finite] / np.spacing(np.abs(rounded[finite]))
            assert ulps.max() <= 3, ufunc


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_are_within_three_ulp(dtype, target):
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    x = np.exp(generator.normal(size=30_000) * np.repeat([0.01, 0.3, 15], 10_000)).astype(dtype)
    y = (generator.uniform(-0.98, 0.98, x.size) * np.log(info.max) / np.log(x)).astype(dtype)
    exact = np.power(x.astype(np.longdouble), y)
    ulps = np.abs(natively(np.power, x, y) - exact) / np.spacing(exact.astype(dtype))
    assert ulps.max() <= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_draws_are_the_eager_ones(dtype, target):
    def draw():
        return ag.random.uniform(size=(7, 11), dtype=dtype), ag.random.normal(size=99, dtype=dtype)

    expected = [draw() for _ in range(3)][-1]
    ag.random.seed(0)
    actual, jitted = replayed(draw)
    np.testing.assert_array_equal(actual[0].numpy(), expected[0].numpy())
    assert_same(actual, expected)
    assert_native(jitted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_slope_of_tanh_keeps_its_tails(target, dtype):
    limits = np.finfo(dtype)
    end = -np.log(limits.tiny / 4) / 2  # of the normal numbers
    x = np.array([*np.linspace(-end, end, 999), 1e-30, 2 * end, -np.inf, np.nan], dtype)
    slope = natively(ag.grad(lambda x: np.tanh(x).sum()), x)
    with np.errstate(all="ignore"):
        expected = (1 / np.cosh(x.astype(np.longdouble))) ** 2
    np.testing.assert_allclose(slope, expected.astype(dtype), rtol=5 * limits.eps)


@pytest.mark.parametrize("length", [2, 3, 4, 7, 12, 16, 32, 48])
def test_totals_of_short_rows(target, length):
    def totals(x):
        return x.sum(1), (-x).max(1), (x > 1).any(1), (x < 2).all(0), np.exp(x).sum(0)

    x = np.random.default_rng(length).standard_normal((27, length), np.float32)
    assert_same(natively(totals, x), totals(x))


def test_long_rows_of_a_large_table(target):
    def rows_and_gradient(table, rows):
        return table[rows], ag.grad(lambda table: np.sum(table[rows] ** 2))(table)

    table, rows = np.random.default_rng(0).standard_normal((900, 301)), np.array([899, 0, -1, 7, 7])
    assert_same(natively(rows_and_gradient, table, rows), rows_and_gradient(table, rows))


@pytest.mark.parametrize(
    ("foreign", "machine_number"),
    [
        (machine.Target("aarch64-unknown-linux-gnu", "generic", frozenset({"+neon"})), 183),
        (machine.Target("x86_64-unknown-linux-gnu", "znver4", frozenset({"+avx512f"})), 62),
    ],
)
def test_kernels_compile_for_other_processors(foreign, machine_number, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module, translate = builder.Module(), function.translate
    for emit_part in door.PARTS.values():
        emit_part(module, foreign)
    objects = [machine.compile_object(str(module), foreign)]

    def translate_twice(program, overwrites, state, target, threads, watched):
        objects.append(translate(program, overwrites, state, foreign, 2, watched).code)
        return translate(program, overwrites, state, target, threads, watched)

    monkeypatch.setattr(function, "translate", translate_twice)
    monkeypatch.setattr(function, "_translations", type(function._translations)())
    state = [ag.tensor(np.ones(shape, np.float32), True) for shape in [(70,), (33, 70)]]
    ag.jit(_program(sorted(MOVES), 0, state))(
        np.ones((2, 99, 1), np.float32), np.ones((99, 70), np.float32)
    )
    assert [int.from_bytes(code[18:20], "little") for code in objects] == [
        machine_number
    ] * 2  # in ELF's header


def test_a_tiny_array_may_be_filled_from_its_end():
    module, double = builder.Module(), np.dtype(np.float64)
    code = module.function(builder.ADDRESS)
    x, tiny = (builder.Pointer(at, double) for at in (code.parameters[0], code.tiny_array(16)))
    (tiny + 1).store(x.load(1))
    tiny.store((x + 1).load(1) * 3)
    x.store(tiny.load(2))
    code.define("swap")
    library = machine.Library(machine.compile_object(str(module), machine.host()))
    values = np.array([1.0, 2.0])
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("swap"))(values.ctypes.data)
    assert values.tolist() == [6, 1]


def test_other_shapes_call_the_same_loops(monkeypatch):
    random, texts, compile_object = np.random.default_rng(0), [], machine.compile_object
    monkeypatch.setattr(
        machine,
        "compile_object",
        lambda text, *rest: texts.append(text) or compile_object(text, *rest),
    )
    with compiling_for(TARGETS["host"], threads=1):
        for rows, depth in ((24, 37), (48, 91)):
            texts.clear()
            a, b = random.standard_normal((rows, depth)), random.standard_normal((depth, 96))
            assert_same(natively(np.matmul, a, b), a @ b)
    assert len(texts) == 1 and "fmuladd" not in texts[0]


@pytest.mark.parametrize("rows", [7, 100])
def test_a_product_of_operands_that_lie_far_apart(target, rows):
    """Both are packed, which small ones never are."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, (300, 700)).astype(float) for _ in range(2))

    def product(a, b):
        return a[:, :rows].T @ b[:, :135]

    np.testing.assert_array_equal(natively(product, a, b), product(a, b))
