"""A module is an object that holds tensors, and whose `forward` computes with them."""

import copy
import inspect
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import autograd_lite as ag

from . import habits, modes
from .members import Composite, member_named, named_items, replace_members, walk
from .state import Array, Problems, Skipped, State, as_array, mismatches, refuse, values_of

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)
_switching = ContextVar("nn.switching", default=frozenset[int]())  # whose `train` is running


class _Forwarding(Protocol[_Inputs, _Output]):
    """Gives a module's call the types of its `forward`, in a user's editor."""

    def forward(self, *inputs: _Inputs.args, **options: _Inputs.kwargs) -> _Output: ...


class Parameter(ag.Tensor):
    """A tensor that a module learns. It starts as a copy of `data`.

    >>> nn.Parameter([1, 2])
    tensor([1., 2.], requires_grad=True)
    """

    __slots__ = ()

    def __init__(
        self, data: ArrayLike, requires_grad: bool = True, dtype: DTypeLike | None = None
    ) -> None:
        if type(data) is np.ndarray:
            data = np.asarray(data, order="C")  # which compiled steps can update in place
        super().__init__(data.detach() if isinstance(data, ag.Tensor) else data, True, dtype)
        self.requires_grad = requires_grad


class Module(Composite):
    """The base of every layer and model: set attributes in `__init__`, and write `forward`.

    Parameters and modules are found in attributes, in lists, tuples, dicts and dataclasses there,
    and behind wrappers such as `ag.checkpoint(block)`. Any other Tensor or ndarray held that way
    is saved with the model, but not trained.

    >>> class Residual(nn.Module):
    ...     def __init__(self):
    ...         self.layers = [nn.Linear(3, 8), nn.Linear(8, 3)]
    ...     def forward(self, x):
    ...         return x + self.layers[1](np.tanh(self.layers[0](x)))
    >>> list(Residual().state_dict())
    ['layers.0.weight', 'layers.0.bias', 'layers.1.weight', 'layers.1.bias']
    """

    _training = True
    _columns: Mapping[str, tuple[str, ...]] = {}  # of each DataFrame that `fit` was given
    _target_columns: Mapping[str, tuple[str, ...]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(vars(cls).get("training"), bool):  # which would hide the property
            cls._training = vars(cls)["training"]
            del cls.training

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, x).")

    def __call__(
        self: _Forwarding[_Inputs, _Output], *inputs: _Inputs.args, **options: _Inputs.kwargs
    ) -> _Output:
        return self.forward(*inputs, **options)

    @property
    def training(self) -> bool:
        """Whether dropout and batch statistics are on. `fit` and `predict` overrule it."""
        now = modes.current.get()
        return self._training if now is None else now.get(id(self), now.get(None, self._training))

    @training.setter
    def training(self, mode: bool) -> None:
        now = modes.current.get()
        if now is None or not (id(self) in now or None in now):
            if self._training != bool(mode):  # or a jitted step would seem to change its model
                self._training = bool(mode)
        elif self.training != bool(mode):  # set by a `forward`, and so for this call only
            modes.current.set({**now, id(self): bool(mode)})

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and every module in it, each once."""
        return [(name, item) for name, item in walk(self) if isinstance(item, Module)]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_tensors(self) -> list[tuple[str, ag.Tensor]]:
        """Parameters, and state such as running means."""
        found = walk(self)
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
        """Switch dropout and batch statistics on, here and in every module inside.

        A module inside that overrides this method is switched by its own.
        """
        running = _switching.get() | {id(self)}  # a part may hold the module that holds it
        token, done = _switching.set(running), set[int]()
        try:
            for module in self.modules():
                if id(module) in done:
                    continue
                if has_own_train(module) and id(module) not in running:
                    module.train(mode)
                    done.update(map(id, module.modules()))
                else:
                    module.training = bool(mode)
        finally:
            _switching.reset(token)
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

    def _stored_values(self) -> dict[str, ag.Tensor | Array]:
        return {name: item for name, item in walk(self) if _is_stored(item)}

    def _computed(self) -> dict[str, ag.Tensor]:
        """The tensors with a graph, such as a `self.penalty`. After a call of `forward`
        with no graph, the same attribute looks like a buffer."""
        return {name: x for name, x in walk(self) if isinstance(x, ag.Tensor) and not x.is_leaf}

    def state_dict(self) -> State:
        """A copy of every tensor and array, by name. Later training does not change it."""
        return values_of(self._stored_values())

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Skipped | None:
        """Copy all of `state` into the model, or raise with every mismatch and change nothing.

        With `strict=False`, copy what fits, and return the names of the rest.

        >>> nn.Linear(2, 1).load_state_dict({"weight": [[1.0, 2.0]]}, strict=False)
        Skipped(missing_keys=['bias'], unexpected_keys=[], mismatched_keys=[])
        """
        state = self._under_first_names(state)
        problems = self._state_mismatches(state, lenient=strict)
        if strict:
            refuse(problems, "The state")
        self._take_state({name: value for name, value in state.items() if name not in problems})
        return None if strict else Skipped.of(problems)

    def _under_first_names(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """`state`, with a tied tensor under its first name only. PyTorch may use any, or all."""
        held, renamed = self._stored_values(), dict(state)
        first_names = {id(value): name for name, value in held.items()}
        for name in [name for name in state if name not in held]:
            first, value = first_names.get(id(member_named(self, name))), as_array(state[name])
            if first and np.array_equal(as_array(renamed.get(first, value)), value):
                renamed[first] = renamed.pop(name)
        return renamed

    def _state_mismatches(self, state: Mapping[str, Any], lenient: bool) -> Problems:
        """If `lenient`, missing ndarrays only get a warning: PyTorch and 0.1.0 save none."""
        held = self._stored_values()
        problems = mismatches(held, state)
        for name in problems.keys() & self._computed().keys():
            del problems[name]
        for name in list(problems):
            if name.endswith("num_batches_tracked") and name not in held:
                mean = name.removesuffix("num_batches_tracked") + "running_mean"
                if mean in held:  # PyTorch's BatchNorm counts batches, and ours has no need to
                    del problems[name]
        absent = [k for k, v in held.items() if k not in state and not isinstance(v, ag.Tensor)]
        if lenient and absent and len(absent) == len(problems):
            warnings.warn(
                f"The model's arrays {absent} were not saved, and keep their present values. "
                "Check that the model was built with the same ones, and save it again.",
                stacklevel=3,
            )
            return {}
        return problems

    def _take_state(self, state: Mapping[str, Any]) -> None:
        """An ndarray is replaced and not overwritten, since the user may hold it too."""
        arrays = {}
        for name, old in self._stored_values().items():
            if name in state and isinstance(old, ag.Tensor):
                old.assign(state[name])
            elif name in state and not np.array_equal(new := as_array(state[name]), old):
                widens = old.dtype.kind == new.dtype.kind and old.itemsize > new.itemsize
                arrays[id(old)] = new.astype(old.dtype if widens else new.dtype)
        if arrays:
            replace_members(self.modules(), arrays)

    def _layer_arguments(self) -> dict[str, Any]:
        """The arguments that build a layer of ours again, which it keeps as attributes."""
        names = [name for name in _defaults(type(self)) if hasattr(self, name)]
        arguments = {name: getattr(self, name) for name in names}
        if "bias" in arguments and not isinstance(bias := arguments["bias"], bool):
            arguments["bias"] = bias is not None and (True if bias.ndim else "scalar")
        return arguments

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name):
            if name in habits.MODULE:
                raise habits.missing(type(self).__name__, name, habits.MODULE)
            return object.__getattribute__(self, name)  # for Python's error, or a property's

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes or {})
        if "training" in vars(self) and isinstance(type(self).training, property):  # from 0.1.0
            self._training = vars(self).pop("training")
        for name, value in slots.items():
            setattr(self, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Python does not copy functions, so a copy's `ag.checkpoint(block)` would still call the
        original's block."""
        duplicate: Self = copy._reconstruct(self, memo, *self.__reduce_ex__(4))  # type: ignore[attr-defined]
        if any(callable(item) and not isinstance(item, Module) for _, item in walk(duplicate)):
            parts = [item for _, item in walk(self) if isinstance(item, Module) or _is_stored(item)]
            copies = {id(part): copy.deepcopy(part, memo) for part in parts}
            replace_members([x for x in copies.values() if isinstance(x, Module)], copies)
        return duplicate

    def _describe(self) -> str:
        """The first argument, and each other one that has no default or differs from it."""
        defaults, shown = _defaults(type(self)), list[str]()
        for name, value in self._layer_arguments().items():
            if not shown or defaults[name] is inspect.Parameter.empty:
                shown.append(f"{value:g}" if type(value) is float else repr(value))
            elif np.any(np.array(value, object) != defaults[name]):
                shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        return _outline(self, {id(self): self})


