"""What all optimizers share: parameter groups, the step count, and saving."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import autograd_lite as ag

from ..members import is_our_module, walk
from ..module import Module
from ..state import Cache, Problems, State, as_array, mismatches, refuse, values_of
from .settings import Group, Settings, updating

# A module, a tensor, several tensors, or groups such as {"params": [...], "lr": 0.1}.
Params = Module | ag.Tensor | Iterable[ag.Tensor | Mapping[str, Any]] | Mapping[str, ag.Tensor]

UPDATE_WORK = 100  # updating one number eagerly takes about as long as so many multiply-adds


class Optimizer(Settings):
    """The base of every optimizer. To write one, define `initial_state` and `update`.

    `params` is a list of parameters, or of groups such as `{"params": [...], "lr": 0.1}`. Each
    keyword becomes a hyperparameter: an attribute that can be assigned with no recompile.

    >>> class SignDescent(nn.optim.Optimizer):
    ...     def update(self, parameter, gradient, state):
    ...         return parameter - self.lr * np.sign(gradient)
    >>> w = nn.Parameter([1.0, -1.0])
    >>> optimizer = SignDescent([w], lr=0.25)
    >>> np.sum(w * w).backward(); optimizer.step(); w.numpy()
    array([ 0.75, -0.75])
    """

    # The attributes of every optimizer. Any other is a subclass's, and is saved by `_extras`.
    _STANDARD = frozenset({"tensors", "nonzero", "groups", "parameters", "_steps", "_step_cache"})

    def __init__(self, params: Params, lr: float, **hyperparameters: Any) -> None:
        super().__init__({"lr": lr, **hyperparameters})
        self._steps = ag.tensor(0)
        self.groups = [Group(members, self, own) for members, own in _grouped(params)]
        self.parameters = [parameter for group in self.groups for parameter in group.parameters]
        if not self.parameters:
            raise ValueError("There are no parameters to optimise. Pass model.parameters().")
        for group in self.groups:
            group.states = [_as_tensors(self.initial_state(p)) for p in group.parameters]
        self._step_cache = Cache()

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, ArrayLike]:
        """The arrays that `update` keeps for this parameter, by name."""
        return {}

    def update(
        self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, ag.Tensor]
    ) -> ag.Tensor:
        """Return the parameter's new value, and put new values into `state`.

        In here `self.lr` and the other hyperparameters are Tensors, of the parameter's group
        and dtype. Use only tensor arithmetic, and the step compiles.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method update(self, parameter, gradient, state) that "
            "returns the new value by itself."
        )

    def exact(self, name: str) -> ag.Tensor:
        """In `update`: a hyperparameter in float64, for a difference such as 1 - 0.999."""
        return self._in_update()[0].tensors[name]

    def uses(self, name: str) -> bool:
        """In `update`: False if this momentum, nesterov, weight_decay or shrink is 0."""
        return self._in_update()[0].nonzero[name]

    @property
    def steps(self) -> Any:
        """How many steps were taken. In `update` it is a Tensor that includes the current one."""
        _, dtype = self._in_update()
        return self._steps.item() if dtype is None else (self._steps + 1).astype(dtype)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self.parameters:
            parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move each parameter that has a gradient and is not frozen, once. All move, or none.

        A `closure` is called first, to compute the gradients, and its result is returned.
        """
        loss = None if closure is None else ag.enable_grad()(closure)()
        # An outer jit compiles the update with the rest of its step.
        update = Optimizer._update_all if ag.is_observed() else self._faster_update()
        update(self)
        return loss

    def _faster_update(self) -> Callable[["Optimizer"], Any]:
        """The update, compiled once that has been earned. It takes the optimizer as an argument,
        since a bound method in the cache would keep it alive in a cycle."""
        cache = self._step_cache
        if "update" not in cache:
            work = UPDATE_WORK * sum(parameter.size for parameter in self.parameters)
            cache.update(work=work, update=ag.jit(Optimizer._update_all, warn=False))
        earned = ag.worth_compiling(self._steps.item() + 1, cache["work"])
        return cache["update"] if earned else Optimizer._update_all

    def _update_all(self) -> None:
        before = ag.Snapshot([self._steps])
        try:
            with ag.no_grad():
                changes = [pair for group in self.groups for pair in self._changes(group, before)]
                for tensor, value in [*changes, (self._steps, self._steps + 1)]:
                    tensor.assign(value)
        except BaseException:
            before.restore()
            raise

    def _changes(self, group: Group, before: ag.Snapshot) -> Iterator[tuple[ag.Tensor, ag.Tensor]]:
        """Each tensor that this step changes in the group, with its new value."""
        for parameter, state in zip(group.parameters, group.states, strict=True):
            if not parameter.requires_grad or (gradient := parameter.grad) is None:
                continue
            for tensor in (parameter, *state.values()):
                before.add(tensor)
            token = updating.set((self, group, parameter.dtype))
            try:
                new_state = dict(state)
                value = self.update(parameter, gradient, new_state)
            finally:
                updating.reset(token)
            if value is None or new_state.keys() != state.keys():
                raise TypeError(
                    "update must return the parameter's new value, and keep to the names that "
                    f"initial_state gave: {list(state)}."
                )
            for name, tensor in state.items():
                if tensor.dtype.kind in "iub" and np.result_type(new_state[name]).kind == "f":
                    raise TypeError(
                        f"update made state[{name!r}] a float, but initial_state gave "
                        f"{tensor.dtype}. Start it from a float, such as 0.0."
                    )
            for tensor, new in [(parameter, value), *((state[k], new_state[k]) for k in state)]:
                if new is not tensor:
                    yield tensor, ag.tensor(new)  # a copy, for `state["last"] = parameter`

    def _set(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        for group in self.groups if name == "lr" else ():
            if group._own[name]:
                group.require_proportion()
        super()._set(name, value, nonzero)
        for group in self.groups:
            group.follow(name, value, nonzero)

    # Saving

    def _named_tensors(self) -> dict[str, ag.Tensor]:
        named = {"steps": self._steps, **self.tensors}
        for number, group in enumerate(self.groups):
            own = {**group.tensors, "lr_ratio": group._rate_ratio}
            for position, state in enumerate(group.states):
                own |= {f"{position}.{name}": tensor for name, tensor in state.items()}
            named |= {f"groups.{number}.{name}": tensor for name, tensor in own.items()}
        return named

    def _extras(self) -> Module:
        """The attributes that a subclass has added, as a module: they are saved as a model's."""
        extras = Module()
        for name, value in vars(self).items():
            if name not in self._STANDARD:
                inner = isinstance(value, Optimizer)
                vars(extras)[name] = value._named_tensors() if inner else value
        return extras

    def _take_extras(self, extras: Module) -> None:
        for name, value in vars(extras).items():
            if name != "_training" and not isinstance(vars(self).get(name), Optimizer):
                vars(self)[name] = value

    def _own_flags(self) -> dict[str, ag.Tensor]:
        """For each group, which of the hyperparameters it has set for itself."""
        flags = [ag.tensor(list(group._own.values())) for group in self.groups]
        return {f"groups.{number}.own": own for number, own in enumerate(flags)}

    def _parts(self) -> list[Any]:
        """All that a step or a new setting may change, but for the parameters."""
        parts = [self, *[value for value in vars(self).values() if value is not self._step_cache]]
        for group in self.groups:
            parts += [group.nonzero, group._own]
        extras = [part for _, part in walk(self._extras())[1:]]
        return [*parts, *self._named_tensors().values(), *extras]

    def state_dict(self) -> State:
        """A copy of the step count, the hyperparameters and the state, as ndarrays by name."""
        return values_of(self._named_tensors() | self._own_flags())

    def mismatches(self, state: Mapping[str, Any]) -> Problems:
        """What keeps `state` from loading, by name."""
        return mismatches(self._named_tensors() | self._own_flags(), self._upgraded(state))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over all of `state`, or raise with every mismatch and change nothing."""
        refuse(self.mismatches(state), "The optimizer's state")
        state = self._upgraded(state)
        for name, tensor in self._named_tensors().items():
            tensor.assign(state[name])
        for group, name in zip(self.groups, self._own_flags(), strict=True):
            group._own = dict(zip(group._own, as_array(state[name]).tolist(), strict=True))
            group._own["lr"] |= group.lr != self.lr
        for settings in (self, *self.groups):
            settings._find_zeros()

    def _upgraded(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Release 0.1.0 saved no flags, and kept Adam's counts in one array for each group."""
        upgraded = {**self._own_flags(), **state}
        for number, group in enumerate(self.groups):
            counts = as_array(upgraded.pop(f"groups.{number}.counts", ())).ravel()
            if group.states and "count" in group.states[0]:
                upgraded |= {f"groups.{number}.{i}.count": count for i, count in enumerate(counts)}
        return upgraded

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _step_cache=Cache())
        vars(self).pop("_last_fit", None)
        if vars(self).pop("_saved", None):  # a pickle of release 0.1.0
            for group in self.groups:
                group._own["lr"] = group.lr != self.lr
                counts = vars(group).pop("shared").get("counts", ())
                for state, count in zip(group.states, counts, strict=False):
                    state.setdefault("count", ag.tensor(count.item()))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self.tensors)
        return f"{type(self).__name__}({settings})"


