"""A jitted function does not keep alive what the program has let go of."""

import gc
import types
import weakref

import numpy as np
import pytest

import autograd_lite as ag
import nn
from tests.compiler.twins import CALLS, assert_same, compiled

X = np.ones((2, 3), np.float32)


class _Scaling:
    def __init__(self, scale):
        self.scale = scale


def _in_a_cycle():
    model = nn.Linear(3, 2)
    model.owner = types.SimpleNamespace(model=model)
    return model


KINDS = {  # how to make a thing, how to use it, and the part of it that must die
    "model": (lambda: nn.MLP([3, 4, 2]), lambda thing, x: thing(x), lambda thing: thing),
    "cycle": (_in_a_cycle, lambda thing, x: thing(x), lambda thing: thing),
    "method": (lambda: nn.Linear(3, 2).forward, lambda thing, x: thing(x), lambda x: x.__self__),
    "tensor": (lambda: ag.random.normal(size=3), np.multiply, lambda thing: thing),
    "array": (lambda: ag.random.normal(size=3).numpy(), np.multiply, lambda thing: thing),
    "list": (lambda: [ag.random.normal(size=3)], lambda thing, x: thing[0] * x, lambda x: x[0]),
    "tuple": (lambda: (ag.random.normal(size=3),), lambda thing, x: thing[0] * x, lambda x: x[0]),
}
EACH_KIND = pytest.mark.parametrize(("make", "use", "part"), KINDS.values(), ids=KINDS)


@EACH_KIND
def test_what_is_deleted_dies(make, use, part):
    scope = {"thing": make(), "use": use}
    functions = [ag.jit(eval(f"lambda x: use(thing, x) + {n}", scope), strict=True) for n in "12"]
    for function in functions * CALLS:
        function(X)
    gc.collect()
    assert list(map(compiled, functions)) == [1, 1]
    watched = weakref.ref(part(scope.pop("thing")))
    gc.collect()
    assert watched() is None
    scope["thing"] = make()
    assert_same([functions[0](X) for _ in range(CALLS)], [use(scope["thing"], X) + 1] * CALLS)


@EACH_KIND
def test_what_is_only_set_aside_keeps_its_version(make, use, part):
    things, chosen = [make(), make()], [None]
    jitted = ag.jit(lambda x: use(chosen[0], x), strict=True)
    for chosen[0] in things * 2:
        assert_same([jitted(X), jitted(X)], [use(chosen[0], X)] * 2)
        gc.collect()
    assert "4 recordings, 2 compiled" in jitted.explain()


@pytest.mark.parametrize("wrap", [lambda model: model.forward, lambda model: lambda x: model(x)])
def test_a_closure_or_a_method_among_the_arguments_dies(wrap):
    jitted, model = ag.jit(lambda function, x: function(x), strict=True), nn.Linear(3, 2)
    function, watched = wrap(model), weakref.ref(model)
    jitted(function, X)
    gc.collect()
    assert compiled(jitted) == 1
    del model, function
    gc.collect()
    assert watched() is None


def test_a_step_keeps_no_earlier_models_even_with_no_collector():
    @ag.jit(strict=True)
    def step(x):
        optimizer.zero_grad()
        np.sum(model(x) ** 2).backward()
        optimizer.step()

    watched = []
    gc.disable()
    try:
        for _ in range(4):
            model = nn.Linear(3, 2)
            optimizer = nn.optim.Adam(model.parameters())
            watched.append(weakref.ref(model))
            for _ in range(CALLS):
                step(X)
        assert [x() for x in watched] == [None, None, None, model]
    finally:
        gc.enable()


def test_a_model_dies_at_once_and_nothing_takes_its_place_unnoticed():
    model = _Scaling(ag.tensor(0.0))
    jitted = ag.jit(lambda x: x if model is None else model.scale * x, strict=True)
    for scale in (2.0, 3.0, 4.0):
        watched = [weakref.ref(model), weakref.ref(model.scale)]
        model = None
        assert [x() for x in watched] == [None, None]
        assert_same(jitted(X), X)
        model = _Scaling(ag.tensor(scale))  # most likely at the same address
        assert_same([jitted(X) for _ in range(CALLS)], [model.scale * X] * CALLS)


@pytest.mark.parametrize("make", [lambda: _Scaling(2.0), lambda: types.SimpleNamespace(scale=2.0)])
def test_a_new_object_for_every_call_is_still_reported(make):
    def run(**options):
        jitted = ag.jit(lambda x: x * thing.scale, "numpy", **options)
        for _ in range(100):
            thing = make()
            assert_same(jitted(X), X * 2)

    with pytest.warns(ag.JitWarning, match="keeps having to record again"):
        run()
    with pytest.raises(ag.JitError, match="keeps having to record again"):
        run(strict=True)


def test_a_function_that_runs_uncompiled_keeps_nothing_either():
    model = nn.Linear(3, 2)
    jitted, watched = ag.jit(lambda x: model(x).sum().item(), warn=False), weakref.ref(model)
    for _ in range(CALLS):
        jitted(X)
    model = None
    gc.collect()
    assert watched() is None
