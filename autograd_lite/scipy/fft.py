"""`scipy.fft`. On Tensors, the transforms that `np.fft` has too are NumPy's.

>>> rfft(ag.tensor([1.0, 2.0]))
tensor([ 3.+0.j, -1.+0.j])
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft as _scipy

from ..core import as_operand
from ..namespaces import fall_through
from ._extending import extends, refuse_any

__getattr__, __dir__ = fall_through(__name__)


def _through_numpy(name: str) -> Callable[..., Any]:
    def transform(x: Any, workers: Any = None, plan: Any = None, **options: Any) -> Any:
        refuse_any(plan=plan)
        for key in options.keys() & {"s", "axes"}:  # SciPy also takes one number for these
            options[key] = None if options[key] is None else np.ravel(options[key]).tolist()
        if name.endswith("n") and options.get("s") and options.get("axes") is None:
            options["axes"] = list(range(-len(options["s"]), 0))
        return getattr(np.fft, name)(as_operand(x), **options)

    theirs = getattr(_scipy, name)
    transform.__name__ = transform.__qualname__ = name
    transform.__doc__ = f"As `np.fft.{name}`."
    return extends(theirs, f"scipy.fft.{name}")(transform)


_NAMES = [kind + axes for kind in ("fft", "ifft", "rfft", "irfft") for axes in ("", "2", "n")]
globals().update(
    {x: _through_numpy(x) for x in [*_NAMES, "hfft", "ihfft", "fftshift", "ifftshift"]}
)
