"""What NumPy and Python are set to do about floating-point errors, and two tests of arrays."""

import cmath
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import _ufunc_config

from ...core.operands import holds

# A new object whenever the settings are changed, and far quicker to get than np.geterr().
current_settings: Callable[[], object] = vars(_ufunc_config)["_extobj_contextvar"].get


def _filter_has(*actions: str) -> bool:
    """Whether the warnings filter has one of these actions for some of NumPy's warnings."""
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action in actions:
                return True
            if message is None and module is None and not line:
                break
    return False


def warnings_repeat() -> bool:
    """Whether Python would show a RuntimeWarning again, which by default it does not."""
    return _filter_has("always", "all")


def warnings_raise() -> bool:
    return _filter_has("error")


def is_finite(array: np.ndarray[Any, Any]) -> bool:
    return holds(np.isfinite(array)) if array.ndim else cmath.isfinite(array.item())


def nearly_equal(wanted: Any, got: Any) -> bool:
    """Two runs may round differently, since NumPy itself runs only in the real one."""
    if wanted.dtype.kind not in "fc" or np.array_equal(wanted, got):
        return bool(np.array_equal(wanted, got))
    with np.errstate(all="ignore"):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = max(1e-3, 16 * np.finfo(wanted.dtype).eps) * float(scale)
        return bool(np.allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=True))
