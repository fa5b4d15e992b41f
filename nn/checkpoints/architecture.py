"""A model of our own layers as data, from which it can be built with no code of the user's."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

import autograd_lite as ag

from .. import init, layers
from ..layers import MLP, Concatenate, Sequential
from ..members import walk
from ..module import Module, children
from ..state import Problems, State

Node = dict[str, Any]
Supply = Callable[[str, type[ag.Tensor]], ag.Tensor]  # the tensor of a key, and of this class

_CHAINS = {kind.__name__: kind for kind in (Sequential, MLP, Concatenate)}
_LAYERS = {name: getattr(layers, name) for name in layers.__all__ if name not in _CHAINS}
_OUR_FUNCTIONS = "relu sigmoid softplus erf softmax log_softmax"
_FUNCTIONS = {f"ag.{name}": getattr(ag, name) for name in _OUR_FUNCTIONS.split()} | {
    f"np.{f.__name__}": f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin == 1
}
_FUNCTION_NAMES = {id(function): name for name, function in _FUNCTIONS.items()}
_RATES = ("p", "dropout", "momentum")
_TRAINING_ONLY = ("dropout", "momentum", "padding_idx")


class _Foreign(Exception):
    """A part of a model that only the user's code can build."""


def describe(model: Module, keys: dict[int, str]) -> Node:
    """`keys` has each tensor's key in the file, by its id. Gives {"foreign": why} if need be."""
    tensors = {keys[id(tensor)]: tensor for _, tensor in model.named_tensors()}
    try:
        node = _described(model, keys, {})
        # What was done to a layer after it was built shows in a model built from the description.
        if _outline(_built(node, lambda key, _: tensors[key], [])) == _outline(model):
            return node
    except _Foreign as error:
        return {"foreign": str(error)}
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    return {"foreign": "a layer that was altered after it was built"}


def _outline(model: Module) -> list[tuple[str, Any]]:
    parts = [(k, v) for k, v in walk(model) if isinstance(v, ag.Tensor) or callable(v)]
    return [(name, type(part) if isinstance(part, Module) else id(part)) for name, part in parts]


def _described(part: Any, keys: dict[int, str], numbers: dict[int, int]) -> Node:
    """A module that comes again is given by its number, in the order in which they are finished."""
    name = type(part).__name__
    if id(part) in numbers:
        return {"same": numbers[id(part)]}
    if _CHAINS.get(name) is type(part):
        node: Node = {"class": name, "layers": [_described(layer, keys, numbers) for layer in part]}
    elif _LAYERS.get(name) is type(part):
        tensors = [keys[id(tensor)] for _, tensor in part.named_tensors()]
        node = {"class": name, "settings": part._layer_arguments(), "tensors": tensors}
    elif id(part) in _FUNCTION_NAMES:
        return {"function": _FUNCTION_NAMES[id(part)]}
    else:
        what = "class" if isinstance(part, Module) else "function"
        raise _Foreign(f"the {what} {getattr(part, '__qualname__', name)}")
    numbers[id(part)] = len(numbers)
    return node


def layers_of(model: Module) -> dict[str, str | None]:
    """Each layer as far as it decides a prediction, or None for one of the user's own."""
    parts: dict[str, Any] = {"": model}
    for prefix, module in model.named_modules():
        prefix = f"{prefix}." if prefix else ""
        parts |= children(module, prefix)
        parts |= {prefix + key: x for key, x in vars(module).items() if _is_function(x)}
    return {name: _label(part) for name, part in parts.items()}


def training_settings(model: Module) -> dict[str, dict[str, float]]:
    """Those arguments of our layers that a callback may change as training goes on."""
    found = {
        name: {
            k: v for k, v in x._layer_arguments().items() if k in _RATES and isinstance(v, float)
        }
        for name, x in model.named_modules()
    }
    return {name: settings for name, settings in found.items() if settings}


def _is_function(part: Any) -> bool:
    """A wrapper such as `ag.checkpoint(block)` is none, since it changes no prediction."""
    return id(part) in _FUNCTION_NAMES or (
        isinstance(part, FunctionType) and not hasattr(part, "__wrapped__")
    )


def _label(part: Any) -> str | None:
    """`np.tanh` and `nn.Tanh()` are the same layer."""
    if id(part) in _FUNCTION_NAMES:
        return _FUNCTION_NAMES[id(part)].partition(".")[2]
    if _is_function(part):
        return f"the function {part.__name__}"
    kind = next((kind for kind in type(part).__mro__ if kind in _LAYERS.values()), None)
    if kind is None:
        return None
    if kind in (layers.Dropout, layers.Identity):
        return "identity"
    settings = [f"{k}={v!r}" for k, v in part._layer_arguments().items() if k not in _TRAINING_ONLY]
    return kind.__name__.lower() + (f"({', '.join(settings)})" if settings else "")


def differences(model: Module, saved: dict[str, str | None]) -> Problems:
    """In a chain, a layer that only one side has counts too."""
    present, problems = layers_of(model), {}
    for name in saved | present:
        absent = "identity" if name.rpartition(".")[2].isdigit() else None
        now, then = present.get(name, absent), saved.get(name, absent)
        if now and then and now != then:
            now, then = present.get(name, "missing"), saved.get(name, "no layer")
            problems[name or "the model"] = f"is {now}, but was saved as {then}"
    return problems


def build(nodes: dict[str, Node], arrays: State) -> dict[str, Module]:
    """The models, around the file's own arrays: so no description can make them any larger."""
    tensors: dict[str, ag.Tensor] = {}

    def supply(key: str, kind: type[ag.Tensor]) -> ag.Tensor:
        if key not in tensors:
            tensors[key] = kind(arrays[key])
        return tensors[key]

    return {name: _built(node, supply, []) for name, node in nodes.items()}


def _built(node: Node, supply: Supply, finished: list[Module]) -> Any:
    if "same" in node:
        return finished[node["same"]]
    if "function" in node:
        return _FUNCTIONS[node["function"]]
    if node["class"] in _CHAINS:
        module: Any = object.__new__(_CHAINS[node["class"]])
        Sequential.__init__(module, *[_built(inner, supply, finished) for inner in node["layers"]])
    else:
        keys = iter(node["tensors"])

        def next_tensor(shape: init.Shape, kind: type[ag.Tensor]) -> ag.Tensor:
            key = next(keys, None)
            if key is None or (tensor := supply(key, kind)).shape != shape:
                raise ValueError(f"a {node['class']} needs shape {shape}, and the file has none")
            return tensor

        token = init.supplier.set(next_tensor)
        try:
            module = _LAYERS[node["class"]](**node["settings"])
        finally:
            init.supplier.reset(token)
    finished.append(module)
    return module
