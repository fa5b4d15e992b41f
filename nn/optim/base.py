"""What all optimizers share: parameter groups, the step count, and saving."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import autograd_lite as ag

from ..module import Module
from ..state import Change, State, assign_all, mismatches, refuse, restore, snapshot
from .settings import Group, Settings, updating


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

    def __init__(self, params: Any, lr: float, **hyperparameters: Any) -> None:
        super().__init__({"lr": lr, **hyperparameters})
        self._steps = ag.tensor(0)
        self.groups = [Group(members, self, own) for members, own in _grouped(params)]
        self.parameters = [parameter for group in self.groups for parameter in group.parameters]
        if not self.parameters:
            raise ValueError("There are no parameters to optimise. Pass model.parameters().")
        self._saved = {"steps": self._steps, **self.tensors}
        for number, group in enumerate(self.groups):
            group.shared = _as_tensors(self._shared_state(group))
            group.states = [_as_tensors(self.initial_state(p)) for p in group.parameters]
            named = {**group.tensors, "lr_ratio": group._rate_ratio, **group.shared}
            for position, state in enumerate(group.states):
                named |= {f"{position}.{name}": tensor for name, tensor in state.items()}
            self._saved |= {f"groups.{number}.{name}": tensor for name, tensor in named.items()}

    def initial_state(self, parameter: ag.Tensor) -> Mapping[str, Any]:
        """The arrays that `update` keeps for this parameter, by name."""
        return {}

    def update(self, parameter: ag.Tensor, gradient: ag.Tensor, state: dict[str, Any]) -> Any:
        """Return the parameter's new value, and put new values into `state`.

        In here `self.lr` and the other hyperparameters are Tensors, of the parameter's group
        and dtype. Use only tensor arithmetic, and the step compiles.
        """
        raise NotImplementedError(
            f"{type(self).__name__} needs a method update(self, parameter, gradient, state) that "
            "returns the new value by itself."
        )

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls):  # the built-in optimizers have fused loops, which never call it
            cls._changes = Optimizer._changes  # type: ignore[method-assign]

    def _shared_state(self, group: Group) -> Mapping[str, Any]:
        return {}

    @property
    def steps(self) -> Any:
        """How many steps were taken. In `update` it is a Tensor that includes the current one."""
        now = updating.get()
        return self._steps.item() if now is None else (self._steps + 1).astype(now[2])

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self.parameters:
            parameter.grad = None

    def step(self) -> Any:
        """Move each parameter that has a gradient and is not frozen, once. All move, or none."""
        with ag.no_grad():
            changes = [(self._steps, self._steps + 1)]
            for group in self.groups:
                gradients = [p.grad if p.requires_grad else None for p in group.parameters]
                changes += self._changes(group, gradients)
            try:
                assign_all(changes)
            except KeyboardInterrupt:
                assign_all(changes)
                raise

    def _changes(self, group: Group, gradients: list[Any]) -> Iterator[Change]:
        """Each tensor that this step changes in the group, with its new value."""
        for parameter, gradient, state in zip(
            group.parameters, gradients, group.states, strict=True
        ):
            if gradient is None:
                continue
            token = updating.set((self, group.tensors, parameter.dtype))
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
            for tensor, new in [(parameter, value), *((state[k], new_state[k]) for k in state)]:
                yield tensor, tensor.detach().assign(new)  # which checks it, and takes a copy

    def marked(self) -> Callable[[], None]:
        """A function that takes the optimizer back to its present state, allocating nothing."""
        saved = [(tensor, tensor.detach()) for tensor in self._saved.values()]

        def go_back() -> None:
            assign_all(saved)
            for settings in (self, *self.groups):
                settings._find_zeros()

        return go_back

    def _set(self, name: str, value: ag.Tensor, nonzero: bool) -> None:
        super()._set(name, value, nonzero)
        for group in self.groups:
            group.follow(name, value, nonzero)

    def state_dict(self) -> State:
        """A copy of the step count, the hyperparameters and the state, as ndarrays by name."""
        return snapshot(self._saved)

    def mismatches(self, state: Mapping[str, Any]) -> list[str]:
        """What keeps `state` from loading, one line for each entry."""
        return mismatches(self._saved, state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over all of `state`, or raise with every mismatch and change nothing."""
        refuse(self.mismatches(state), "The optimizer's state")
        restore(self._saved, state)
        for settings in (self, *self.groups):
            settings._find_zeros()

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self.tensors)
        return f"{type(self).__name__}({settings})"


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
            what = (
                "computed or integer tensor" if isinstance(item, ag.Tensor) else type(item).__name__
            )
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
