"""The parts of complex numbers.

Inside backward, the cotangent of z = x + iy is dL/dx - i dL/dy. With that sign, the rule of an
analytic function is `g * f'(z)`, just as for real numbers. What users get is its conjugate.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core import Primitive, Selected, Tensor, as_operand, implements
from ..core.cotangents import conjugated
from ..core.views import viewing
from .arguments import as_array, covers
from .families import ELEMENTWISE


def is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c") if hasattr(x, "dtype") else type(x) is complex


def adjoint(a: Any) -> Any:
    """The conjugate transpose of each matrix."""
    return conjugated(a).mT


def squared_size(x: Any) -> Any:
    """|x|², which is smooth at 0 too."""
    return np.square(real_part(x)) + np.square(imaginary_part(x)) if is_complex(x) else np.square(x)


def in_conjugates(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For a rule that is written as in the literature, with adjoints and dL/dx + i dL/dy."""

    def flipped(g: Any) -> Any:
        if type(g) is Selected:
            return Selected(conjugated(g.cotangent), g.mask, g.zeroed, g.reach)
        return g if g is None else conjugated(g)

    @functools.wraps(rule)
    def converted(g: Any, y: Any, a: Any, *args: Any, **params: Any) -> Any:
        if not is_complex(a) and not is_complex(y[0] if type(y) is tuple else y):
            return rule(g, y, a, *args, **params)
        g = tuple(map(flipped, g)) if type(g) is tuple else flipped(g)
        return conjugated(rule(g, y, a, *args, **params))

    return converted


def _from_parts(real: Any, imaginary: Any) -> Any:
    """Unlike `real + 1j * imaginary`, this makes no NaN of an infinity."""
    shape = np.broadcast_shapes(np.shape(real), np.shape(imaginary))
    result = np.empty(shape, np.result_type(real, imaginary, 1j))
    result.real, result.imag = real, imaginary
    return result


_part = functools.partial(Primitive, family=ELEMENTWISE, reads_values=False)
real_part = _part("real", np.real, lambda g, y, z: g)
imaginary_part: Primitive = _part("imag", np.imag, lambda g, y, z: from_parts(0.0, -g))
from_parts: Primitive = _part(
    "complex", _from_parts, lambda g, y, a, b: real_part(g), lambda g, y, a, b: -imaginary_part(g)
)


def _register_part(function: Any, part: Primitive, of_real: Callable[[Any], Any]) -> None:
    @covers(function)
    def take(val: Any) -> Any:
        return viewing(val, part) if is_complex(val) else of_real(val)


_register_part(np.real, real_part, lambda x: x)
_register_part(np.imag, imaginary_part, lambda x: np.zeros(x.shape, x.dtype)[()])


@covers(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(imaginary_part(z), real_part(z)) if is_complex(z) else np.arctan2(0, z)
    return angle * (180 / math.pi) if deg else angle


@covers(np.real_if_close)
def _real_if_close(a: Tensor, tol: float = 100) -> Any:
    a = as_array(a)
    if not is_complex(a):
        return a
    limit = tol * float(np.finfo(a.dtype).eps) if tol > 1 else tol
    return a.real if (abs(a.imag) < limit).all() else a


@implements(np.iscomplex)
def _iscomplex(x: Any) -> Any:
    return as_operand(x).imag != 0


implements(np.isreal)(lambda x: as_operand(x).imag == 0)
