"""How a checkpoint goes back into models and optimizers."""

import contextlib
import copy
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np

import autograd_lite as ag

from .. import draws
from ..members import mirror_items, replace_members
from ..module import Module
from ..optim import Optimizer
from ..state import MISSING, Problems, Skipped, State, mismatches, refuse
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

_UNFIT = "was saved as data of another kind. Start it from a value of the saved one's class"
_NO_GENERATOR = "was a random generator in the saved one. Make it in __init__"
_UNSAVED = (
    "had other values in the saved one{}, and a checkpoint cannot hold them. Build it with the "
    "same ones, or keep them in the module's attributes, as arrays, numbers, dicts or dataclasses "
    "with no slots"
)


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
    models, optimizers = by_name(path, model, Module), by_name(path, optimizer, Optimizer)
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
            plan.add_optimizer(name, each, contents["optimizers"], models)
    if strict:
        refuse(plan.problems, str(path))
    for step in plan.steps + plan.checks:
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
    if CONTENTS not in text:
        return arrays, {"models": {"": {}}, "optimizers": optimizers, "metadata": None}
    with _understood(path):
        return arrays, json.loads(text[CONTENTS])


def _build(path: PathLike, arrays: State, contents: Record) -> dict[str, Module]:
    with _understood(path):
        nodes = {name: record.get("architecture") for name, record in contents["models"].items()}
        obstacles = [node.get("foreign") if node else "only weights" for node in nodes.values()]
        if not any(obstacles):
            return architecture.build(nodes, arrays)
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
        self.checks: list[Callable[[], Any]] = []  # for after the steps

    def _later(self, function: Callable[..., Any], *args: Any) -> None:
        self.steps.append(functools.partial(function, *args))

    def _under(self, prefix: str) -> State:
        others = () if prefix else ("optimizer/", "optimizers/", GENERATOR)
        names = [k for k in self._arrays if k.startswith(prefix) and not k.startswith(others)]
        return {name.removeprefix(prefix): self._arrays[name] for name in names}

    def add_model(self, name: str, model: Module, records: Record, resuming: bool) -> None:
        if name not in records:
            self.problems[f"the model {name}".strip()] = _not_among(records, "model")
            return
        prefix = model_prefix(name)
        problems = self._add(model, self._under(prefix), records[name], resuming)
        self.problems |= prefixed(prefix, problems)

    def _add(self, model: Module, state: State, record: Record, resuming: bool) -> Problems:
        """Plan to load one model: first its arrays, and if all of those fit, everything else."""
        modules, remainder = dict(model.named_modules()), Remainder(model)
        buffers = record.get("buffers", ())
        for key in [*record.get("arrays", ()), *buffers]:  # one that was set after __init__
            owner, _, attribute = key.rpartition(".")
            if owner in modules and (
                values.is_free(modules[owner], attribute)
                or attribute in values.attributes_of(modules[owner])
            ):
                value = ag.tensor(state.pop(key)) if key in buffers else state.pop(key)
                self._later(vars(modules[owner]).update, {attribute: value})
        hidden = {key: state.pop(key) for key in list(state) if key.startswith("hidden/")}
        state = model._under_first_names(state)
        problems = model._state_mismatches(state, lenient=self._strict and not record)
        for owner, saved in record.get("attributes", {}).items():  # not missing, but simple data
            for name in saved:
                problems.pop(f"{owner}.{name}".removeprefix("."), None)
        fitting = {key: state[key] for key in state.keys() - problems}
        self.steps.insert(0, lambda: model._take_state(fitting))
        if resuming:  # what that leaves unequal, `_take_state` replaces
            self.steps.insert(0, lambda: _refill_arrays(model, fitting))
        if problems or not record:  # with other shapes, a number such as a width would be wrong
            owners = attribute_owners(model) if record and not self._strict else {}
            for owner, part in owners.items():
                changes, _ = values.changes_to(part, record["attributes"].get(owner, {}))
                problems |= {f"{owner}.{key}".removeprefix("."): "was skipped" for key in changes}
            return problems
        problems = mismatches(remainder.tensors, hidden)
        for key in hidden.keys() - problems:
            self._later(remainder.tensors[key].assign, hidden[key])
        for key, digest in record["unsaved"].items():
            if remainder.digests.get(key) != digest:
                names = ", ".join(list(dict.fromkeys(remainder.names.get(key, ())))[:8])
                problems[key] = _UNSAVED.format(names and f" (it reads {names})")
        problems |= dict.fromkeys(
            _differing(record.get("shared", {}), remainder.shared), _UNSAVED.format("")
        )
        if watched := {k: x for k, x in record.get("noted", {}).items() if k not in problems}:
            others = list(map(str, record["other_reads"]))
            self.checks.append(functools.partial(_warn_of_changes, model, watched, others))
        problems |= architecture.differences(model, record["layers"])
        problems |= self._add_attributes(model, record, resuming, remainder.keys)
        if resuming:
            problems |= self._resume(model, record, remainder.generators)
        return problems

    def _add_attributes(
        self, model: Module, record: Record, resuming: bool, read: set[Any]
    ) -> Problems:
        owners = attribute_owners(model)
        problems = dict.fromkeys(record["attributes"].keys() - owners, _UNFIT)
        refilled: set[int] | None = set() if resuming else None
        for owner, part in owners.items():
            saved = record["attributes"].get(owner, {})
            if resuming and type(part).__module__ == "argparse":  # the rest is for this run
                saved = {key: saved[key] for key in saved if key in read}
            changes, unfit = values.changes_to(part, saved)
            for name in simple_attributes(part).keys() - saved if isinstance(part, Module) else ():
                if hasattr(type(part), name):  # the saved one had the class's value
                    self._later(vars(part).pop, name)
            problems |= {f"{owner}.{key}".removeprefix("."): _UNFIT for key in unfit}
            if changes:
                self._later(_update, model, owner, changes, refilled)
        for name, now in orders_of(owners).items():
            then = record.get("orders", {}).get(name, now)
            if [key for key in now if key in then] != [key for key in then if key in now]:
                problems[name] = f"has its keys in another order than the saved one: {then}"
        return problems

    def _resume(self, model: Module, record: Record, generators: dict[str, Any]) -> Problems:
        trained, in_eval = set(record["trained"]), set(record["eval"])
        for name, tensor in model.named_tensors():
            self._later(
                setattr, tensor, "requires_grad", name in trained and tensor.dtype.kind == "f"
            )
        for name, module in model.named_modules():
            self._later(setattr, module, "_training", name not in in_eval)
            for key, rate in record.get("rates", {}).get(name, {}).items():
                if key in module._layer_arguments():
                    self._later(setattr, module, key, float(rate))
        for name, generator in generators.items():
            if name in record["generators"]:
                state = values.decoded(record["generators"][name])
                draws.set_state(copy.deepcopy(generator), state)  # which raises if it is unfit
                self._later(draws.set_state, generator, state)
        return dict.fromkeys(record["generators"].keys() - generators, _NO_GENERATOR)

    def add_optimizer(
        self, name: str, optimizer: Optimizer, records: Record, models: dict[str, Module]
    ) -> None:
        title, record = f"the optimizer {name}".strip(), records.get(name)
        if record is None:
            self.problems[title] = _not_among(records, "optimizer")
            return
        if record["class"] != type(optimizer).__name__:
            self.problems[title] = f"was {record['class']}, not {type(optimizer).__name__}"
            return
        prefix, keys = optimizer_prefix(name), keys_of(models)
        state = self._under(prefix)
        saved = {key: state.pop(key) for key in list(state) if key.startswith("parameters.")}
        extras = {k.removeprefix(EXTRAS): state.pop(k) for k in list(state) if k.startswith(EXTRAS)}
        gradients = {key: state.pop(key) for key in accumulating(optimizer) if key in state}
        outside = {k: v for k, v in outside_of(optimizer, keys).items() if k in saved}
        saved = {key: saved[key] for key in outside}
        problems = prefixed(prefix, optimizer.mismatches(state) | mismatches(outside, saved))
        pending = {key: p for key, p in accumulating(optimizer).items() if key in gradients}
        problems |= prefixed(prefix, mismatches(pending, gradients))
        generator = {GENERATOR: self._arrays[GENERATOR]}
        problems |= mismatches({GENERATOR: ag.tensor(ag.random.get_state())}, generator)
        # Parameters of one shape in another order would fit, and get each other's state.
        now = [keys.get(id(parameter)) for parameter in optimizer.parameters]
        for key, then in zip(now, record.get("parameters", ()), strict=False):
            if key and then and key != then and not problems:
                problems[title] = f"has {key} where the saved one has {then}"
        self.problems |= problems
        if not problems:
            self._later(optimizer.load_state_dict, state)
            if "extras" in record:
                own = optimizer._extras()
                self.problems |= prefixed(prefix, self._add(own, extras, record["extras"], True))
                self._later(optimizer._take_extras, own)
            self._later(ag.random.set_state, generator[GENERATOR])
            self._later(optimizer._step_cache.pop, "still", None)
            if "still" in record:
                still = [x for key, x in modules_of(models).items() if key in record["still"]]
                self._later(optimizer._step_cache.update, {"still": still})
            for key, parameter in outside.items():
                self._later(parameter.assign, saved[key])
            for key, p in accumulating(optimizer).items():
                gradient = ag.tensor(gradients[key], dtype=p.dtype) if key in gradients else None
                self._later(setattr, p, "grad", gradient)


