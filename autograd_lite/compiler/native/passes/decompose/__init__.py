"""Pass: rewrite a program into the few operations that kernels are made of.

Those are maps, reductions, matrix products, indexed moves, routines and nested programs. Whatever
may raise in NumPy gets a check.
"""

import math
from dataclasses import replace

import numpy as np

from .....ops import determinants
from .....ops.indexing import gather, scatter_add
from .....ops.products import matmul
from .....ops.reductions import reduce_min, reduce_sum
from .....ops.shapes import concatenate
from .....ops.values import verify
from ....program.nested import Calls, Loop, nested_in
from ....program.operations import Array, Program, Value
from ....program.regions import read_region, write_region
from ....program.rewrites.conditions import one_in_each_row
from ....program.vocabulary import (
    INDEXED,
    REDUCTIONS,
    SEARCHES,
    copy,
    index_arrays,
    is_elementwise,
    tanh_slope,
    templates_of,
    transform_parts,
)
from ..layouts import Layouts, indexed_axes
from .fourier import lower_transform
from .lowering import Lowering
from .nested import lower_calls, lower_loop
from .routines import LOWERINGS, lower_slogdet
from .stencils import as_stencil, large_windows

_OFTEN = 8  # times; a vector that is read so often is worth a copy with no gaps


def decompose(program: Program) -> tuple[Program, list[Array]]:
    """The new program, and the constants that it takes as further inputs.

    Only the single numbers of elementwise work stay in it. Each output gets memory of its own.
    """
    program = _Decomposer().run(program)
    layouts, taken, outputs = Layouts(), set(), []
    for output in program.outputs:
        base = layouts[output].base
        if base.primitive is None or base in taken or not layouts[output].is_whole:
            output = base = Value(output.shape, output.dtype, copy, (output,))
            program.operations.append(output)
        taken.add(base)
        outputs.append(output)

    inputs_for: dict[Value, Value] = {}
    for value in program.operations:  # these are this pass's own objects, so it may change them
        args = list(value.args)
        for position, arg in enumerate(args):
            if arg.data is not None and (arg.size > 1 or not is_elementwise(value)):
                args[position] = inputs_for.setdefault(arg, Value(arg.shape, arg.dtype))
        value.args = tuple(args)
    program = Program([*program.inputs, *inputs_for.values()], program.operations, outputs)
    return program, [np.asarray(constant.data) for constant in inputs_for]


