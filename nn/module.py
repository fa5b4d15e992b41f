"""A module is an object that holds tensors, and whose `forward` computes with them."""

import textwrap
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

import autograd_lite as ag

from .state import State, mismatches, refuse, restore, snapshot


class Parameter(ag.Tensor):
    """A tensor that a module learns. It starts as a copy of `data`.

    >>> nn.Parameter([1, 2])
    tensor([1., 2.], requires_grad=True)
    """

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True, dtype: Any = None) -> None:
        super().__init__(data.detach() if isinstance(data, ag.Tensor) else data, True, dtype)
        self.requires_grad = requires_grad


class Module:
    """The base of every layer and model: set attributes in `__init__`, and write `forward`.

    Parameters and modules are found in attributes, and inside lists, tuples and dicts there.
    Any other Tensor held that way is saved with the model, but not trained.

    >>> class Residual(nn.Module):
    ...     def __init__(self):
    ...         self.layers = [nn.Linear(3, 8), nn.Linear(8, 3)]
    ...     def forward(self, x):
    ...         return x + self.layers[1](np.tanh(self.layers[0](x)))
    >>> list(Residual().state_dict())
    ['layers.0.weight', 'layers.0.bias', 'layers.1.weight', 'layers.1.bias']
    """

    training = True

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, x).")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    def _members(self) -> Mapping[str, Any]:
        return vars(self)

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and every module in it, each once."""
        return [(name, item) for name, item in _walk(self, "", {}) if isinstance(item, Module)]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_tensors(self) -> list[tuple[str, ag.Tensor]]:
        """All that `state_dict` saves: parameters, and state such as running means."""
        found = _walk(self, "", {})
        return [
            (name, item) for name, item in found if isinstance(item, ag.Tensor) and item.is_leaf
        ]

    def named_parameters(self) -> list[tuple[str, ag.Tensor]]:
        """Each parameter once, frozen or not, under the first name by which it is reached."""
        found = self.named_tensors()
        return [(name, t) for name, t in found if isinstance(t, Parameter) or t.requires_grad]

    def parameters(self) -> list[ag.Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, here and in every module inside."""
        for module in self.modules():
            module.training = bool(mode)
        return self

    def eval(self) -> Self:
        """Switch dropout and batch statistics off."""
        return self.train(False)

    def freeze(self, frozen: bool = True) -> Self:
        """Stop training these parameters. `freeze(False)` starts again."""
        for parameter in self.parameters():
            parameter.requires_grad = not frozen
            parameter.grad = None
        return self

    def state_dict(self) -> State:
        """A copy of every tensor as an ndarray, by name. Later training does not change it."""
        return snapshot(dict(self.named_tensors()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy all of `state` into the tensors, or raise with every mismatch and change nothing."""
        tensors = dict(self.named_tensors())
        refuse(mismatches(tensors, state), "The state")
        restore(tensors, state)

    def _describe(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        return _outline(self, {id(self): self})


def _walk(value: Any, name: str, seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    """Every module and tensor in `value`, depth first, with its dotted name."""
    seen[id(value)] = value
    if isinstance(value, (Module, ag.Tensor)):
        yield name, value
    for key, item in _items(value):
        if isinstance(item, (Module, ag.Tensor, dict, list, tuple)) and id(item) not in seen:
            yield from _walk(item, f"{name}.{key}" if name else str(key), seen)


def _items(value: Any) -> Any:
    if isinstance(value, Module):
        return value._members().items()
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, (list, tuple)) else ()


def _children(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in _items(value):
        if isinstance(item, Module) or (callable(item) and str(key).isdigit()):
            yield f"{prefix}{key}", item
        else:
            yield from _children(item, f"{prefix}{key}.")


def _outline(module: Module, outer: dict[int, Module]) -> str:
    lines = ""
    for name, child in _children(module):
        if isinstance(child, Module) and id(child) not in outer:
            lines += f"{name}: {_outline(child, {**outer, id(child): child})}\n"
        else:
            lines += f"{name}: {getattr(child, '__name__', type(child).__name__)}\n"
    inside = f"\n{textwrap.indent(lines, '  ')}" if lines else module._describe()
    parameters = module.parameters()
    total = sum(parameter.size for parameter in parameters)
    frozen = sum(parameter.size for parameter in parameters if not parameter.requires_grad)
    count = f"  # {total:,} parameters" if total else ""
    return f"{type(module).__name__}({inside}){count}{f', {frozen:,} frozen' if frozen else ''}"


def float_dtype(model: Any) -> np.dtype[Any] | None:
    """The widest dtype among the model's parameters, or None if it has none."""
    dtypes = {p.dtype for p in model.parameters()} if isinstance(model, Module) else set()
    return np.result_type(*dtypes) if dtypes else None


@contextmanager
def in_mode(model: Any, training: bool) -> Iterator[None]:
    """Train or eval mode for a while. Afterwards each module is back in its own mode."""
    modules = model.modules() if isinstance(model, Module) else []
    changed = [module for module in modules if module.training != training]
    try:
        for module in changed:
            module.training = training
        yield
    finally:
        for module in changed:
            module.training = not training


_substituting = threading.RLock()


def call(model: Module, parameters: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
    """`model(*inputs)` with some or all of its tensors replaced, by name, for the transforms.

    The model holds the substitutes while it runs, so another thread should not use it meanwhile.

    >>> model = nn.Linear(2, 1)
    >>> total = lambda parameters: nn.call(model, parameters, [[3.0, 4.0]]).sum()
    >>> ag.grad(total)(model.state_dict())["weight"]
    array([[3., 4.]], dtype=float32)
    """
    with _substituting:
        tensors = dict(model.named_tensors())
        substitutes = {}
        for name, value in dict(parameters).items():
            if name not in tensors:
                raise ValueError(f"The model has no {name!r}. It has {', '.join(tensors)}.")
            substitute = substitutes[id(tensors[name])] = ag.astensor(value)
            if substitute.shape != tensors[name].shape:
                raise ValueError(
                    f"{name} has shape {substitute.shape}, but must have shape "
                    f"{tensors[name].shape}."
                )
        swaps = [
            (module, name, value, new)
            for module in model.modules()
            for name, value in vars(module).items()
            if (new := _substituted(value, substitutes)) is not value
        ]
        try:
            for module, name, _, new in swaps:
                setattr(module, name, new)
            return model(*inputs, **options)
        finally:
            for module, name, value, _ in swaps:
                setattr(module, name, value)


def _substituted(value: Any, substitutes: dict[int, ag.Tensor]) -> Any:
    """`value` with its tensors replaced. A container that holds none is returned as it is."""
    if not isinstance(value, dict | list | tuple):
        return substitutes.get(id(value), value)
    items = {key: _substituted(item, substitutes) for key, item in _items(value)}
    if all(item is value[key] for key, item in items.items()):
        return value
    if isinstance(value, dict):
        return items
    return getattr(value, "_make", type(value))(items.values())
