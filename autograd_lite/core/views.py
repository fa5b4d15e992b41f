"""A view and its base see each other's updates, although no array changes under a graph.

A view keeps its base and the steps from it. A write goes to the base. When the base changes, its
views drop their values, and each derives itself again when it is next read.
"""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .conversions import Convertible
from .modes import Mode, current_mode, in_mode

if TYPE_CHECKING:
    from .tensor import Tensor

_set_class = vars(object)["__class__"].__set__  # since a stand-in overrides `__class__`

Steps = tuple[Any, Callable[..., Any], dict[str, Any]]
"""A linked list: the earlier steps or None, and the last step's function and keywords."""


@dataclass(slots=True)
class View:
    base: "Tensor"
    steps: Steps
    writable: bool
    grad_enabled: bool  # when it was made
    observers: int  # how many observers were watching then
    # The base's array while the view is up to date. Native code overwrites only an array that is
    # held once, so this second reference keeps it from doing so behind the view.
    seen: Any = None


class Aliases(list["weakref.ref[Tensor]"]):
    """The views of a base that are up to date, and what it knows of writes."""

    limit = 16  # at this length the views that have died are swept out
    written = False  # whether items were assigned to it
    positions: Any = None  # the number of each element, for writes through a view


def viewing(source: Any, step: Callable[..., Any], writable: bool = True, /, **params: Any) -> Any:
    """`step(source, **params)`, which on a Tensor stays a view of it."""
    result = step(source, **params)
    if not isinstance(source, Convertible) or source._is_scalar or result is source:
        return result
    mode, earlier = current_mode(), None
    base: Any = source
    grad_enabled = mode.grad_enabled
    if outer := base._view:
        base, earlier = outer.base, outer.steps
        writable, grad_enabled = writable and outer.writable, grad_enabled and outer.grad_enabled
    view = View(base, (earlier, step, params), writable, grad_enabled, len(mode.observers))
    result._view, result._is_scalar = view, False
    _register(result, view)
    return result


def aliases_of(base: "Tensor") -> Aliases:
    if base._aliases is None:
        base._aliases = Aliases()
    return base._aliases


def _register(tensor: "Tensor", view: View) -> None:
    view.seen, aliases = view.base._array, aliases_of(view.base)
    aliases.append(weakref.ref(tensor))
    if len(aliases) > aliases.limit:
        aliases[:] = [reference for reference in aliases if reference() is not None]
        aliases.limit = 2 * len(aliases) + 16


def expire_views(aliases: Aliases) -> None:
    """Call this whenever their base gets another array or node."""
    while aliases:
        tensor = aliases.pop()()
        if tensor is not None and tensor._view is not None and tensor._view.seen is not None:
            tensor._view.seen = None
            drop_values(tensor)


def in_order(steps: Steps | None) -> list[tuple[Callable[..., Any], dict[str, Any]]]:
    chain = []
    while steps is not None:
        chain.append(steps[1:])
        steps = steps[0]
    return chain[::-1]


def follow(steps: Steps, value: Any) -> Any:
    for step, params in in_order(steps):
        value = step(value, **params)
    return value


def drop_values(tensor: "Tensor") -> None:
    """Leave the tensor with no array and no node, so that reading either calls `derive_again`."""
    kind: Any = type(tensor)
    if "_derives_itself" not in vars(kind):
        _set_class(tensor, _without_values(kind))
    del tensor._array, tensor._node


@functools.cache
def _without_values(kind: Any) -> type:
    """A subclass with a `__getattr__`, which the tensor has for its class until it is next read.

    On `Tensor` itself, a `__getattr__` would slow down the reading of every attribute.
    """

    def __getattr__(self: "Tensor", name: str) -> Any:
        if name in ("_array", "_node"):
            derive_again(self)
            _set_class(self, kind)
        return object.__getattribute__(self, name)

    members = {"__slots__": (), "__getattr__": __getattr__, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), members | {"_derives_itself": True})


def derive_again(tensor: "Tensor") -> None:
    """As if at the place where it was made: a `no_grad` or a `jit` begun since has no say."""
    view = tensor._view
    if view is None:
        raise RuntimeError(
            "This tensor was made inside vmap, where it had a value for each sample. Return it "
            "from the mapped function instead of storing it."
        )
    with in_mode(Mode(view.grad_enabled, current_mode().observers[: view.observers])):
        fresh = follow(view.steps, view.base)
    tensor._array, tensor._node = fresh._array, fresh._node
    _register(tensor, view)


def base_of(tensor: "Tensor") -> "Tensor":
    return tensor if tensor._view is None else tensor._view.base


def is_written(tensor: "Tensor") -> bool:
    aliases = base_of(tensor)._aliases
    return aliases is not None and aliases.written
