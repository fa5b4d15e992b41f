"""What code reads with no attribute's name in it: identities, and what C code looks at."""

import abc
import types
import typing
import warnings
import weakref

import numpy as np
import pytest

import autograd_lite as ag
from tests.compiler.twins import CALLS, compiled, follows

X = np.array([1.0, 2.0, 3.0])
_SET_UP = """
class Ordinary: pass
class Registry(abc.ABC): pass
@typing.runtime_checkable
class Scaled(typing.Protocol):
    scale: float
def g(a: 1): "text"
o, n, other = Ordinary(), types.SimpleNamespace(a=10), types.SimpleNamespace(a=10)
o.a, named, numbered, bounds = 10, "{o.a}", "{0.a}", [1]
reference, group, part = weakref.ref(o), weakref.WeakSet([o]), slice(bounds)
whole = np.ones(4)
view = whole[:2]
"""


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("len(named.format(o=o))", "o.a = 1"),
        ("len(numbered.format(o))", "o.a = 1"),
        ("n == other", "n.a = 1"),
        ("n in [other]", "n.b = 1"),
        ("len(str(n))", "n.a = 1"),
        ("len(f'{n}')", "n.a = 1"),
        ("len('%s' % n)", "n.a = 1"),
        ("isinstance(o, Scaled)", "o.scale = 2"),
        ("isinstance(o, Registry)", "Registry.register(Ordinary)"),
        ("reference().a", "o.a = 1"),
        ("reference() is None", "o = None"),
        ("len(group)", "o = None"),
        ("view.base.sum()", "whole[3] = 5"),
        ("len(g.__name__)", "g.__name__ = 'longer'"),
        ("len(g.__doc__)", "g.__doc__ = 'longer'"),
        ("g.__annotations__['a']", "g.__annotations__['a'] = 2"),
        ("len(type(o).__name__)", "Ordinary.__name__ = 'Longer'"),
        ("part.stop[0]", "bounds[0] = 2"),
    ],
)
def test_a_change_is_followed(read, change):
    scope = {"abc": abc, "np": np, "types": types, "typing": typing, "weakref": weakref}
    exec(_SET_UP, scope := scope | {"__name__": __name__})
    follows(eval(f"lambda x: x * ({read})", scope), lambda: exec(change, scope), X)


@pytest.mark.parametrize(
    ("special", "others"),
    [("train", ["val", "test"] * 3), (7, range(3, 7)), (0.5, [0.1, 0.2, 0.3, float("0.5")])],
)
def test_the_identity_of_a_value_that_varies(special, others):
    jitted = ag.jit(lambda x, mode: x * (2 if mode is special else 1), strict=True)
    for mode in [*others, special, *others, special]:
        assert jitted(X, mode)[0] == 1 + (mode is special)
    assert compiled(jitted) <= 3


def test_the_identity_of_containers():
    jitted, first = ag.jit(lambda a, b: a[0] * (2 if a is b else 3), warn=False), [X]
    for second in [[X]] * CALLS + [first] * CALLS + [[X]]:
        assert jitted(first, second)[0] == (2 if first is second else 3)


def test_a_list_that_is_returned_twice_is_one_list():
    jitted = ag.jit(lambda x: ([x],) * 2)
    with pytest.warns(ag.JitWarning, match="one new list twice"):
        results = [jitted(X) for _ in range(CALLS)]
    assert all(first is second for first, second in results)


def test_a_warning_of_numpys_is_named_as_one():
    with warnings.catch_warnings(action="ignore"), pytest.raises(ag.JitError, match="gives a warn"):
        ag.jit(lambda x: np.nanmean(x), strict=True)(np.full(2, np.nan))
