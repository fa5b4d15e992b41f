"""What goes into a checkpoint."""

import json
from pathlib import Path
from typing import Any

import autograd_lite as ag

from .. import draws
from ..holding import running
from ..module import Module
from ..optim import Optimizer
from ..state import State, values_of
from . import architecture, files, values
from .layout import (
    CONTENTS,
    EXTRAS,
    GENERATOR,
    Models,
    Optimizers,
    PathLike,
    Record,
    accumulating,
    attribute_owners,
    by_name,
    keys_of,
    model_prefix,
    modules_of,
    optimizer_prefix,
    orders_of,
    outside_of,
    prefixed,
    simple_attributes,
)
from .remainder import Remainder, noted


def save(
    path: PathLike, model: Models, optimizer: Optimizers = None, *, metadata: Any = None
) -> None:
    """Write the model, and with an optimizer all that it takes to resume bit for bit.

    Each of the two may be a dict of several, by name. `metadata` is any simple data, such as class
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
        values.decoded(contents["metadata"])
    except values.NoExample as error:
        raise TypeError(f"metadata must be simple data, but a {error} needs its class.") from None
    except TypeError as error:
        raise TypeError(f"metadata must be simple data, but {error}.") from None
    arrays: State = {}
    keys = keys_of(models)
    for name, module in models.items():
        state, record = _saved(module)
        arrays |= prefixed(model_prefix(name), state)
        contents["models"][name] = record | {"architecture": architecture.describe(module, keys)}
    for name, each in optimizers.items():
        extras, record = _saved(each._extras())
        state = each.state_dict() | values_of(outside_of(each, keys)) | prefixed(EXTRAS, extras)
        state |= values_of({k: p.grad for k, p in accumulating(each).items() if p.grad is not None})
        arrays |= prefixed(optimizer_prefix(name), state)
        arrays[GENERATOR] = ag.random.get_state()
        contents["optimizers"][name] = {
            "class": type(each).__name__,
            "parameters": [keys.get(id(parameter)) for parameter in each.parameters],
            "extras": record,
        }
        if (holding := running.get()) and holding.optimizer is each:  # a callback is saving
            still = set(map(id, holding.next_still()))
            contents["optimizers"][name]["still"] = [
                key for key, module in modules_of(models).items() if id(module) in still
            ]
    files.write(Path(path).resolve(), arrays, {CONTENTS: json.dumps(contents)})


def _saved(model: Module) -> tuple[State, Record]:
    modules, stored = dict(model.named_modules()), model._stored_values()
    owners, parameters = attribute_owners(model), dict(model.named_parameters())
    own = {name: simple_attributes(owner) for name, owner in owners.items()}
    remainder = Remainder(model)
    # What `forward` has left in a module is saved alike, whether or not it has a graph.
    left = {k: x for k, x in model._computed().items() if k.rpartition(".")[0] in modules}
    left = {name: tensor for name, tensor in left.items() if tensor.dtype.kind == "f"}
    return model.state_dict() | values_of(remainder.tensors | left), {
        "layers": architecture.layers_of(model),
        "arrays": [name for name, item in stored.items() if not isinstance(item, ag.Tensor)],
        "buffers": [*[name for name, _ in model.named_tensors() if name not in parameters], *left],
        "attributes": {name: found for name, found in own.items() if found},
        "orders": orders_of(owners),
        "rates": architecture.training_settings(model),
        "unsaved": remainder.digests,
        "shared": remainder.shared,
        "other_reads": sorted(remainder.others),
        "noted": noted(model, remainder.others, remainder),
        "trained": [name for name, tensor in model.named_tensors() if tensor.requires_grad],
        "eval": [name for name, module in modules.items() if not module._training],
        "generators": {
            k: values.encoded(draws.get_state(v)) for k, v in remainder.generators.items()
        },
    }
