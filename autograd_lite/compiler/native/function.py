"""A program as native code: the passes in order, the cache of their results, and the call."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core import ownership
from ...ops.elementwise import where
from ...ops.indexing import subscript
from ..program.errors import IN_WARNINGS
from ..program.nested import Loop, nested_in, programs_in
from ..program.operations import Array, Program, Value, pick
from ..program.vocabulary import INDEXED, ROUTINES, is_understood, templates_of, ufunc_of
from . import machine
from .arrays import ALIGNMENT, aligned_copy, aligned_empty
from .emit.builder import Module
from .emit.plans import emit
from .emit.ufuncs import EMITTERS
from .passes.decompose import decompose
from .passes.decompose.routines import has_routine
from .passes.mark_zeros import mark_zeros
from .passes.pipeline import cycles, planned
from .runtime import door
from .threads import get_num_threads

_DTYPES = frozenset(map(np.dtype, "?bhilqBHILQfd"))
_CACHED_PROGRAMS = 128


def is_native(value: Value) -> bool:
    """Whether there is a kernel for this operation, or memory for this input."""
    arrays = [v for v in (value, *value.args) if v.dtype != object]
    if not all(v.size and v.dtype in _DTYPES for v in arrays):
        return False
    if value.primitive is pick:
        return True
    if nested := nested_in(value):
        return all(map(is_all_native, nested.programs))
    if ufunc_of(value) or value.primitive is where:
        if any(arg.is_python_number for arg in value.args):  # it is too large for the dtype
            return False
        uniform = len({arg.dtype for arg in value.args}) == 1
        return value.primitive is where or (
            uniform and value.name in EMITTERS[value.args[0].dtype.kind]
        )
    if value.primitive in ROUTINES:
        return has_routine(value)
    if value.primitive in INDEXED or value.primitive is subscript:
        return not any(
            type(entry) is bool for template in templates_of(value) for entry in template
        )
    return value.primitive is None or is_understood(value)


def is_all_native(program: Program) -> bool:
    ends = [Value(value.shape, value.dtype) for value in (*program.inputs, *program.outputs)]
    return all(map(is_native, [*program.operations, *ends]))


def _may_stop_early(program: Program) -> bool:
    return any(
        (isinstance(loop := nested_in(value), Loop) and loop.stops)
        or any(map(_may_stop_early, programs_in(value)))
        for value in program.operations
    )


class ObjectCode(NamedTuple):
    code: bytes
    shared: dict[str, Callable[[Module], None]]  # how to define the shared functions that it calls
    arena_bytes: int
    threaded: bool
    cycles: float
    description: str


def translate(
    program: Program,
    overwrites: dict[int, int],
    state: set[int],
    target: machine.Target,
    threads: int,
    watched: int = 0,
) -> ObjectCode:
    """From a decomposed program to machine code."""
    plan = planned(program, overwrites, state, target, threads)
    module, arena_bytes = emit(plan, target, watched, has_state=bool(state))
    code, threaded = machine.compile_object(str(module), target), plan.threads > 1
    return ObjectCode(code, module.shared, arena_bytes, threaded, cycles(plan, target), str(plan))


def compile_shared(
    definitions: Iterable[Callable[[Module], None]], target: machine.Target
) -> bytes:
    module = Module()
    for define in definitions:
        define(module)
    return machine.compile_object(str(module), target)


_shared: dict[str, machine.Library] = {}


def _load(translation: ObjectCode) -> machine.Library:
    """Load it, after compiling those of its shared functions that are new to this process."""
    if missing := {name: x for name, x in translation.shared.items() if name not in _shared}:
        library = machine.Library(compile_shared(missing.values(), machine.host()))
        for name in missing:
            library.publish(name)
            _shared[name] = library
    translation.shared.clear()  # they would keep all the module's text alive
    if translation.threaded:
        door.start_pool()
    return machine.Library(translation.code)


_translations: OrderedDict[Hashable, ObjectCode] = OrderedDict()
_arenas: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def _arena(size: int) -> Array:
    """Programs of about one size use the same working memory. The door keeps their calls apart."""
    rounded = 1 << size.bit_length() if size < 2**28 else size
    arena = _arenas.get(rounded)
    if arena is None:
        arena = _arenas[rounded] = aligned_empty((rounded,), np.dtype(np.uint8))
    return arena


class NativeFunction:
    """Its arrays are the inputs, then the `constants`, then the outputs that overwrite no input.

    `overwrites` has, for some outputs, the input whose array is to receive it. Those and the other
    outputs in `state` are written only once every check has passed. `recorded` has what each input
    once held, or None. `watched` has the bits of the floating-point errors that stop a call.
    """

    def __init__(
        self,
        program: Program,
        overwrites: dict[int, int],
        state: set[int],
        recorded: Sequence[Array | None],
        watched: int = 0,
    ) -> None:
        program, constants = decompose(program)
        program = mark_zeros(program, [*recorded, *constants])
        self.constants = [aligned_copy(array, array.dtype) for array in constants]
        fresh = [i for i in range(len(program.outputs)) if i not in overwrites]
        self._outputs = [program.outputs[i] for i in fresh]
        # A loop that stops leaves rows unwritten. Stale bits there could look like an overflow.
        self._new_output = np.zeros if _may_stop_early(program) else np.empty
        self._arguments = program.inputs + self._outputs
        self._overwritten = {
            *overwrites.values(),
            *(len(program.inputs) + n for n, i in enumerate(fresh) if i in state),
        }

        with machine.lock:
            settings = machine.host(), get_num_threads(), watched
            key = program.fingerprint(), tuple(overwrites.items()), frozenset(state), settings
            if key not in _translations:
                _translations[key] = translate(program, overwrites, state, *settings)
            self._code = _translations[key]
            _translations.move_to_end(key)
            if len(_translations) > _CACHED_PROGRAMS:
                _translations.popitem(last=False)
            self._library = _load(self._code)
            self._arena = _arena(self._code.arena_bytes)
        self._copies: dict[int, Array] = {}
        self._function = self.bind(set())

    def bind(self, stacked: set[int]) -> Callable[..., int | None]:
        """The built-in function. The `stacked` arrays have a row for each step."""
        arguments = []
        for position, value in enumerate(self._arguments):
            overwritten, itemsize = position in self._overwritten, value.dtype.itemsize
            arguments.append(
                door.Argument(
                    kind=ord(value.dtype.kind),
                    itemsize=itemsize,
                    size=value.size,
                    step=value.size * itemsize if position in stacked else 0,
                    exclusive=overwritten and ownership.COUNTS_ARE_RELIABLE,
                    misalignment=ALIGNMENT - 1 if overwritten else 0,
                )
            )
        duration = None if self._overwritten else self._code.cycles
        function = door.bind(self._library, self._arena, arguments, duration)
        return function if ownership.COUNTS_ARE_RELIABLE else partial(self._on_copies, function)

    def _on_copies(
        self, function: Callable[..., int | None], count: int, *arrays: Array
    ) -> int | None:
        """With no way to tell who holds an array, overwrite only copies made for this call."""
        for position in self._overwritten:
            if self._copies.get(position) is not arrays[position]:
                return position
        status = function(count, *arrays)
        if status is None or status < 0:
            self._copies.clear()
        return status

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run a program that overwrites no input. It raises a watched error in NumPy's words."""
        outputs = [self._new_output(value.shape, value.dtype) for value in self._outputs]
        arrays = [*inputs, *self.constants, *outputs]
        while (status := self._function(1, *arrays)) is not None:
            if status < 0:
                errors = door.stop_of(status)[1]
                met = ", ".join([words for bit, words in IN_WARNINGS.items() if bit & errors])
                raise FloatingPointError(met) if met else ValueError("A check failed.")
            arrays[status] = self.accepted(arrays[status], status)
        return outputs

    def accepted(self, array: Array, position: int) -> Array:
        """A copy of an array that the code has declined, which it will accept."""
        shape, dtype = self._arguments[position].shape, self._arguments[position].dtype
        if array.shape not in (shape, (*array.shape[:1], *shape)):
            raise ValueError(f"An array of shape {shape} has become one of shape {array.shape}.")
        copy = aligned_copy(array, dtype)
        if not ownership.COUNTS_ARE_RELIABLE and position in self._overwritten:
            self._copies[position] = copy
        return copy

    def __str__(self) -> str:
        return self._code.description
