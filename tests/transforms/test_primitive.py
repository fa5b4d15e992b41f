import types

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autograd_lite as ag

X = np.array([0.5, 1.5, 3.0])
gammaln = ag.primitive(special.gammaln, lambda g, y, x: g * special.digamma(np.asarray(x)))


def test_opaque_code_works_at_first_order_everywhere():
    slope = ag.grad(lambda x: gammaln(x).sum())
    compiled = ag.jit(slope, strict=True)
    for k in range(6):
        assert_allclose(compiled(X + k), special.digamma(X + k))
    assert_allclose(ag.vmap(slope)(X), special.digamma(X))
    assert_allclose(ag.grad(lambda x: ag.vmap(gammaln)(x).sum())(X), special.digamma(X))
    assert_allclose(ag.jacobian(lambda k: gammaln(k * X))(1.0), X * special.digamma(X))
    assert ag.gradcheck(gammaln, X)
    with pytest.raises(ag.UnsupportedError, match="input 0 of gammaln"):
        ag.grad(slope)(1.0)


def test_numpy_rules_give_every_order_and_may_broadcast():
    power = ag.primitive(
        lambda a, b, n: a * b**n,
        lambda g, y, a, b, n: g * b**n,
        lambda g, y, a, b, n: g * a * n * b ** (n - 1),
    )
    assert ag.gradcheck(lambda a, b: power(a, b, n=3), X[:, None], X, order=3)
    with pytest.raises(TypeError, match="by position"):
        power(X, X, n=ag.tensor(3.0))


def test_vmap_uses_the_rule_and_not_the_forwards_own_slope():
    straight_through = ag.primitive(np.floor, lambda g, y, x: g)
    assert_array_equal(ag.grad(lambda x: ag.vmap(straight_through)(x).sum())(X), [1, 1, 1])


@pytest.mark.parametrize("alias", [lambda a: a, lambda a: a[::-1][::-1]])
def test_a_result_never_aliases_an_array_of_the_users(alias):
    buffer = np.ones(3)
    cached = ag.primitive(lambda x: alias(buffer), lambda g, y, x: alias(buffer))
    x = ag.tensor(X, requires_grad=True)
    results = [cached(x), ag.primitive(lambda x, a: alias(a))(x, buffer)]
    results[0].sum().backward()
    buffer[:] = 0
    for result in (*results, x.grad):
        assert_array_equal(result.numpy(), [1, 1, 1])


def test_a_forward_cannot_write_to_its_input():
    with pytest.raises(ValueError, match="read-only"):
        ag.primitive(lambda x: np.negative(x, out=x))(ag.tensor(X))


@pytest.mark.parametrize("shape", [(), (2,), (3, 1), (2, 3)])
def test_a_rule_of_the_wrong_shape_is_named(shape):
    wrong = ag.primitive(np.sin, lambda g, y, x: np.ones(shape))
    with pytest.raises(ValueError, match=r"input 0 of sin returned shape .* \(3,\)"):
        ag.grad(lambda x: wrong(x).sum())(X)


def test_a_missing_rule_is_named():
    with pytest.raises(ag.UnsupportedError, match="add has no rule for input 1"):
        ag.grad(ag.primitive(np.add, lambda g, y, a, b: g), 1)(1.0, 2.0)


def test_a_rule_that_writes_to_its_cotangent_spoils_no_other_branch():
    def rule(g, y, x):
        g[x < 0] = 0
        return g

    relu = ag.primitive(lambda x: np.maximum(x, 0), rule)
    slopes = ag.jvp(lambda x: relu(x) + x, (np.array([-1.0, 2]),), (np.ones(2),))[1]
    assert_array_equal(slopes, [1, 2])


