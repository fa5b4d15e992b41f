"""What a primitive can declare about its structure, as in `Primitive(..., family=ELEMENTWISE)`.

A family says how to run on a whole batch, whose axis is always the first, and how a mask of
selected elements goes back through the rules.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import Family, Node, Primitive, Selected, Tensor, backpropagate, enable_grad, masks
from ..core.cotangents import cleared
from ..core.graph import Graph
from ..core.masks import Masks, Rules
from ..core.modes import current_mode
from ..core.tensor import saved_constants, saved_tensors, wrap
from .arguments import as_boundary


class Batch(NamedTuple):
    """An argument that differs between samples, as a batching rule gets it."""

    values: Any


def whole(arg: Any, size: int) -> Any:
    """`arg` with a batch axis, whether or not it varies."""
    return arg.values if type(arg) is Batch else np.broadcast_to(arg, (size, *np.shape(arg)))


def rank_of(arg: Any) -> int:
    return int(arg.values.ndim - 1 if type(arg) is Batch else np.ndim(arg))


def aligned(arg: Any, rank: int) -> Any:
    """`arg` such that it broadcasts against a batch of samples with `rank` axes."""
    if type(arg) is not Batch:
        return arg
    size, *shape = arg.values.shape
    if len(shape) == rank:
        return arg.values
    return arg.values.reshape(size, *([1] * rank + shape)[len(shape) :])


def _batch_by_broadcasting(primitive: Primitive, args: Any, size: int, /, **params: Any) -> Any:
    rank = max(map(rank_of, args))
    return primitive(*[aligned(arg, rank) for arg in args], **params)


def batch_along_axes(primitive: Any, args: Any, size: int, /, axis: Any, **params: Any) -> Any:
    shifted = tuple([i + (i >= 0) for i in axis]) if type(axis) is tuple else axis + (axis >= 0)
    return primitive(*[whole(arg, size) for arg in args], axis=shifted, **params)


def _feeding_slices(mask: Any, result: Any, x: Any, *_: Any, axis: Any, **__: Any) -> Any:
    return mask.any(axis, keepdims=True) if result.ndim == x.ndim else np.expand_dims(mask, axis)


def feeding_matrices(mask: Any, *_: Any, **__: Any) -> Any:
    return mask.any((-2, -1), keepdims=True)


def rearranging(batch: Callable[..., Any] | None) -> Family:
    """For a result that only holds elements of the inputs. Its rules must take booleans too."""
    return Family(batch, masks.rearranged, rearranges=True)


def bilinear(made_from: Callable[..., Any], feeding: Callable[..., Any]) -> Masks:
    """Masks for a product. Each rule multiplies the other operand by g, and 0 * NaN is NaN.

    `made_from(marked, position, inputs, **params)` is the mask of the results that use marked
    elements of one input. `feeding(reach, position, y, inputs, **params)` goes the other way; it
    gives `reach` itself if the rule never sums over both selected and other results.
    """

    @masks.quietly
    def through(rules: Rules, g: Selected, y: Any, inputs: Any, wanted: Any, params: Any) -> Any:
        if g.reach is None:
            return rules(cleared(g), y, inputs, wanted, params)
        reach, bare = masks.with_rank(g.reach, y.ndim), cleared(g)
        finite = type(y) is np.ndarray and bool(np.isfinite(y).all())
        shares: list[Any] = [None, None]
        for mine in filter(wanted.__getitem__, (0, 1)):
            used, other = feeding(reach, mine, y, inputs, **params), 1 - mine
            operands, cotangent = list(inputs), bare
            if not finite and used is not reach:
                good = np.isfinite(inputs[other])
                if not any(observer.has_samples for observer in current_mode().observers):
                    good = good | reach.all()  # which the compiler may be able to prove
                operands[other] = np.where(good, inputs[other], 0)
                spoilt = reach & made_from(~good, other, inputs, **params)
                cotangent = np.where(spoilt, np.nan, bare)
            share = rules(cotangent, y, operands, [mine == 0, mine == 1], params)[mine]
            shares[mine] = masks.restricted(share, used, zeroed=finite or used is not reach)
        return shares

    return through


@masks.quietly
def _through_the_parts(rules: Any, g: Any, y: Any, inputs: Any, wanted: Any, params: Any) -> Any:
    """Run forward again on Tensors, and go back through the operations that it is made of."""
    if g.reach is None:
        return rules(cleared(g), y, inputs, wanted, params)
    on_tensors = isinstance(y, Tensor)
    in_graph = on_tensors and y.requires_grad
    operands, targets = list(inputs), {}
    with enable_grad():
        for position in filter(wanted.__getitem__, range(len(inputs))):
            given = inputs[position]
            x = as_boundary(given.copy()) if on_tensors else wrap(np.asarray(given))
            operands[position] = x
            targets[position] = x._node = x._node or Node()
            x._node.wants_mask = True
        root = rules.__self__.forward(*operands, **params)._node
    graph = Graph([root], min(target.time for target in targets.values()))
    as_tensors = saved_tensors if in_graph else saved_constants if on_tensors else None
    found = backpropagate(graph, [(root, g)], set(targets.values()), True, as_tensors)
    return [found.get(targets.get(position)) for position in range(len(inputs))]  # type: ignore[arg-type]


ELEMENTWISE = Family(_batch_by_broadcasting, masks.elementwise)
"""Each element of the result depends on the matching elements of the inputs, which broadcast."""

ALONG_AXES = Family(batch_along_axes, masks.in_groups(_feeding_slices))
"""Each slice along the keyword `axis` is worked on by itself, as in a sum or a softmax."""

VECTORS = Family(
    _batch_by_broadcasting, masks.in_groups(lambda mask, *_, **__: mask.any(-1, keepdims=True))
)
"""Inputs and results are stacks of vectors, which broadcast."""

MATRICES = Family(_batch_by_broadcasting, masks.in_groups(feeding_matrices))
"""Inputs and results are stacks of matrices, which broadcast."""

COMPOSED = Family(None, _through_the_parts)
"""`forward` runs on Tensors too, and differentiates as well as the rules, which only save time."""
