"""How cotangents add up. A cotangent is the derivative of the loss with respect to one value.

A rule gives an input its share: a bare array, or one of four classes. `Selected` lets an element
that was not selected contribute exactly zero, even where a rule would compute 0 * inf for it.
`Part` and `Remainder` let n reads or writes of a long array cost O(n). `OneOfSeveral` says which
of a primitive's results the share is for.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from .dispatch import IMPLEMENTATIONS
from .graph import Node
from .modes import current_mode, notify
from .operands import holds

# NumPy ignores errors in this context, and running in a copy of it costs a fifth of `np.errstate`.
# It is only for plain arrays, since it lacks the thread's mode, which Tensors read.
QUIET = Context().run(np.errstate(all="ignore")(copy_context))


@dataclass(slots=True)
class Selected:
    """A cotangent of which only the elements in `mask` were used.

    `np.where(x > 0, np.sqrt(x), 0)` sends `sqrt` a 0 where x is negative, and its rule would make
    NaN of that. So `where` and indexing also send a mask, and what lies outside it is cleared.

    zeroed: whether it has been cleared. Along a chain of elementwise operations the other elements
            may hold anything, since they meet no selected one, so that waits until the chain ends.
    reach:  the mask that also goes back through products and reductions. With None, those count
            every element as used. A maximum gives None: it selects any NaN, so leaves none out.
    """

    cotangent: Any
    mask: Any
    zeroed: bool = False
    reach: Any = None


class Place(Protocol):
    """Some elements of an array. `ownership.py` explains the boxes, which these methods empty."""

    def scattered(self, values: Sequence[Any], places: Sequence[Any]) -> Any:
        """Zeros, with each of `values` added at its place."""

    def added(self, box: list[Any], values: Any) -> Any:
        """The array in the box, with `values` added here."""

    def emptied(self, box: list[Any]) -> Any:
        """The array in the box, with zeros here."""


@dataclass(slots=True)
class Part:
    """The share of an input of which only `place` was read, as in `y = x[i]`."""

    cotangent: Any
    place: Place
    mask: Any = np.True_


@dataclass(slots=True)
class Remainder:
    """After `x[i] = v`, the share of the old `x`: `cotangent`, but for what lies at `place`."""

    cotangent: Any
    place: Place
    mask: Any = np.True_


@dataclass(slots=True)
class OneOfSeveral:
    """The cotangent of result number `position`, for a primitive that has several."""

    cotangent: Any
    position: int


class Totals:
    """Adds up the shares that each node is sent."""

    def __init__(self, seeds: Iterable[tuple[Node, Any]], on_tensors: bool) -> None:
        self._on_tensors = on_tensors
        # By node, or by node and position for one of several results. Each is a sum, or a list of
        # shares that are cheaper to add all at once.
        self._totals: dict[Any, Any] = {}
        for node, seed in seeds:
            self._add(node, seed)

    def send(self, node: Node, shares: list[Any]) -> None:
        """Give each parent of `node` its share, in the shape and dtype of that input."""
        totals, position = self._totals, -1
        for share in shares:
            position += 1
            if share is None:
                continue
            key: Any = node.parents[position]
            kind = type(share)
            if kind not in _DEFERRED:
                array, value = share.cotangent if kind is Selected else share, node.inputs[position]
                # On Tensors clear at once: a higher derivative must not see what is left out.
                if array.shape != value.shape or array.dtype is not value.dtype or self._on_tensors:
                    share = shares[position] = self._conformed(share, value, key)
            elif kind is OneOfSeveral:
                key, share = (key, share.position), share.cotangent
            else:
                share = [share]
            if key in totals:
                self._add(key, share)
            else:
                totals[key] = share
        if self._on_tensors and current_mode().observers:
            notify("pulled_back", node, shares)

    def pop(self, node: Node) -> Any:
        """All that `node` was sent: an array, a `Selected`, None, or one for each result."""
        total = self._totals.pop(node, None)
        kind = type(total)
        if kind is ndarray:
            return total
        if kind is Selected:
            return total if node.wants_mask else cleared(total)
        if kind is list:
            return _summed(total, node.wants_mask)
        if total is not None or type(node.result) is not tuple:
            return total
        return self._pop_several(node)

    def _pop_several(self, node: Node) -> tuple[Any, ...] | None:
        totals = [self._totals.pop((node, i), None) for i in range(len(node.result))]
        if all(total is None for total in totals):
            return None
        return tuple([_summed(x, True) if type(x) is list else x for x in totals])

    def _add(self, key: Any, new: Any) -> None:
        old = self._totals.get(key)
        if old is None:
            self._totals[key] = new
        elif type(old) is list:
            old += new if type(new) is list else [new]
        elif type(new) is list:
            self._totals[key] = [old, *new]
        elif type(old) is not Selected and type(new) is not Selected:
            self._totals[key] = old + new  # two bare arrays
        else:
            self._totals[key] = _merged(old, new) or [old, new]

    def _conformed(self, share: Any, value: Any, node: Node) -> Any:
        array = unbroadcast(cleared(share), value.shape)
        if array.dtype != value.dtype:
            array = (array if value.dtype.kind == "c" else array.real).astype(value.dtype)
        if type(share) is not Selected or not node.wants_mask:
            return array
        return with_masks(array, share, lambda mask: unbroadcast_mask(mask, value.shape))


_cotangent_of, _mask_of, _place_of = map(operator.attrgetter, ("cotangent", "mask", "place"))
_DEFERRED = frozenset({Part, Remainder, OneOfSeveral})


def _merged(a: Any, b: Any) -> Selected | None:
    """The sum of two shares if they have one mask, so that it need be cleared only once."""
    if not (type(a) is type(b) is Selected and a.mask is b.mask and a.reach is b.reach):
        return None
    if a.zeroed and b.zeroed:  # as all are on Tensors
        return Selected(a.cotangent + b.cotangent, a.mask, True, a.reach)
    both = QUIET.copy().run(operator.add, a.cotangent, b.cotangent)  # the rest may be inf - inf
    return Selected(both, a.mask, False, a.reach)


def _summed(shares: list[Any], with_mask: bool) -> Any:
    """Empty `shares` into their sum. An element is selected if it is in any of them."""
    terms: list[Any] = []
    masks, parts, rewritten, all_reach = [], [], False, True
    while shares:
        share = shares.pop()
        if type(share) is Part:
            parts.append(share)
        elif type(share) is Selected:
            while shares and not terms and (both := _merged(share, shares[-1])):
                share = both  # only the first terms, or the order of the additions would change
                shares.pop()
            terms.append(cleared(share))
            masks.append(share.mask)
            all_reach = all_reach and share.reach is not None
        elif type(share) is Remainder:
            place, boxes, rewritten = share.place, ([share.cotangent], [share.mask]), True
            del share  # each array is now in its box alone, unless the caller has it too
            terms.append(place.emptied(boxes[0]))
            masks.append(place.emptied(boxes[1]) if with_mask else None)
        else:
            terms.append(share)
            with_mask = False  # a bare share selects everything
    total = _joined(terms, operator.add, parts, _cotangent_of, rewritten)
    if not with_mask:
        return total
    mask = _joined(masks, operator.or_, parts, _mask_of, rewritten)
    if not rewritten and is_needless(mask):
        return total
    return Selected(total, mask, True, mask if all_reach else None)


def _joined(terms: list[Any], join: Any, parts: list[Part], field: Any, in_place: bool) -> Any:
    """`join` the `terms` and that `field` of each part, which is its cotangent or its mask.

    The parts go through one scatter, or `in_place` into the array that a `Remainder` has left.
    """
    if not in_place:
        if parts:
            places = list(map(_place_of, parts))
            terms.append(places[0].scattered(list(map(field, parts)), places))
        return reduce(join, terms)
    terms[:] = [reduce(join, terms)]
    for part in parts:
        terms.append(part.place.added(terms, field(part)))  # `terms` is the box of the total
    return terms.pop()


def is_needless(mask: Any) -> bool:
    """Whether it selects everything. Rules then run without it, and so warn of their errors."""
    if type(mask) is ndarray or type(mask) is np.bool_:
        return holds(mask)
    may_look = not any(observer.is_for_other_values for observer in current_mode().observers)
    return may_look and holds(mask._array)


def with_masks(array: Any, like: Selected, change: Callable[[Any], Any]) -> Selected:
    """`array`, which has been cleared, with the masks of `like` after a `change`."""
    mask = change(like.mask)
    reach = mask if like.reach is like.mask else None if like.reach is None else change(like.reach)
    return Selected(array, mask, True, reach)


def unbroadcast_mask(mask: Any, shape: tuple[int, ...]) -> Any:
    """`mask` for a value of this shape, which was broadcast. Axes of length 1 are not widened."""
    padded = (1,) * (mask.ndim - len(shape)) + shape[max(len(shape) - mask.ndim, 0) :]
    axes = tuple([i for i, n in enumerate(mask.shape) if n != 1 and padded[i] == 1])
    mask = mask.any(axes, keepdims=True) if axes else mask
    return mask if mask.ndim <= len(shape) else mask.reshape(mask.shape[mask.ndim - len(shape) :])


def cleared(total: Any) -> Any:
    """A cotangent as a bare array, with zeros for what was not selected."""
    if type(total) is not Selected:
        return total
    return total.cotangent if total.zeroed else keep(total.cotangent, total.mask)


def conjugated(x: Any) -> Any:
    """The conjugate, if `x` is complex. A cotangent is the conjugate of what users see."""
    return np.conjugate(x) if x.dtype.kind == "c" else x


def keep(values: Any, mask: Any) -> Any:
    """`np.where(mask, values, 0)`, several times faster on plain arrays."""
    if type(values) is type(mask) is ndarray and values.size > 256 and values.itemsize <= 8:
        # Multiplying the bits by 0 or 1 has no branch to mispredict, and clears NaN too.
        return (values.view(f"i{values.itemsize}") * mask).view(values.dtype)
    return np.where(mask, values, 0.0)


def unbroadcast(array: Any, shape: tuple[int, ...]) -> Any:
    """Broadcasting copies a value, so the cotangents of the copies add."""
    if array.shape == shape:
        return array
    full = np.broadcast_shapes(array.shape, shape)
    if array.shape != full:
        array = np.broadcast_to(array, full)
    extra = len(full) - len(shape)
    axes = tuple(i for i, n in enumerate(full) if i < extra or n != shape[i - extra])
    return IMPLEMENTATIONS[np.sum](array, axes).reshape(shape) if axes else array
