"""Stop at the first NaN or inf."""

import traceback
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..core import Observer, Primitive, Tensor, observing, tree
from ..core.cotangents import cleared
from ..ops.families import ELEMENTWISE

_LIBRARIES = ("autograd_lite", "nn", "numpy", "contextlib")
_MOST_LINES = 100_000  # of the latest operations


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the first NaN or inf that is made, forward or backward.

    The error names the operation, your line and the operands. It slows every operation.

    >>> with ag.detect_anomaly():  # doctest: +ELLIPSIS
    ...     np.log(ag.tensor([1.0, -2.0]))
    Traceback (most recent call last):
    FloatingPointError: log made nan at element [1], from the operands -2.0, at ...
    """
    with np.errstate(all="ignore"), observing(_Detector()):
        yield


class _Detector(Observer):
    def __init__(self) -> None:
        self._lines: OrderedDict[int, str] = OrderedDict()

    def operation(
        self, primitive: Any, args: Sequence[Any], params: dict[str, Any], result: Any
    ) -> None:
        for each in tree.flatten(result)[0]:
            self._examine(primitive, args, each)

    def _examine(self, primitive: Primitive, args: Sequence[Any], result: Tensor) -> None:
        values = _values(result)
        if result._node is not None:
            self._lines[result._node.time] = _users_line()
            if len(self._lines) > _MOST_LINES:
                self._lines.popitem(last=False)
        if np.isfinite(values).all():
            return
        new_nan, new_inf = np.isnan(values), np.isinf(values)
        for operand in map(_values, args):
            axis = () if primitive.family is ELEMENTWISE else None
            new_nan = new_nan & ~np.isnan(operand).any(axis)
            new_inf = new_inf & np.isfinite(operand).all(axis)
        # Inside a rule it may yet be masked, so `pulled_back` decides.
        in_rule = any(
            frame.f_code is Primitive.pull_back.__code__ for frame, _ in traceback.walk_stack(None)
        )
        if (new_nan | new_inf).any() and not in_rule:
            what = _describe(primitive, values, new_nan | new_inf, args)
            raise FloatingPointError(f"{primitive.name} made {what}, at {_users_line()}")

    def pulled_back(self, node: Any, shares: Sequence[Any]) -> None:
        for position, share in enumerate(shares):
            bare = cleared(getattr(share, "cotangent", share))
            if share is not None and not np.isfinite(values := _values(bare)).all():
                what = _describe(node.primitive, values, ~np.isfinite(values), node.inputs)
                line = self._lines.get(node.time, "a line outside detect_anomaly()")
                raise FloatingPointError(
                    f"In backward, the rule of {node.primitive.name} for its input {position} "
                    f"made {what}. The operation ran at {line}"
                )


def _values(value: Any) -> Any:
    return value._read("detect_anomaly") if isinstance(value, Tensor) else np.asarray(value)


def _describe(primitive: Any, values: Any, bad: Any, args: Sequence[Any]) -> str:
    index = tuple(map(int, np.unravel_index(np.argmax(bad), values.shape)))
    operands = [_values(arg) for arg in args]
    if (
        primitive.family is ELEMENTWISE
        and np.broadcast_shapes(*map(np.shape, operands)) == values.shape
    ):
        texts = [str(np.broadcast_to(operand, values.shape)[index]) for operand in operands]
    else:
        texts = [np.array2string(operand, threshold=12) for operand in operands]
    place = f" at element {list(index)}" if index else ""
    return f"{values[index]}{place}, from the operands {', '.join(texts)}"


def _users_line() -> str:
    for frame, number in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            path = frame.f_code.co_filename
            return f"{Path(path).name}:{number}: {traceback.FrameSummary(path, number, '').line}"
    return "an unknown line"