def test_several_results_need_a_primitive_each():
    with pytest.raises(TypeError, match="primitive for each result"):
        ag.primitive(lambda x: (x, x), lambda g, y, x: g)(ag.tensor(X))

    def joint(g, y, inputs, wanted):
        return g[0] * inputs[1], g[0] * inputs[0]

    family = ag.families.ELEMENTWISE
    both = ag.Primitive("both", lambda a, b: (a * b, a + b), joint=joint, family=family)
    assert ag.gradcheck(lambda x: both(x, x[0])[0][1:], X)


class _Scaling:
    def forward(self, x):
        return self.factor * x

    def rule(self, g, y, x):
        self.calls = getattr(self, "calls", 0) + 1
        return self.factor * g


def _by_a_variable():
    def choose(value):
        nonlocal factor
        factor = value

    factor = None
    return choose, ag.primitive(lambda x: factor * x, lambda g, y, x: factor * g)


def _by_an_item():
    config = {"model": {}}
    scale = ag.primitive(
        lambda x: config["model"]["factor"] * x, lambda g, y, x: config["model"]["factor"] * g
    )
    return lambda value: config["model"].update(factor=value), scale


def _by_an_attribute():
    owner = _Scaling()
    return lambda value: setattr(owner, "factor", value), ag.primitive(owner.forward, owner.rule)


def _by_a_helper():
    class Indirect:
        def apply(self, x):
            return self.factor * np.asarray(x)  # which no compiler looks into

    owner = Indirect()
    scale = ag.primitive(owner.apply, lambda g, y, x: owner.apply(g))
    return lambda value: setattr(owner, "factor", value), scale


def _by_an_array():
    factor = np.zeros(())
    return factor.fill, ag.primitive(lambda x: factor * x, lambda g, y, x: factor * g)


def _by_a_keyword():
    config = {}
    scale = ag.primitive(lambda x, c: c["factor"] * x, lambda g, y, x, c: c["factor"] * g)
    return lambda value: config.update(factor=value), lambda x: scale(x, c=config)


def _by_unpacking():
    options = {}

    def times(x, factor):
        return factor * x

    scale = ag.primitive(lambda x: times(x, **options), lambda g, y, x: times(g, **options))
    return lambda value: options.update(factor=value), scale


def _by_an_object(factor, write, read):
    scale = ag.primitive(lambda x: read(factor) * x, lambda g, y, x: read(factor) * g)
    return lambda value: write(factor, value), scale


def _by_a_table():
    table = pd.DataFrame({"k": [0.0]})
    return _by_an_object(table, lambda t, k: t.__setitem__("k", k), lambda t: t["k"].sum())


def _by_a_sparse_matrix():
    matrix = scipy.sparse.eye_array(1, format="csr")
    return _by_an_object(matrix, lambda a, k: a.setdiag(k), lambda a: a.sum())


def _by_a_spline():
    line = scipy.interpolate.PPoly([[0.0]], [0, 1])
    return _by_an_object(line, lambda line, k: line.c.fill(k), lambda line: line(0.5))


def _by_all_attributes():
    config = types.SimpleNamespace(factor=0.0)
    return _by_an_object(
        config, lambda c, k: setattr(c, "factor", k), lambda c: max(vars(c).values())
    )


SETTINGS = [
    _by_all_attributes,
    _by_a_spline,
    _by_unpacking,
    _by_a_table,
    _by_a_sparse_matrix,
    _by_a_variable,
    _by_an_item,
    _by_an_attribute,
    _by_a_helper,
    _by_an_array,
    _by_a_keyword,
]


@pytest.mark.parametrize("make", SETTINGS)
@pytest.mark.parametrize("wrap", [lambda f: f, ag.checkpoint])
def test_a_rule_never_reads_another_setting_than_its_forward(make, wrap):
    choose, scale = make()

    @wrap
    def total(x, factors):
        return sum(choose(factor) or scale(x) for factor in factors)

    assert ag.grad(total)(1.0, [2.0, 1 + 1.0]) == 4 and ag.grad(total)(1.0, [3.0]) == 3
    with pytest.raises(ValueError, match=r"`(factor|_?c)`, which has changed"):
        ag.grad(total)(1.0, [2.0, 3.0])


