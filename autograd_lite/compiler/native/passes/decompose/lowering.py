"""What the parts of `decompose` build with: checks, and copies where a layout needs one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .....core import Primitive
from .....ops.shapes import reshape
from ....program.nested import Nested, run_nested
from ....program.operations import Program, Value
from ....program.read_first import read_first
from ....program.rewrites.basic import BASIC_REWRITES
from ....program.rewriting import Rewriter
from ....program.vocabulary import copy, unbroadcast
from ..layouts import Layouts

require = Primitive("require", np.all)  # a flag, which stops the program if it is false


class Lowering(Rewriter):
    def __init__(self) -> None:
        super().__init__(BASIC_REWRITES)
        self.layouts = Layouts()
        self._checked: set[Value] = set()

    def finished(self, inputs: list[Value], outputs: list[Value]) -> Program:
        # All that may raise has become a check, so nothing else has to stay.
        program = Program(inputs, self._operations, outputs)
        return read_first(program.needed_for([*outputs, *_checks(program)]))

    def add(self, value: Value) -> Value:
        if value.primitive is reshape:
            try:
                self.layouts[value]
            except ValueError:
                value = replace(value, args=(self.copy(value.args[0]),))
        return super().add(value)

    def copy(self, value: Value) -> Value:
        return self.make(copy, [value], value.shape, value.dtype)

    def dense(self, value: Value, skipped: int = 0) -> Value:
        """`value`, lying in memory in order and with no gaps along all but some first axes."""
        return value if self.layouts[value].is_dense(skipped) else self.copy(value)

    def stack_of(self, value: Value, stack: Sequence[int]) -> Value:
        """Its matrices, broadcast to a stack of this shape."""
        return self.broadcast(value, (*stack, *value.shape[-2:]))

    def check(self, condition: Value) -> None:
        condition = unbroadcast(condition)
        known_to_hold = condition.data is not None and np.all(condition.data)
        if not known_to_hold and condition not in self._checked:
            self._checked.add(condition)
            self.make(require, [condition], (), bool)

    def checked(self, nested: Nested, args: Sequence[Value], may_fail: bool = False) -> list[Value]:
        """The results of `nested`. Its kernel has one more, which tells if it got to the end."""
        like = [*nested.results, Value((), np.dtype(bool))]
        *results, passed = self.several(run_nested, args, like, nested=nested)
        if may_fail or any(map(_checks, nested.programs)):
            self.check(passed)
        return results


def _checks(program: Program) -> list[Value]:
    return [value for value in program.operations if value.primitive is require]