def _differing(saved: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in now if saved.get(name, now[name]) != now[name]]


def _warn_of_changes(model: Module, saved: dict[str, str], others: list[str]) -> None:
    """A global, or a rate that only `make_optimizer` reads, may have been changed on purpose."""
    if changed := _differing(saved, noted(model, others)):
        warnings.warn(
            f"The model's methods read {', '.join(changed[:8])}, which had other values when it "
            "was saved. If predictions depend on them, set them as they were, or keep them as "
            "numbers or arrays in attributes of the model, which are saved.",
            stacklevel=3,
        )


def _refill_arrays(model: Module, state: State) -> None:
    """A callback may share an array with the model, or reach it through a view."""
    for name, old in model._stored_values().items():
        new = state.get(name)
        fits = new is not None and (old.shape, old.dtype) == (new.shape, new.dtype)
        if fits and isinstance(old, np.ndarray) and old.flags.writeable:
            old[...] = new


def _update(model: Module, name: str, changes: dict[str, Any], refilled: set[int] | None) -> None:
    """The user may hold a dict or a record too, and so it is replaced by a changed copy.

    But a run that resumes refills it, since a callback may go on changing it. Nobody changes a
    frozen record.
    """
    old = attribute_owners(model)[name]
    if getattr(getattr(type(old), "__dataclass_params__", None), "frozen", False):
        refilled = None
    new = old if refilled is not None or isinstance(old, Module) else copy.copy(old)
    entries = values.entries_of(new)
    if refilled is not None:
        changes = {key: values.refill(entries.get(key), x, refilled) for key, x in changes.items()}
    entries.update(changes)
    mirror_items(new, old, changes)
    if new is not old:
        replace_members(model.modules(), {id(old): new})


def _not_among(records: Record, what: str) -> str:
    if not records:
        return f"{MISSING}: the file has no {what}"
    held = f"one {what}, with no name" if "" in records else f"a dict of {list(records)}"
    return f"{MISSING}: the file has {held}"