@pytest.mark.parametrize("make", SETTINGS)
def test_a_compiled_call_gives_each_call_its_own_setting(make):
    choose, scale = make()
    total = ag.jit(lambda x: sum(choose(factor) or scale(x) for factor in (1.0, 2.0)), warn=False)
    assert [total(np.array([x])).item() for x in range(1, 7)] == [3, 6, 9, 12, 15, 18]


def test_what_forward_keeps_for_the_rule_serves_one_call():
    class Reciprocal:
        def forward(self, x):
            self.kept = 1 / np.asarray(x)
            return self.kept

    solver = Reciprocal()
    slope = ag.grad(ag.primitive(solver.forward, lambda g, y, x: -g * solver.kept**2))
    assert [slope(x) for x in (1.0, 2.0)] == [-1, -0.25]
    with pytest.raises(ValueError, match="`kept`"):
        ag.vmap(slope)(np.array([1.0, 2.0]))


@pytest.mark.parametrize("make", [_by_a_variable, _by_an_item])
def test_a_setting_may_change_between_compiled_calls(make):
    choose, scale = make()
    slope = ag.jit(ag.grad(scale), strict=True)
    for factor in [2.0, 2.0, 2.0, 3.0, 3.0]:
        choose(factor)
        assert slope(np.array(1.0)) == factor


@pytest.mark.parametrize("wrap", [lambda f: f, ag.checkpoint])
def test_what_a_primitive_writes_for_itself_is_no_setting(wrap):
    memo, work, counts, calls = {}, np.zeros(2), {"forward": 0}, 0

    def solve(x, who):
        counts[who] = counts.get(who, 0) + 1
        np.copyto(work, x)
        if memo.get("key") != work.tobytes():
            memo.update(key=work.tobytes(), value=np.sin(work), slope=np.cos(work))
        return memo["value"], memo["slope"]

    def forward(x):
        nonlocal calls
        calls += 1
        return solve(x, "forward")[0]

    sine = ag.primitive(forward, lambda g, y, x: g * solve(x, "rule")[1] * (calls > 0))
    x = np.array([0.1, 0.5])
    found = ag.grad(wrap(lambda x: (sine(x) + sine(sine(x))).sum()))(x)
    np.testing.assert_allclose(found, np.cos(x) * (1 + np.cos(np.sin(x))))


def test_a_table_with_text_and_dates_that_stays_the_same_is_accepted():
    table = pd.DataFrame({"k": [1.5, np.nan], "name": ["a", None], "day": pd.Timestamp(2020, 1, 1)})
    scale = ag.primitive(lambda x: table.iloc[0, 0] * x, lambda g, y, x: table.iloc[0, 0] * g)
    assert all(ag.grad(lambda x: scale(scale(x)))(1.0) == 2.25 for _ in range(10))


@pytest.mark.parametrize(("store", "key"), [({}, "cos"), (np.zeros(1), 0)])
def test_what_forward_keeps_in_a_container_serves_one_call(store, key):
    def forward(x):
        store[key] = np.cos(x)
        return np.sin(x)

    sine = ag.primitive(forward, lambda g, y, x: g * store[key])
    with pytest.raises(ValueError, match="has changed"):
        ag.grad(lambda x: sine(sine(x)))(1.3)
    assert ag.grad(sine)(1.3) == np.cos(1.3)


def test_a_rule_that_does_not_compile_is_reported_under_the_jitted_function():
    sine = ag.primitive(np.sin, lambda g, y, x: print(end="") or g * np.cos(x))

    @ag.jit
    def model(x):
        return sine(x).sum()

    with pytest.warns(ag.JitWarning, match=r"^The backward pass of \S+model runs .* it prints"):
        for _ in range(12):
            model(ag.tensor(X, requires_grad=True)).backward()
