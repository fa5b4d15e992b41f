"""Part of `simplify`: a loop that sums thin products stacks their factors, and multiplies once.

The gradient of a matrix that every step multiplies by is such a sum. Adding to it at each step
reads and writes all of it, for very little arithmetic.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...ops.products import matmul
from .nested import Loop
from .operations import Value
from .rewrites.basic import BASIC_REWRITES
from .rewriting import Rewriter
from .vocabulary import ufunc_of

ROUND = 16  # steps whose factors are stacked, in a loop that may stop after any number
_SMALLEST_SUM = 1024  # elements
_MOST_STACKED = 4  # times the other carries and rows of a step, so that memory grows little


def with_products_deferred(build: Rewriter, loop: Loop, args: Sequence[Value]) -> list[Value]:
    """The results of the loop."""
    sums, inputs = _sums_of_products(loop), loop.body.inputs
    summed = sum(inputs[i].size for i in sums)
    others = sum(x.size for x in inputs[: loop.carries + loop.sequences]) - summed
    stacked = sum(x.size for products in sums.values() for y in products for x in y.args)
    if sums and not loop.stops and stacked <= _MOST_STACKED * others:
        return _deferred(build, loop, args, sums)
    # A loop that stops may have a huge `length`, so it becomes a loop of short rounds.
    only_carries = not loop.sequences and len(loop.results) == loop.carries
    if sums and loop.stops and only_carries and not loop.length % ROUND and others < summed:
        rounds, inputs = Rewriter(BASIC_REWRITES), [Value(x.shape, x.dtype) for x in inputs]
        body = rounds.finished(inputs, _deferred(rounds, replace(loop, length=ROUND), inputs, sums))
        loop = replace(loop, body=body, length=loop.length // ROUND)
    return build.nested(loop, args)


def _sums_of_products(loop: Loop) -> dict[int, list[Value]]:
    """For each carry that is used for nothing else, the thin products that a step adds to it."""
    body, sums = loop.body, {}
    uses = body.uses()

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
    """The loop's results, from one that stacks the factors in place of carrying the `sums`.

    Its last carry counts the steps, which tells how many rows of the stacks have been filled.
    """
    step, body, count = Rewriter(BASIC_REWRITES), loop.body, Value((), np.dtype(np.int64))
    factors = [x for products in sums.values() for product in products for x in product.args]
    outputs = step.inlined(replace(body, outputs=[*body.outputs, *factors]), body.inputs)
    for left in range(len(body.outputs), len(outputs), 2):  # so that the depth comes first in both
        outputs[left] = step.swap_axes(outputs[left])

    def rearranged(values: Sequence[Value], counter: Value) -> list[Value]:
        kept = [x for i, x in enumerate(values[: loop.carries]) if i not in sums]
        return [*kept, counter, *values[loop.carries :]]

    counted = step.apply(np.add, count, step.number(1, np.int64))
    body = step.finished(rearranged(body.inputs, count), rearranged(outputs, counted))
    carries = loop.carries - len(sums) + 1
    results = build.nested(
        replace(loop, body=body, carries=carries), rearranged(args, build.number(0, np.int64))
    )
    steps, stacks = results.pop(carries - 1), iter(results[-len(factors) :])

    def joined(stack: Value) -> Value:
        """The factors of all the steps, one below another."""
        length, *batch, depth, width = stack.shape
        if loop.stops:  # the later rows may hold anything
            rows = build.constant(np.arange(length).reshape(-1, *[1] * (len(batch) + 2)))
            stack = build.where(build.apply(np.less, rows, steps), stack, 0)
        rank = len(stack.shape)
        stack = build.transpose(stack, [*range(1, rank - 2), 0, rank - 2, rank - 1])
        return build.reshape(stack, (*batch, length * depth, width))

    for i, products in sums.items():
        total = args[i]
        for like in products:
            operands = build.swap_axes(joined(next(stacks))), joined(next(stacks))
            total = build.apply(np.add, total, build.make(matmul, operands, like.shape, like.dtype))
        results.insert(i, total)
    return results[: len(loop.results)]
