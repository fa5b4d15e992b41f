"""Makes NumPy's functions take lists of Tensors, which NumPy converts without asking them."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..core import Tensor, as_operand, to_plain, tree
from ..core.dispatch import IMPLEMENTATIONS
from ..namespaces import holds_tensors
from ..transforms.trace import is_plain

_SEQUENCES = (list, tuple)
_OF_SEVERAL_ARRAYS = {  # where a list means several arrays, each of which may be a list again
    *(np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack),
    *(np.select, np.choose, np.lexsort, np.linalg.multi_dot),
}
_WITH_OWN_MEANING = {np.block, np.piecewise, np.apply_along_axis}


def stacked(value: Any) -> Any:
    return as_operand(value) if type(value) in _SEQUENCES and holds_tensors(value) else value


def _each_stacked(value: Any) -> Any:
    return type(value)(map(stacked, value)) if type(value) in _SEQUENCES else value


def taking_lists(function: Callable[..., Any]) -> Callable[..., Any]:
    convert = _each_stacked if function in _OF_SEVERAL_ARRAYS else stacked

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        for arg in args:
            if type(arg) in _SEQUENCES:
                args = tuple(map(convert, args))
                break
        if not kwargs:
            return function(*args)
        kwargs = {key: x if key == "out" else convert(x) for key, x in kwargs.items()}
        return function(*args, **kwargs)

    return call


class DropIn:
    """Passes for one of NumPy's functions or ufuncs, and runs `call`."""

    __wrapped__: Any

    def __init__(self, module: str, name: str, call: Any) -> None:
        functools.update_wrapper(self, call.__wrapped__, updated=())
        self._place, self._call = (module, name), call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        is_method = name in ("reduce", "accumulate", "reduceat", "outer")
        return taking_lists(value) if is_method else value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc if type(self.__wrapped__) is np.ufunc else DropIn

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if type(other) is DropIn else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, self._place


def _look_up(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def drop_ins(module: str, calls: dict[str, Any]) -> dict[str, DropIn]:
    return {name: DropIn(module, name, call) for name, call in calls.items()}


def with_rules(module: ModuleType) -> dict[str, Any]:
    """By name, each function of `module` that has a rule, made to take lists."""
    ruled = set(map(id, IMPLEMENTATIONS.keys() - _WITH_OWN_MEANING))
    return {name: taking_lists(x) for name, x in vars(module).items() if id(x) in ruled}


def led_by_tensor(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that looks for a Tensor only in its first argument, such as `np.pad`."""
    inner = taking_lists(function)

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        others = (*args[1:], *kwargs.values())
        if args and holds_tensors(others) and not holds_tensors(args[0]):
            first, plain = Tensor(args[0]), all(map(is_plain, tree.flatten(others)[0]))
            args = to_plain(first) if plain else first, *args[1:]
        return inner(*args, **kwargs)

    return call
