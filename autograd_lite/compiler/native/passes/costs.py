"""Rough times in cycles, by which work is fused, divided among threads and cut into tiles."""

from ..machine import Target
from .kernels import Fusion, Kernel, Product, Step

BORROWED = ["tan", "sinh", "cosh", "exp2", "log2", "log10", "cbrt"]
BORROWED += ["arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"]
"""The ufuncs for which native code calls NumPy's loop or the C library."""

_CYCLES = {
    **dict.fromkeys(BORROWED, 200),
    **dict.fromkeys(("power", "float_power"), 50),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "logaddexp", "logaddexp2"), 12),
    **dict.fromkeys(("tanh", "sin", "cos", "hypot", "fmod"), 12),
    **dict.fromkeys(("divide", "sqrt"), 4),
    "tanh_slope": 2,  # beside its tanh
}


def step_cycles(step: Step) -> float:
    """For one vector."""
    if step.name in ("floor_divide", "remainder"):
        return 16 if step.dtype.kind == "f" else 200
    return _CYCLES.get(step.name, 0.5)


def kernel_cycles(kernel: Kernel, target: Target) -> float:
    vectors = kernel.size / target.lanes(kernel.writes[0].buffer.dtype)
    if isinstance(kernel, Fusion):
        return vectors * (len(kernel.accesses) + sum(map(step_cycles, kernel.steps)))
    return vectors / 2 if isinstance(kernel, Product) else 4 * kernel.size
