"""Checks on the numbers that configure a layer, an optimizer or a fit."""

import math
import numbers
from typing import Any


def count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def within(value: Any, name: str, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a Python float, which leaves float32 arithmetic in float32."""
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r}.")
    return float(value)
