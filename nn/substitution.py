"""Running a model on other tensors than its own, unseen by whoever else is using it."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MethodType
from typing import Any

import autograd_lite as ag

from .members import Replacements, bound, instructions_of, is_all_ours, replace_members
from .modes import Modes, in_modes
from .module import Module
from .samples import Arguments, run

Runner = Callable[[Callable[..., Any], Arguments], Any]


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
    with replica_of(model, substitutes) as replica:
        return replica(*inputs, **options)


def replicas_of(model: Module, substitutes: Replacements) -> list[tuple[Module, Module]]:
    """Each module, the model first, with its replica: a shallow copy that holds the substitutes
    and the other replicas, and whose own flag is the mode of this call."""
    pairs = [(module, copy.copy(module)) for module in model.modules()]
    known = substitutes | {id(module): replica for module, replica in pairs}
    replace_members([replica for _, replica in pairs], known)
    for module, replica in pairs:
        replica._training = module.training
        # A `forward` may be jitted, or name a layer as a global. One that is static has no `self`.
        if isinstance(module.forward, MethodType | functools.partial):
            vars(replica).setdefault("forward", bound(type(module).forward, replica, known))
    return pairs


@contextmanager
def replica_of(model: Module, substitutes: Replacements) -> Iterator[Module]:
    """Afterwards the model gets the attributes that its replica has set, such as `self.penalty`."""
    pairs = replicas_of(model, substitutes)
    before = [dict(vars(replica)) for _, replica in pairs]
    try:
        yield pairs[0][1]
    finally:
        for (module, replica), old in zip(pairs, before, strict=True):
            for name, value in vars(replica).items():
                is_set = name not in old or value is not old[name]
                is_substitute = name in old and old[name] is not vars(module).get(name)
                if is_set and not is_substitute and name != "forward":
                    vars(module)[name] = value
            vars(replica).pop("forward", None)  # a cycle, which would keep the substitutes alive


def enclosing(model: Callable[..., Any]) -> Module:
    """A module whose attribute `model` is this one, which may be a function around modules."""
    outer = Module()
    vars(outer)["model"] = model
    return outer


def _through_replica(model: Callable[..., Any], x: Arguments) -> Any:
    with replica_of(enclosing(model), {}) as outer:
        return run(vars(outer)["model"], x)


def runner_for(model: Callable[..., Any], modes: Modes | None) -> Runner:
    """`run`, or what does the same such that `modes` also reach threads that `forward` starts.

    Those do not share the call's context, and read the modules' own flags. So code of the user's
    gets a replica if a module minds its mode, and has a flag that differs from `modes`.
    """
    if modes is None or is_all_ours(outer := enclosing(model)):
        return run
    with in_modes(modes):
        differing = [x for x in outer.modules()[1:] if x.training != x._training]
    return _through_replica if any(_reads_training(type(x).__mro__) for x in differing) else run


@functools.lru_cache(maxsize=256)
def _reads_training(classes: tuple[type, ...]) -> bool:
    methods = [x for base in classes if base is not Module for x in vars(base).values()]
    return any(instruction.argval == "training" for instruction in instructions_of(methods))
