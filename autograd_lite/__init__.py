"""Reverse-mode automatic differentiation for NumPy."""

from . import advice, pickled_names, random  # noqa: F401 (the first two, for their effects)
from .checks import GradientError, detect_anomaly, gradcheck
from .compiler import (
    JitError,
    Jitted,
    JitWarning,
    get_num_threads,
    jit,
    set_num_threads,
    worth_compiling,
)
from .core import (
    Primitive,
    Snapshot,
    Tensor,
    UnsupportedError,
    astensor,
    enable_grad,
    is_grad_enabled,
    is_observed,
    no_grad,
    tensor,
    tree,
)
from .drawing import draw
from .ops import families
from .ops.activations import erf, log_softmax, logsumexp, relu, sigmoid, softmax, softplus
from .ops.values import check
from .transforms import (
    checkpoint,
    flatten,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    primitive,
    scan,
    value_and_grad,
    vjp,
    vmap,
    while_loop,
)

__version__ = "0.1.0"
__all__ = [
    "GradientError",
    "JitError",
    "JitWarning",
    "Jitted",
    "Primitive",
    "Snapshot",
    "Tensor",
    "UnsupportedError",
    "astensor",
    "check",
    "checkpoint",
    "detect_anomaly",
    "draw",
    "enable_grad",
    "erf",
    "families",
    "flatten",
    "get_num_threads",
    "grad",
    "gradcheck",
    "hessian",
    "hvp",
    "is_grad_enabled",
    "is_observed",
    "jacobian",
    "jit",
    "jvp",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "primitive",
    "random",
    "relu",
    "scan",
    "set_num_threads",
    "sigmoid",
    "softmax",
    "softplus",
    "tensor",
    "tree",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "worth_compiling",
]
