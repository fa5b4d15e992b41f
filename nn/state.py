"""A state is a flat dict from names to arrays. Loading one is all or nothing."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

Array = np.ndarray[Any, Any]
State = dict[str, Array]
Change = tuple[ag.Tensor, ag.Tensor]  # a tensor, and a value for it


def as_array(value: Any) -> Array:
    return value.numpy() if isinstance(value, ag.Tensor) else np.asarray(value)


def snapshot(tensors: Mapping[str, ag.Tensor]) -> State:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def mismatches(expected: Mapping[str, Any], state: Mapping[str, Any]) -> list[str]:
    """One line for each entry of `state` that is missing, extra, or unlike the expected one."""
    problems = [f"{name} is missing" for name in expected if name not in state]
    for name, value in state.items():
        wanted, given = expected.get(name), as_array(value)
        if wanted is None:
            problems.append(f"{name} is extra")
        elif given.shape != wanted.shape:
            problems.append(f"{name} has shape {given.shape}, but must have shape {wanted.shape}")
        elif not np.can_cast(given.dtype, wanted.dtype, "same_kind"):
            problems.append(f"{name} is {given.dtype}, which does not fit {wanted.dtype}")
        elif given.dtype.kind == "f" and given.itemsize > wanted.itemsize:
            largest = np.abs(given).max(initial=0, where=np.isfinite(given))
            if largest > np.finfo(wanted.dtype).max:
                problems.append(f"{name} holds {largest:.3g}, too large for {wanted.dtype}")
    return problems


def refuse(problems: list[str], what: str) -> None:
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems)
        raise ValueError(
            f"{what} does not fit, so nothing was loaded. Build the same model and optimizer "
            f"as were saved.{lines}"
        )


def restore(tensors: Mapping[str, ag.Tensor], state: Mapping[str, Any]) -> None:
    for name, tensor in tensors.items():
        tensor.assign(state[name])


def assign_all(changes: Iterable[Change]) -> None:
    for tensor, value in changes:
        tensor.assign(value)