def zeroes_by_itself(optimizer: Optimizer) -> bool:
    """Whether it has a `zero_grad` of its own, as one that accumulates gradients has."""
    return type(optimizer).zero_grad is not Optimizer.zero_grad


def steps_by_itself(optimizer: Optimizer) -> bool:
    """Whether it has a `step` of the user's, which may make no update, or several."""
    return not is_our_module(getattr(optimizer.step, "__module__", None))


def _as_tensors(state: Mapping[str, Any]) -> dict[str, ag.Tensor]:
    with ag.no_grad():
        return {name: ag.tensor(value).detach() for name, value in state.items()}


def as_parameters(params: Any) -> list[ag.Tensor]:
    """The leaf tensors in a module, a dict or an iterable, each once."""
    if isinstance(params, Module):
        return params.parameters()
    items = params.values() if isinstance(params, Mapping) else params
    found = {}
    for item in [params] if isinstance(params, ag.Tensor | np.ndarray) else items:
        if not isinstance(item, ag.Tensor) or not item.is_leaf or item.dtype.kind != "f":
            what = type(item).__name__
            if isinstance(item, ag.Tensor) and item.dtype.kind == "c":
                raise TypeError(
                    "An optimizer takes real parameters. Keep the real and imaginary parts as two, "
                    "and write `real + 1j * imaginary` in forward."
                )
            if isinstance(item, ag.Tensor):
                what = "computed or integer tensor"
            raise TypeError(
                f"A parameter is a float tensor that nothing computed, not a {what}. Pass "
                "model.parameters(), or make one with nn.Parameter(values)."
            )
        found[id(item)] = item
    return list(found.values())


def _grouped(params: Any) -> Iterator[tuple[list[ag.Tensor], dict[str, Any]]]:
    """The parameters of each group, and the hyperparameters that it sets for itself."""
    if isinstance(params, Iterable) and not isinstance(params, Module | Mapping | ag.Tensor):
        params = list(params)
    if not (isinstance(params, list) and all(isinstance(item, Mapping) for item in params)):
        params = [{"params": params}]
    taken: set[int] = set()
    for number, group in enumerate(params):
        if "params" not in group:
            raise ValueError(f"Group {number} needs a 'params' entry, but has {list(group)}.")
        members = as_parameters(group["params"])
        if not taken.isdisjoint(map(id, members)):
            raise ValueError(f"A parameter of group {number} is in an earlier group. Keep one.")
        taken.update(map(id, members))
        yield members, {name: value for name, value in group.items() if name != "params"}
