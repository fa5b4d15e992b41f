"""What to say about an attribute that a Tensor lacks."""

import numpy as np

_OURS = {
    "data": "t.detach() to read, or t.assign(values) to write",
    "view": "t.reshape(shape) for a new shape, or t.real and t.imag for the parts",
    "unsqueeze": "np.expand_dims(t, axis)",
    "clamp": "t.clip(low, high)",
    "clone": "t.copy()",
    "permute": "t.transpose(axes)",
    "expand": "np.broadcast_to(t, shape)",
    "t": "t.T",
    "dim": "t.ndim",
    "numel": "t.size",
    "float": "t.astype(np.float32)",
    "double": "t.astype(np.float64)",
    "long": "t.astype(np.int64)",
    "to": "t.astype(dtype)",
    "pow": "t ** p",
    "mm": "a @ b",
    "norm": "np.linalg.norm(t)",
    "gather": "np.take_along_axis(t, index, axis)",
    "masked_fill": "np.where(mask, value, t)",
    "requires_grad_": "t.requires_grad = True",
    "zero_": "t.assign(0)",
    "copy_": "t.assign(values)",
    "add_": "t += u",
    "mul_": "t *= u",
    **dict.fromkeys(("cpu", "contiguous"), "just t"),
    **{x: f"ag.{x}(t)" for x in ("relu", "sigmoid", "softmax", "log_softmax", "logsumexp")},
}


def missing_attribute(tensor: object, name: str) -> AttributeError:
    message = f"{type(tensor).__name__!r} object has no attribute {name!r}"
    if name in _OURS:
        message += f". Write {_OURS[name]}."
    elif isinstance(vars(np).get(name), np.ufunc):
        message += f". Write np.{name}(t)."
    return AttributeError(message)
