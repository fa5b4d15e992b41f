"""NumPy, where the calls that it never dispatches take Tensors too.

Those are `array` and its kin, `r_`, `c_`, and any function of a list of Tensors. `zeros` and its
kin give Tensors, so that they can be filled. All the other names are NumPy's own.

>>> import autograd_lite.numpy as np
>>> ag.grad(lambda angle: np.array([[np.cos(angle), 0], [np.sin(angle), 1]]).sum())(0.0)
np.float64(1.0)
"""

import numpy as _numpy

from ..namespaces import fall_through as _fall_through
from . import _building, _lists

__getattr__, __dir__ = _fall_through(__name__)

_names = _lists.with_rules(_numpy)
del _names["arange"], _names["tri"]  # nobody fills these, and they take no lists
for _name in ("pad", "take", "take_along_axis", "interp"):
    _names[_name] = _lists.led_by_tensor(getattr(_numpy, _name))
for _name in ("zeros", "ones", "empty", "eye", "identity"):
    _names[_name] = _building.creating(getattr(_numpy, _name))
for _name in ("zeros_like", "ones_like", "empty_like", "full_like"):
    _names[_name] = _building.creating_like(getattr(_numpy, _name))
_names |= {
    "array": _building.converting(_numpy.array, copy=True),
    "asarray": _building.converting(_numpy.asarray),
    "asanyarray": _building.converting(_numpy.asanyarray),
    "ascontiguousarray": _building.converting(_numpy.ascontiguousarray, order="C", ndmin=1),
    "asfortranarray": _building.converting(_numpy.asfortranarray, order="F", ndmin=1),
    "full": _building.full,
    "fromiter": _building.fromiter,
    "isscalar": _building.isscalar,
}
globals().update(_lists.drop_ins(__name__, _names))
r_, c_ = _building.Joiner(_numpy.r_), _building.Joiner(_numpy.c_)
