"""Where each part of a model or an optimizer lies in a checkpoint."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

import autograd_lite as ag

from ..members import is_record, named_items, walk
from ..module import Module
from ..optim import Optimizer
from ..optim.base import zeroes_by_itself
from . import values

PathLike = str | os.PathLike[str]
Models = Module | Mapping[str, Module]
Optimizers = Optimizer | Mapping[str, Optimizer] | None
Record = dict[str, Any]  # all that the file says of one model or optimizer, beside its arrays
Part = TypeVar("Part")

CONTENTS, GENERATOR = "autograd_lite_contents", "random/state"
EXTRAS = "extras/"  # the prefix of the arrays that a subclass of an optimizer has as attributes


def by_name(path: object, given: Any, kind: type[Part]) -> dict[str, Part]:
    """One that is given alone has the name ""."""
    several = isinstance(given, Mapping) and not isinstance(given, kind)
    parts = dict(given) if several else {} if given is None else {"": given}
    if not isinstance(path, str | os.PathLike) or not all(
        isinstance(part, kind) for part in parts.values()
    ):
        raise TypeError(
            f"The arguments are (path, model) or (path, model, optimizer), with a dict by name for "
            f"several, but got a {type(path).__name__} as the path, and a {type(given).__name__} "
            f"as the {kind.__name__}."
        )
    for name in parts if several else ():
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"A name in a checkpoint is text with no '/', not {name!r}.")
    return parts


def model_prefix(name: str) -> str:
    return f"models/{name}/" if name else ""


def optimizer_prefix(name: str) -> str:
    return f"optimizers/{name}/" if name else "optimizer/"


def prefixed(prefix: str, entries: Mapping[str, Part]) -> dict[str, Part]:
    return {prefix + name: entry for name, entry in entries.items()}


def modules_of(models: Mapping[str, Module]) -> dict[str, Module]:
    """Every module, by what the keys of its arrays start with."""
    named = [(name, dict(model.named_modules())) for name, model in models.items()]
    return {model_prefix(name) + key: x for name, modules in named for key, x in modules.items()}


def keys_of(models: dict[str, Module]) -> dict[int, str]:
    """Each tensor's key in the file, by its id. One that models share has the first by name."""
    return {
        id(tensor): model_prefix(name) + key
        for name in sorted(models, reverse=True)
        for key, tensor in models[name].named_tensors()
    }


def outside_of(optimizer: Optimizer, keys: dict[int, str]) -> dict[str, ag.Tensor]:
    """The optimizer's parameters that belong to no model, such as a loss's own."""
    numbered = enumerate(optimizer.parameters)
    return {f"parameters.{number}": p for number, p in numbered if id(p) not in keys}


def accumulating(optimizer: Optimizer) -> dict[str, ag.Tensor]:
    """The parameters whose gradients outlast a step, by the keys of those gradients."""
    parameters = optimizer.parameters if zeroes_by_itself(optimizer) else []
    return {f"gradients.{number}": parameter for number, parameter in enumerate(parameters)}


def attribute_owners(model: Module) -> dict[str, Any]:
    """The modules, and the dicts and records in them that are not saved whole, as simple data."""
    found: dict[str, Any] = {}
    for name, item in walk(model):
        mixed = isinstance(item, dict) and not values.attributes_of({"whole": item})
        if isinstance(item, Module) or is_record(item) or mixed:
            found[name] = item
    return found


def orders_of(owners: dict[str, Any]) -> dict[str, list[str]]:
    """The keys of each dict among them. A `forward` that loops over one depends on their order."""
    tables = {name: x for name, x in owners.items() if isinstance(x, dict)}
    return {name: [str(key) for key, _ in named_items(x)] for name, x in tables.items()}


def simple_attributes(owner: Any) -> dict[str, Any]:
    """Those that are saved as data. The arguments of our layers are not among them."""
    ours = [*owner._layer_arguments(), "_training"] if isinstance(owner, Module) else []
    return values.attributes_of(owner, ours)
