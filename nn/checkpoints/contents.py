"""What goes into a checkpoint, and how it goes back into models and optimizers."""

import contextlib
import copy
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import autograd_lite as ag

from .. import draws
from ..module import Module
from ..optim import Optimizer
from ..state import MISSING, Problems, Skipped, State, mismatches, refuse, values_of
from . import architecture, files, values

PathLike = str | os.PathLike[str]
Models = Module | Mapping[str, Module]
Optimizers = Optimizer | Mapping[str, Optimizer] | None
Record = dict[str, Any]  # all that the file says of one model or optimizer, beside its arrays
Part = TypeVar("Part")

_CONTENTS, _GENERATOR = "autograd_lite_contents", "random/state"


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
    models, optimizers = _by_name(path, model, Module), _by_name(path, optimizer, Optimizer)
    if not models:
        raise TypeError("The arguments are (path, model), but there is no model to save.")
    try:
        contents = {"models": {}, "optimizers": {}, "metadata": values.encoded(metadata)}
    except TypeError as error:
        raise TypeError(f"metadata must be plain data, but {error}.") from None
    arrays: State = {}
    keys = _keys(models)
    for name, module in models.items():
        arrays |= _prefixed(_model_prefix(name), module.state_dict())
        contents["models"][name] = _model_record(module, keys)
    for name, each in optimizers.items():
        state = each.state_dict() | values_of(_outside(each, keys))
        arrays |= _prefixed(_optimizer_prefix(name), state)
        arrays[_GENERATOR] = ag.random.get_state()
        contents["optimizers"][name] = {
            "class": type(each).__name__,
            "parameters": [keys.get(id(parameter)) for parameter in each.parameters],
            "attributes": values.attributes_of(each, ["nonzero"]),
        }
    files.write(Path(path).resolve(), arrays, {_CONTENTS: json.dumps(contents)})


def _model_record(model: Module, keys: dict[int, str]) -> Record:
    modules, stored = model.named_modules(), model._stored_values()
    own = {k: values.attributes_of(v, [*v._layer_arguments(), "_training"]) for k, v in modules}
    generators = draws.generators(model)
    return {
        "architecture": architecture.describe(model, keys),
        "arrays": [name for name, item in stored.items() if not isinstance(item, ag.Tensor)],
        "attributes": {name: found for name, found in own.items() if found},
        "trained": [name for name, tensor in model.named_tensors() if tensor.requires_grad],
        "eval": [name for name, module in modules if not module._training],
        "generators": {k: values.encoded(draws.get_state(v)) for k, v in generators.items()},
    }


@overload
def load(path: PathLike) -> Any: ...
@overload
def load(
    path: PathLike, model: Models, optimizer: Optimizers = ..., *, strict: Literal[True] = ...
) -> None: ...
@overload
def load(
    path: PathLike, model: Models, optimizer: Optimizers = ..., *, strict: Literal[False]
) -> Skipped: ...
def load(
    path: PathLike,
    model: Models | None = None,
    optimizer: Optimizers = None,
    *,
    strict: bool = True,
) -> Any:
    """Read a file from `nn.save`, or from PyTorch's `safetensors.torch.save_file`, into `model`.

    With no model, build and return the saved one, or the dict of several. With an optimizer,
    restore its state too, and the frozen flags, the modes and `ag.random`. If anything does not
    fit, the error lists every such entry, and nothing has changed; `strict=False` loads what fits
    instead, and returns the names of the rest.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> nn.save(path, nn.MLP([2, 8, 3]))
    >>> nn.load(path, nn.MLP([2, 8, 5]), strict=False).mismatched_keys
    ['2.bias', '2.weight']
    """
    models, optimizers = _by_name(path, model, Module), _by_name(path, optimizer, Optimizer)
    if optimizers and model is None:
        raise TypeError("An optimizer is loaded with its model: pass that too.")
    arrays, contents = _read(path)
    if model is None:
        models = _build(path, arrays, contents)
    plan = _Plan(arrays, strict)
    with _understood(path):
        for name, module in models.items():
            plan.add_model(name, module, contents["models"], bool(optimizers) or model is None)
        for name, each in optimizers.items():
            plan.add_optimizer(name, each, contents["optimizers"], _keys(models))
    if strict:
        refuse(plan.problems, str(path))
    for step in plan.steps:
        step()
    if model is None:
        return models.get("", models)
    return None if strict else Skipped.of(plan.problems)


def load_metadata(path: PathLike) -> Any:
    """What `nn.save` was given as `metadata`, or None.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> nn.save(path, nn.Linear(2, 2), metadata={0: "no", 1: "yes"})
    >>> nn.load_metadata(path)
    {0: 'no', 1: 'yes'}
    """
    _, contents = _read(path)
    with _understood(path):
        return values.decoded(contents["metadata"])


def _read(path: PathLike) -> tuple[State, Record]:
    """Format 1, and a file from PyTorch, is read as one model with an empty record."""
    arrays, text = files.read(Path(path))
    optimizers = {"": {"class": text["optimizer"]}} if "optimizer" in text else {}
    if _CONTENTS not in text:
        return arrays, {"models": {"": {}}, "optimizers": optimizers, "metadata": None}
    with _understood(path):
        return arrays, json.loads(text[_CONTENTS])


def _build(path: PathLike, arrays: State, contents: Record) -> dict[str, Module]:
    with _understood(path):
        nodes = {name: record.get("architecture") for name, record in contents["models"].items()}
        obstacles = [node.get("foreign") if node else "only weights" for node in nodes.values()]
        if not any(obstacles):
            return _by_name(path, architecture.build(nodes, arrays), Module, unnamed=True)
    raise ValueError(
        f"{path} holds {next(filter(None, obstacles))}, so loading needs an instance. Build the "
        "model as it was, and call nn.load(path, model)."
    )


