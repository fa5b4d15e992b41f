"""Running a model on other tensors than its own, unseen by whoever else is using it."""

import copy
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MethodType
from typing import Any

import autograd_lite as ag

from .members import Replacements, bound, replace_members
from .module import Module


def call(model: Module, parameters: Mapping[str, Any], *inputs: Any, **options: Any) -> Any:
    """`model(*inputs)` with some or all of its `state_dict` replaced, for the transforms.

    What the model updates, such as a running mean, is updated in a substitute that is a Tensor.
    An ndarray is left as it is.

    >>> model = nn.Linear(2, 1)
    >>> total = lambda parameters: nn.call(model, parameters, [[3.0, 4.0]]).sum()
    >>> ag.grad(total)(model.state_dict())["weight"]
    array([[3., 4.]], dtype=float32)
    """
    held, substitutes = model._stored_values(), {}
    for name, value in dict(parameters).items():
        if name not in held:
            raise ValueError(f"The model has no {name!r}. It has {', '.join(held)}.")
        old, new = held[name], ag.astensor(value)
        if not isinstance(old, ag.Tensor):  # `grad` makes floats of an array of indices
            new = value if new.dtype.kind == old.dtype.kind else new.astype(old.dtype)
        elif new.shape != old.shape:
            raise ValueError(f"{name} has shape {new.shape}, but must have shape {old.shape}.")
        substitutes[id(old)] = new
    with twin_of(model, substitutes) as twin:
        return twin(*inputs, **options)


@contextmanager
def twin_of(model: Module, substitutes: Replacements) -> Iterator[Module]:
    """A shallow copy of every module, with the substitutes in place.

    Afterwards the model gets the attributes that its twin has set, such as a `self.penalty`.
    """
    pairs = [(module, copy.copy(module)) for module in model.modules()]
    known = substitutes | {id(module): twin for module, twin in pairs}
    replace_members([twin for _, twin in pairs], known)
    for module, twin in pairs:
        twin._training = module.training
        # A `forward` may be jitted, or name a layer as a global. One that is static has no `self`.
        if isinstance(module.forward, MethodType | functools.partial):
            vars(twin).setdefault("forward", bound(type(module).forward, twin, known))
    before = [dict(vars(twin)) for _, twin in pairs]
    try:
        yield pairs[0][1]
    finally:
        for (module, twin), old in zip(pairs, before, strict=True):
            for name, value in vars(twin).items():
                shared = name not in old or old[name] is vars(module).get(name)
                if shared and name != "forward" and value is not old.get(name, twin):
                    vars(module)[name] = value
            vars(twin).pop("forward", None)  # a cycle, which would keep the substitutes alive