def has_own_train(module: Module) -> bool:
    return type(module).train is not Module.train


def _defaults(kind: type) -> dict[str, Any]:
    """Each argument of our layer's constructor, with its default. `kind` may be a subclass.

    Those that only set the first values, such as `init`, are left out.
    """
    ours: Any = next(base for base in kind.__mro__ if base.__module__.startswith("nn."))
    parameters = inspect.signature(ours).parameters if ours.__init__ is not object.__init__ else {}
    unkept = ("init", "bias_init", "dtype")
    return {name: each.default for name, each in parameters.items() if name not in unkept}


def _is_stored(item: Any) -> bool:
    if isinstance(item, ag.Tensor):
        return item.is_leaf
    return type(item) is np.ndarray and item.dtype.kind in "fiub" and item.itemsize <= 8


def children(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in named_items(value):
        if isinstance(item, Module) or (callable(item) and str(key).isdigit()):
            yield f"{prefix}{key}", item
        else:
            yield from children(item, f"{prefix}{key}.")


def _outline(module: Module, outer: dict[int, Module]) -> str:
    lines = ""
    for name, child in children(module):
        if isinstance(child, Module) and id(child) not in outer:
            lines += f"{name}: {_outline(child, {**outer, id(child): child})}\n"
        else:
            inner = getattr(child, "__wrapped__", getattr(child, "__self__", child))
            shown = inner if isinstance(inner, Module) else child
            lines += f"{name}: {getattr(shown, '__name__', type(shown).__name__)}\n"
    inside = f"\n{textwrap.indent(lines, '  ')}" if lines else module._describe()
    parameters = module.parameters()
    total = sum(parameter.size for parameter in parameters)
    frozen = sum(parameter.size for parameter in parameters if not parameter.requires_grad)
    count = f"  # {total:,} parameters" if total else ""
    return f"{type(module).__name__}({inside}){count}{f', {frozen:,} frozen' if frozen else ''}"
