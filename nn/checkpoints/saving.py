"""What goes into a checkpoint."""

import json
from pathlib import Path
from typing import Any

import autograd_lite as ag

from .. import draws
from ..module import Module
from ..optim import Optimizer
from ..state import State, values_of
from . import architecture, files, values
from .layout import (
    CONTENTS,
    GENERATOR,
    Models,
    Optimizers,
    PathLike,
    Record,
    by_name,
    fingerprints,
    holders,
    keys_of,
    model_prefix,
    optimizer_prefix,
    outside_of,
    prefixed,
)


def save(
    path: PathLike, model: Models, optimizer: Optimizers = None, *, metadata: Any = None
) -> None:
    """Write the model, and with an optimizer all that it takes to resume bit for bit.

    Each of the two may be a dict of several, by name. `metadata` is any plain data, such as class
    names. The file at `path` is replaced in one step, so a kill or a full disk leaves the old one.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> nn.save(path, nn.Linear(2, 3), metadata={"classes": ["ant", "bee", "cat"]})
    >>> nn.load(path)
    Linear(2, 3)  # 9 parameters
    """
    models, optimizers = by_name(path, model, Module), by_name(path, optimizer, Optimizer)
    if not models:
        raise TypeError("The arguments are (path, model), but there is no model to save.")
    try:
        contents = {"models": {}, "optimizers": {}, "metadata": values.encoded(metadata)}
    except TypeError as error:
        raise TypeError(f"metadata must be plain data, but {error}.") from None
    arrays: State = {}
    keys = keys_of(models)
    for name, module in models.items():
        arrays |= prefixed(model_prefix(name), module.state_dict())
        contents["models"][name] = _model_record(module, keys)
    for name, each in optimizers.items():
        state = each.state_dict() | values_of(outside_of(each, keys))
        arrays |= prefixed(optimizer_prefix(name), state)
        arrays[GENERATOR] = ag.random.get_state()
        contents["optimizers"][name] = {
            "class": type(each).__name__,
            "parameters": [keys.get(id(parameter)) for parameter in each.parameters],
            "attributes": values.attributes_of(each, ["nonzero"]),
        }
    files.write(Path(path).resolve(), arrays, {CONTENTS: json.dumps(contents)})


def _model_record(model: Module, keys: dict[int, str]) -> Record:
    modules, stored = model.named_modules(), model._stored_values()
    own = {}
    for name, holder in holders(model).items():
        ours = [*holder._layer_arguments(), "_training"] if isinstance(holder, Module) else []
        own[name] = values.attributes_of(holder, ours)
    generators = draws.generators(model)
    return {
        "architecture": architecture.describe(model, keys),
        "arrays": [name for name, item in stored.items() if not isinstance(item, ag.Tensor)],
        "attributes": {name: found for name, found in own.items() if found},
        "unsaved": fingerprints(model),
        "trained": [name for name, tensor in model.named_tensors() if tensor.requires_grad],
        "eval": [name for name, module in modules if not module._training],
        "generators": {k: values.encoded(draws.get_state(v)) for k, v in generators.items()},
    }