class _Decomposer(Lowering):
    def rewrite(self, value: Value) -> Value | list[Value]:
        kind, args = value.primitive, value.args
        if kind is tanh_slope:  # it is quick beside the tanh, which is usually there already
            x = self.cast(args[0], value.dtype)
            return self.add(replace(value, args=(x, self.apply(np.tanh, x))))
        if kind is verify:
            self.check(args[0])
            return args[0]
        if kind is determinants._slogdet:
            return [self.cast(x, args[0].dtype) for x in lower_slogdet(self, value)]
        if kind is transform_parts:
            return lower_transform(self, value)
        if kind in LOWERINGS:
            return self.reshape(self.cast(LOWERINGS[kind](self, value), value.dtype), value.shape)
        if isinstance(nested := nested_in(value), Loop):
            return lower_loop(self, nested, args, decompose)
        if isinstance(nested, Calls):
            return lower_calls(self, nested, args, decompose)
        if kind is read_region:
            return self.add(replace(value, args=(self.dense(args[0]), args[1])))
        if kind is write_region:
            table, values, start = args
            return self.add(replace(value, args=(table, self.cast(values, value.dtype), start)))
        if kind in SEARCHES:
            return self._search(value)
        if kind in INDEXED:
            return self._indexed(value)
        if kind in REDUCTIONS or kind is concatenate or kind is matmul:
            value = replace(value, args=tuple([self.cast(arg, value.dtype) for arg in args]))
        return self._product(value) if kind is matmul else self.add(value)

    def _product(self, value: Value) -> Value:
        if merged := self._stack_as_rows(value):
            return merged
        has_vector = 1 in (*value.args[0].shape[-2:], value.shape[-1])
        return (
            self._product_as_sum(value)
            if has_vector or value.dtype.kind != "f"
            else self.add(value)
        )

    def _stack_as_rows(self, value: Value) -> Value | None:
        """One matrix times each of a stack of vectors, as under vmap, is one product."""
        (a, b), count = value.args, math.prod(value.shape[:-2])
        if value.shape[-1] == 1 and math.prod(a.shape[:-2]) == 1:
            a, b = b, self.swap_axes(a)
        elif value.shape[-2] != 1 or math.prod(b.shape[:-2]) != 1:
            return None
        if count == 1:
            return None
        depth, columns = b.shape[-2:]
        operands = self.reshape(a, (count, depth)), self.reshape(b, (depth, columns))
        product = self._product(Value((count, columns), value.dtype, matmul, operands))
        return self.reshape(product, value.shape)

    def _product_as_sum(self, value: Value) -> Value:
        """With a vector for an operand there is nothing to reuse, and a simple loop can fuse."""
        (a, b), (rows, columns) = value.args, value.shape[-2:]
        a = self.dense(a) if rows == 1 and columns >= _OFTEN else a
        b = self.dense(b) if columns == 1 and rows >= _OFTEN else b
        a = self.reshape(a, (*a.shape, 1))
        b = self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        terms = self.apply(np.multiply, a, b)
        return self.reshape(self.reduce(reduce_sum, terms, [len(terms.shape) - 2]), value.shape)

    def _search(self, value: Value) -> Value:
        """argmax is the least position that holds the maximum, or NaN."""
        (x,), axis = value.args, value.params["axis"]
        best = self.reduce(SEARCHES[value.primitive], x, axis)
        found = self.apply(
            np.logical_or, self.apply(np.equal, x, best), self.apply(np.not_equal, x, x)
        )
        shape = [length if i in axis else 1 for i, length in enumerate(x.shape)]
        count = math.prod(shape)
        dtype = np.int32 if count < 2**31 else np.int64
        every = self.constant(np.arange(count, dtype=dtype).reshape(shape))
        positions = self.where(found, every, count)
        least = self.reduce(reduce_min, positions, axis)
        return self.reshape(self.cast(least, value.dtype), value.shape)

    def _indexed(self, value: Value) -> Value:
        """Check each index array, and bring all the operands to their dtypes."""
        shape = value.args[0].shape if value.primitive is gather else value.shape
        count = len(value.args) - len(index_arrays(value))
        arrays = [self.cast(array, np.int64) for array in value.args[count:]]
        axes = [
            axis for template in templates_of(value) for axis in indexed_axes(template, len(shape))
        ]
        for array, axis in zip(arrays, axes, strict=True):
            above = self.apply(np.greater_equal, array, self.number(-shape[axis], np.int64))
            below = self.apply(np.less, array, self.number(shape[axis], np.int64))
            self.check(self.apply(np.logical_and, above, below))
        values = [self.cast(arg, value.dtype) for arg in value.args[:count]]
        value = replace(value, args=(*values, *arrays))
        if value.primitive is scatter_add and count > 1 and (windows := large_windows(value)):
            return as_stencil(self, value, windows)
        picked = one_in_each_row(self, value)
        return self._scatter_as_choice(value, *picked) if picked else self.add(value)

    def _scatter_as_choice(self, value: Value, values: Value, columns: Value) -> Value:
        """Comparing with each column can fuse, and go a slice of rows at a time."""
        count, zero = value.shape[-1], self.number(0, value.dtype)
        from_start, from_end = (
            self.apply(np.equal, columns, self.constant(np.arange(count) - shift))
            for shift in (0, count)
        )
        chosen = self.apply(np.logical_or, from_start, from_end)
        return self.where(chosen, self.apply(np.add, values, zero), zero)  # 0 + -0 is 0
