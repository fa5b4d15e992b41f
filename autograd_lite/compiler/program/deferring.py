"""Part of `simplify`: a loop that sums thin products stacks their factors, and multiplies once.

The gradient of a matrix that every step multiplies by is such a sum. Adding to it at each step
reads and writes all of it, for very little arithmetic.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...ops.elementwise import where
from ...ops.products import matmul
from .nested import Loop
from .operations import Value
from .rewriting import Rewriter
from .vocabulary import ufunc_of

ROUND = 16  # steps whose factors are stacked, in a loop that may stop after any number
_SMALLEST_SUM = 1024  # elements
_MOST_STACKED = 4  # times what a step gets anyway


def with_products_deferred(build: Rewriter, loop: Loop, args: Sequence[Value]) -> list[Value]:
    """The results of the loop."""
    sums, inputs = _sums_of_products(loop), loop.body.inputs
    summed = sum(inputs[i].size for i in sums)
    others = sum(x.size for x in inputs[: loop.carries + loop.sequences]) - summed
    stacked = sum(x.size for products in sums.values() for y in products for x in y.args)
    if sums and not loop.stops and stacked <= _MOST_STACKED * others:
        return _deferred(build, loop, args, sums)
    only_carries = not loop.sequences and len(loop.results) == loop.carries
    if sums and loop.stops and only_carries and not loop.length % ROUND and others < summed:
        rounds, inputs = Rewriter(), [Value(x.shape, x.dtype) for x in inputs]
        body = rounds.needed(inputs, _deferred(rounds, replace(loop, length=ROUND), inputs, sums))
        loop = replace(loop, body=body, length=loop.length // ROUND)
    return build.nested(loop, args)


def _sums_of_products(loop: Loop) -> dict[int, list[Value]]:
    """For each carry that is used for nothing else, the thin products that a step adds to it."""
    body, sums = loop.body, {}
    uses = Counter([*body.outputs, *[arg for value in body.operations for arg in value.args]])

    def terms(value: Value) -> list[Value]:
        if ufunc_of(value) is np.add and uses[value] == 1:
            return [*terms(value.args[0]), *terms(value.args[1])]
        return [value]

    for i, total in enumerate(body.inputs[: loop.carries]):
        if total.size >= _SMALLEST_SUM and uses[total] == 1:
            added = terms(body.outputs[i])
            products = [x for x in added if x.shape == total.shape and _is_thin_product(x)]
            if total in added and len(products) == len(added) - 1 > 0:
                sums[i] = products
    return sums


def _is_thin_product(value: Value) -> bool:
    if value.primitive is not matmul:
        return False
    alike = all((x.shape[:-2], x.dtype) == (value.shape[:-2], value.dtype) for x in value.args)
    return alike and 2 * sum(x.size for x in value.args) <= value.size


def _deferred(
    build: Rewriter, loop: Loop, args: Sequence[Value], sums: dict[int, list[Value]]
) -> list[Value]:
    """The new loop carries a count of its steps first after the others, and none of the sums."""
    step, body, count = Rewriter(), loop.body, Value((), np.dtype(np.int64))
    factors = [x for products in sums.values() for product in products for x in product.args]
    outputs = step.inlined(replace(body, outputs=[*body.outputs, *factors]), body.inputs)
    for left in range(len(body.outputs), len(outputs), 2):  # so that the depth comes first in both
        outputs[left] = _transposed(step, outputs[left])

    def rearranged(values: Sequence[Value], counter: Value) -> list[Value]:
        kept = [x for i, x in enumerate(values[: loop.carries]) if i not in sums]
        return [*kept, counter, *values[loop.carries :]]

    counted = step.apply(np.add, count, step.number(1, np.int64))
    body = step.needed(rearranged(body.inputs, count), rearranged(outputs, counted))
    carries = loop.carries - len(sums) + 1
    results = build.nested(
        replace(loop, body=body, carries=carries), rearranged(args, build.number(0, np.int64))
    )
    steps, stacks = results.pop(carries - 1), iter(results[-len(factors) :])

    def joined(stack: Value) -> Value:
        length, *batch, depth, width = stack.shape
        if loop.stops:  # the later rows may hold anything
            rows = build.constant(np.arange(length).reshape(-1, *[1] * (len(batch) + 2)))
            choices = build.apply(np.less, rows, steps), stack, build.number(0, stack.dtype)
            stack = build.make(where, choices, stack.shape, stack.dtype)
        rank = len(stack.shape)
        stack = build.transpose(stack, [*range(1, rank - 2), 0, rank - 2, rank - 1])
        return build.reshape(stack, (*batch, length * depth, width))

    for i, products in sums.items():
        total = args[i]
        for like in products:
            operands = _transposed(build, joined(next(stacks))), joined(next(stacks))
            total = build.apply(np.add, total, build.make(matmul, operands, like.shape, like.dtype))
        results.insert(i, total)
    return results[: len(loop.results)]


def _transposed(build: Rewriter, matrices: Value) -> Value:
    rank = len(matrices.shape)
    return build.transpose(matrices, [*range(rank - 2), rank - 1, rank - 2])
