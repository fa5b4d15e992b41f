"""What to say when someone uses a PyTorch attribute on a Tensor."""

from typing import Any

from .core import Tensor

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
    **{x: f"np.{x}(t)" for x in ("exp", "log", "log1p", "sqrt", "abs", "square", "sign", "tanh")},
    **{x: f"np.{x}(t)" for x in ("sin", "cos", "floor", "ceil", "isnan")},
}


class _Advice:
    """An attribute that only raises, with our spelling. A `__getattr__` would slow all others."""

    def __init__(self, name: str) -> None:
        self._message = f"A Tensor has no attribute {name!r}. Write {_OURS[name]}"

    def __get__(self, tensor: object, *_: object) -> "_Advice":
        if tensor is None:
            return self
        raise AttributeError(self._message)


for _name in _OURS:
    setattr(Tensor, _name, _Advice(_name))
_refuse: Any = _Advice("data").__get__
Tensor.data = property(_refuse, _refuse)  # type: ignore[attr-defined]
