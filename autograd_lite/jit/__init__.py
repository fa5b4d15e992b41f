"""The compiler."""

from typing import Any

import numpy as np


class Jitted:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def scan(self, *sequences: Any, shared: tuple[Any, ...] = ()) -> Any:
        return np.stack([self(*items, *shared) for items in zip(*sequences, strict=True)])


def jit(function: Any, backend: str = "native", strict: bool = False) -> Jitted:
    return Jitted(function)