@contextlib.contextmanager
def _understood(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as e:
        raise ValueError(
            f"{path} does not describe a model that this release can load ({e!r}), so nothing was "
            "loaded. Write it with nn.save."
        ) from e


class _Plan:
    """All that a load will do, worked out before anything changes."""

    def __init__(self, arrays: State, strict: bool) -> None:
        self._arrays, self._strict = arrays, strict
        self.problems: Problems = {}
        self.steps: list[Callable[[], Any]] = []

    def _later(self, function: Callable[..., Any], *args: Any) -> None:
        self.steps.append(functools.partial(function, *args))

    def _under(self, prefix: str) -> State:
        others = () if prefix else ("optimizer/", "optimizers/", _GENERATOR)
        names = [k for k in self._arrays if k.startswith(prefix) and not k.startswith(others)]
        return {name.removeprefix(prefix): self._arrays[name] for name in names}

    def add_model(self, name: str, model: Module, records: Record, resuming: bool) -> None:
        if name not in records:
            self.problems[f"the model {name}".strip()] = _not_among(records, "model")
            return
        record, modules = records[name], dict(model.named_modules())
        state = self._under(_model_prefix(name))
        for key in record.get("arrays", ()):  # one that was set after __init__, such as a mean
            owner, _, attribute = key.rpartition(".")
            if owner in modules and values.is_free(modules[owner], attribute):
                self._later(vars(modules[owner]).update, {attribute: state.pop(key)})
        problems = model._state_mismatches(state, lenient=self._strict and not record)
        self.problems |= _prefixed(_model_prefix(name), problems)
        self.steps.insert(
            0, lambda: model._take_state({k: state[k] for k in state.keys() - problems})
        )
        if problems or not record:  # with other shapes, a number such as a width would be wrong
            return
        for owner in modules.keys() & record["attributes"].keys():
            changes = values.changes_to(modules[owner], record["attributes"][owner])
            self._later(vars(modules[owner]).update, changes)
        if resuming:
            self._resume(model, record)

    def _resume(self, model: Module, record: Record) -> None:
        trained, in_eval = set(record["trained"]), set(record["eval"])
        for name, tensor in model.named_tensors():
            self._later(
                setattr, tensor, "requires_grad", name in trained and tensor.dtype.kind == "f"
            )
        for name, module in model.named_modules():
            self._later(setattr, module, "_training", name not in in_eval)
        for name, generator in draws.generators(model).items():
            if name in record["generators"]:
                state = values.decoded(record["generators"][name])
                draws.set_state(copy.deepcopy(generator), state)  # which raises if it is unfit
                self._later(draws.set_state, generator, state)

    def add_optimizer(
        self, name: str, optimizer: Optimizer, records: Record, keys: dict[int, str]
    ) -> None:
        title, record = f"the optimizer {name}".strip(), records.get(name)
        if record is None:
            self.problems[title] = _not_among(records, "optimizer")
            return
        if record["class"] != type(optimizer).__name__:
            self.problems[title] = f"was {record['class']}, not {type(optimizer).__name__}"
            return
        prefix = _optimizer_prefix(name)
        state = self._under(prefix)
        saved = {key: state.pop(key) for key in list(state) if key.startswith("parameters.")}
        outside = {k: v for k, v in _outside(optimizer, keys).items() if k in saved}
        saved = {key: saved[key] for key in outside}
        problems = _prefixed(prefix, optimizer.mismatches(state) | mismatches(outside, saved))
        generator = {_GENERATOR: self._arrays[_GENERATOR]}
        problems |= mismatches({_GENERATOR: ag.tensor(ag.random.get_state())}, generator)
        # Parameters of one shape in another order would fit, and get each other's state.
        now = [keys.get(id(parameter)) for parameter in optimizer.parameters]
        for key, then in zip(now, record.get("parameters", ()), strict=False):
            if key and then and key != then and not problems:
                problems[title] = f"has {key} where the saved one has {then}"
        self.problems |= problems
        if not problems:
            self._later(optimizer.load_state_dict, state)
            changes = values.changes_to(optimizer, record.get("attributes", {}))
            self._later(vars(optimizer).update, changes)
            self._later(ag.random.set_state, generator[_GENERATOR])
            for key, parameter in outside.items():
                self._later(parameter.assign, saved[key])


def _not_among(records: Record, what: str) -> str:
    if not records:
        return f"{MISSING}: the file has no {what}"
    held = f"one {what}, with no name" if "" in records else f"a dict of {list(records)}"
    return f"{MISSING}: the file has {held}"


def _by_name(path: object, given: Any, kind: type[Part], unnamed: bool = False) -> dict[str, Part]:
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
    for name in parts if several and not unnamed else ():
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"A name in a checkpoint is text with no '/', not {name!r}.")
    return parts


def _model_prefix(name: str) -> str:
    return f"models/{name}/" if name else ""


def _optimizer_prefix(name: str) -> str:
    return f"optimizers/{name}/" if name else "optimizer/"


def _prefixed(prefix: str, entries: Mapping[str, Part]) -> dict[str, Part]:
    return {prefix + name: entry for name, entry in entries.items()}


def _keys(models: dict[str, Module]) -> dict[int, str]:
    """Each tensor's key in the file, by its id. One that models share has the first by name."""
    return {
        id(tensor): _model_prefix(name) + key
        for name in sorted(models, reverse=True)
        for key, tensor in models[name].named_tensors()
    }


def _outside(optimizer: Optimizer, keys: dict[int, str]) -> dict[str, ag.Tensor]:
    """The optimizer's parameters that belong to no model, such as a loss's own."""
    numbered = enumerate(optimizer.parameters)
    return {f"parameters.{number}": p for number, p in numbered if id(p) not in keys}
