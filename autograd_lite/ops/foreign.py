"""How SciPy's objects meet Tensors, with no import of SciPy until they do."""

import sys
from typing import Any

import numpy as np

from ..core.dispatch import IMPLEMENTATIONS, Hooks
from . import elementwise, shapes  # noqa: F401 (for the functions that are wrapped below)


def _load_rules(ufunc: np.ufunc) -> None:
    if "scipy.special" in sys.modules and getattr(np, ufunc.__name__, None) is not ufunc:
        # For its effect. `from . import special` would call __import__, which stops a `jit`.
        from .special import gamma  # noqa: F401


def _is_sparse_product() -> bool:
    """In `A @ t`, SciPy tries to convert t, and steps aside only if that gives no numbers."""
    frame = sys._getframe(2)
    while frame.f_code.co_name == "_matmul_dispatch" and frame.f_back is not None:
        frame = frame.f_back
    module = frame.f_code.co_name == "__matmul__" and frame.f_globals.get("__name__")
    return isinstance(module, str) and module.startswith("scipy.sparse._")


def _convert_for(function: Any, *libraries: str) -> None:
    """They count on `function` to give ndarrays, which they hand to C or mix with objects."""
    ours = IMPLEMENTATIONS[function]

    def convert(*arrays: Any, **options: Any) -> Any:
        caller = str(sys._getframe(2).f_globals.get("__name__"))
        if caller.startswith(libraries):
            return function(*map(np.array, arrays), **options)
        return ours(*arrays, **options)

    IMPLEMENTATIONS[function] = convert


_convert_for(np.atleast_1d, "scipy.optimize.", "scipy.linalg.")
_convert_for(np.atleast_2d, "scipy.optimize.", "scipy.linalg.")
_convert_for(np.broadcast_arrays, "matplotlib.")
_convert_for(np.where, "pandas.")
Hooks.load_rules, Hooks.should_defer = _load_rules, _is_sparse_product
