"""A state is a flat dict from names to arrays. Loading one is all or nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

import autograd_lite as ag

Array = np.ndarray[Any, Any]
State = dict[str, Array]
Problems = dict[str, str]  # for each name that cannot be loaded, the rest of a sentence about it

MISSING, EXTRA = "is missing", "is extra"


class Skipped(NamedTuple):
    """What `strict=False` left out: the model's names that were not given, the given names that
    the model lacks, and those of another shape or dtype."""

    missing_keys: list[str]
    unexpected_keys: list[str]
    mismatched_keys: list[str]

    @classmethod
    def of(cls, problems: Problems) -> Self:
        skipped = cls([], [], [])
        for name, problem in problems.items():
            skipped[{MISSING: 0, EXTRA: 1}.get(problem, 2)].append(name)
        return skipped


class Cache(dict[str, Any]):
    """What an object keeps only for speed. A copy or a pickle of it starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()


def is_pandas(values: Any) -> bool:
    return hasattr(type(values), "to_numpy") and hasattr(type(values), "isna")


def is_reordered(labels: Any, others: Any) -> bool:
    """Whether two of pandas' indexes pair otherwise by position than by label."""
    return not labels.equals(others) and labels.is_unique and bool(labels.isin(others).all())


def refuse_mask(values: Any, name: str) -> None:
    """NumPy drops the mask when it converts a masked array, or a list of masked rows."""
    for part in values if isinstance(values, list | tuple) else [values]:
        if hasattr(part, "filled") and np.ma.is_masked(part):
            raise ValueError(
                f"{name} has masked values, and the mask would be lost. Fill them, as with "
                ".filled(0), or drop their rows."
            )


def as_array(value: Any) -> Array:
    if isinstance(value, ag.Tensor):
        return value.numpy()
    refuse_mask(value, "An array")
    return np.asarray(value)


def values_of(held: Mapping[str, ag.Tensor | Array]) -> State:
    return {k: v.numpy() if isinstance(v, ag.Tensor) else v.copy() for k, v in held.items()}


def mismatches(expected: Mapping[str, ag.Tensor | Array], state: Mapping[str, Any]) -> Problems:
    """A Tensor keeps its shape and dtype. An ndarray is replaced, by any array of numbers."""
    problems = {name: MISSING for name in expected if name not in state}
    for name, value in state.items():
        wanted, given = expected.get(name), as_array(value)
        if wanted is None:
            problems[name] = EXTRA
        elif given.dtype.kind in "fiub" and not isinstance(wanted, ag.Tensor):
            continue
        elif given.shape != wanted.shape:
            problems[name] = f"has shape {given.shape}, but must have shape {wanted.shape}"
        elif not np.can_cast(given.dtype, wanted.dtype, "same_kind"):
            problems[name] = f"is {given.dtype}, which does not fit {wanted.dtype}"
        elif given.dtype.kind == "f" and given.itemsize > wanted.itemsize:
            largest = np.abs(given).max(initial=0, where=np.isfinite(given))
            if largest > np.finfo(wanted.dtype).max:
                problems[name] = f"holds {largest:.3g}, too large for {wanted.dtype}"
    return problems


def refuse(problems: Problems, what: str) -> None:
    if problems:
        lines = "".join(f"\n  {name} {problem}" for name, problem in problems.items())
        raise ValueError(
            f"{what} does not fit, so nothing was loaded. Build the same model and optimizer "
            f"as were saved, or pass strict=False to load what fits.{lines}"
        )
