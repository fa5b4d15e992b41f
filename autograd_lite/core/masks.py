"""Ways to apply a primitive's `rules` to a cotangent of which only some elements were selected.

Each takes `rules`, which is the primitive's `pull_back`, and its arguments `(g, result, inputs,
wanted, params)`, where `g` is a `Selected`, or a tuple for several results. Each returns the
shares, with masks of their own.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .cotangents import QUIET, Part, Selected, cleared, is_needless

Rules = Callable[..., list[Any]]
Masks = Callable[..., list[Any]]

quietly = np.errstate(all="ignore")  # what was not selected may well overflow


def by_the_rules(rules: Rules, g: Any, *details: Any) -> list[Any]:
    """For rules that take a `Selected` themselves."""
    return rules(g, *details, masks=False)


def elementwise(rules: Rules, g: Any, y: Any, inputs: Any, wanted: Any, params: Any) -> list[Any]:
    if type(g) is tuple:
        return all_or_nothing(rules, g, y, inputs, wanted, params)
    if type(y) is ndarray:
        shares = QUIET.copy().run(rules, g.cotangent, y, inputs, wanted, params, False)
    else:
        shares = quietly(rules)(g.cotangent, y, inputs, wanted, params, False)
    masked = []
    for share in shares:
        if share is g.cotangent:  # as in `a + b`
            share = g
        elif type(share) is Selected:
            share = _in_both(share, g)
        elif share is not None:
            share = Selected(share, g.mask, False, g.reach)
        masked.append(share)
    return masked


def _in_both(first: Selected, second: Selected) -> Selected:
    mask = first.mask & second.mask
    if first.reach is None or second.reach is None:
        reach = second.reach if first.reach is None else first.reach
    elif first.reach is first.mask and second.reach is second.mask:
        reach = mask
    else:
        reach = first.reach & second.reach
    return Selected(first.cotangent, mask, False, reach)


def rearranged(rules: Rules, g: Selected, result: Any, *details: Any) -> list[Any]:
    """The mask moves just as the cotangent does, so the same rules are run on it."""
    shares = rules(cleared(g), result, *details)
    for position, mask in enumerate(rules(spread(g.mask, result.shape), result, *details)):
        if type(mask) is Part:
            shares[position].mask = mask.cotangent
        elif mask is not None:
            reach = None if g.reach is None else mask
            shares[position] = Selected(shares[position], mask, True, reach)
    return shares


def in_groups(feeding: Callable[..., Any], rules_take_masks: bool = False) -> Masks:
    """For a result that falls into groups, such as rows, each made from inputs of its own.

    `feeding(mask, result, *inputs, **params)` is the mask of the inputs behind the selected groups.
    """

    @quietly
    def masks(rules: Rules, g: Any, result: Any, inputs: Any, wanted: Any, params: Any) -> Any:
        several = type(g) is tuple
        bare = g if rules_take_masks else tuple(map(cleared, g)) if several else cleared(g)
        shares = rules(bare, result, inputs, wanted, params, masks=False)
        pairs = list(zip(g, result, strict=True)) if several else [(g, result)]
        used = [(getattr(x, "reach", None), y) for x, y in pairs if x is not None]
        if any(reach is None for reach, _ in used):
            return shares
        fed = [feeding(with_rank(reach, y.ndim), y, *inputs, **params) for reach, y in used]
        return [restricted(share, reduce(operator.or_, fed)) for share in shares]

    return masks


all_or_nothing = in_groups(lambda mask, *_, **__: mask.any())  # the result is one group


class Family(NamedTuple):
    """What `vmap` and backward may assume of a primitive. `ag.families` has the usual ones.

    batch:      `batch(primitive, args, size, **params)` runs it on `size` samples at once. With
                None, or if it returns None, `vmap` loops.
    masks:      applies the rules to a `Selected` cotangent, as the functions above do.
    rearranges: the result only holds elements of the inputs.
    """

    batch: Callable[..., Any] | None = None
    masks: Masks = all_or_nothing
    rearranges: bool = False


def restricted(share: Any, mask: Any, zeroed: bool = False) -> Any:
    """`share`, of which only `mask` takes part."""
    if share is None or is_needless(mask):
        return share
    if type(share) is Selected:
        return _in_both(share, Selected(None, mask, False, mask))
    return Selected(share, mask, zeroed, mask)


def with_rank(mask: Any, ndim: int) -> Any:
    return mask if mask.ndim == ndim else mask.reshape((1,) * (ndim - mask.ndim) + mask.shape)


def spread(mask: Any, shape: tuple[int, ...]) -> Any:
    return mask if mask.shape == shape else np.broadcast_to(mask, shape)
