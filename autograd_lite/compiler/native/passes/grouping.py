"""Part of `fuse`: decides which operations go into one fusion.

Every operation gets a phase. A value that cannot be handed on in registers, such as a total or
what is read transposed, must be made in an earlier phase than it is used. Within one phase, the
operations that hand values to each other, or read the same array, form a group.
"""

from collections import defaultdict

from ....ops.shapes import reshape
from ...program.operations import Program, Shape, Value, squeezed
from ...program.vocabulary import REDUCTIONS, VIEWS, copy, is_elementwise, tanh_slope
from .decompose.lowering import require
from .layouts import Layouts

_LARGEST_GROUP = 96  # operations; more would spill registers and be slow to compile
COMBINES = {**REDUCTIONS, require: "logical_and"}  # each reduction's ufunc


def is_map(value: Value) -> bool:
    """Whether each element of the result comes from the same element of each operand."""
    return value.primitive in (copy, tanh_slope) or is_elementwise(value)


def visited_shape(value: Value) -> Shape | None:
    """The positions that a fusable operation visits."""
    if value.primitive in COMBINES:
        return value.args[0].shape
    return value.shape if is_map(value) else None


def _aligned_source(arg: Value, user: Value) -> Value | None:
    """The value behind `arg`, if `user` needs its elements one by one and in their own order."""
    source, shape = arg.args[0] if arg.primitive is reshape else arg, visited_shape(user)
    if shape is None or source.primitive in VIEWS:
        return None
    return source if squeezed(source.shape) == squeezed(arg.shape) == squeezed(shape) else None


def grouped(program: Program, layouts: Layouts, in_place: dict[Value, Value]) -> list[list[Value]]:
    """Each group comes after those that it needs."""
    operations = [value for value in program.operations if value.primitive not in VIEWS]
    phases = _phases(operations, program.outputs, layouts, in_place)
    # A union-find of operations, and of (value, phase), through which those that use it meet.
    leaders: dict[object, object] = {}

    def leader(member: object) -> object:
        while (above := leaders.setdefault(member, member)) != member:
            leaders[member] = member = leaders[above]
        return member

    for value in operations:
        leaders[leader(value)] = leader((value, phases[value]) if is_map(value) else value)
        for arg in value.args:
            source = _aligned_source(arg, value)
            if source is not None and source.data is None:
                leaders[leader(value)] = leader((source, phases[value]))
    groups: dict[object, list[Value]] = {}
    for value in sorted(operations, key=phases.__getitem__):
        groups.setdefault(leader(value), []).append(value)
    return [
        group[start : start + _LARGEST_GROUP]
        for group in groups.values()
        for start in range(0, len(group), _LARGEST_GROUP)
    ]


def _phases(
    operations: list[Value], outputs: list[Value], layouts: Layouts, in_place: dict[Value, Value]
) -> dict[Value, int]:
    """Each operation runs as late as it can, in phase 0 or before, unless it is `_done_early`."""
    phases: defaultdict[Value, int] = defaultdict(int)
    overwriters = {table: write for write, table in in_place.items()}
    for value in reversed(operations):
        for arg in value.args:  # a table is read before it is overwritten
            write = overwriters.get(layouts[arg].base, value)
            if write is not value:
                phases[value] = min(phases[value], phases[write] - 1)
        for arg in value.args:
            base = layouts[arg].base
            phases[base] = min(phases[base], phases[value] - (not _can_fuse(arg, value, layouts)))
    for value in _done_early(operations, outputs, layouts):
        needs = [
            phases[base] + (not _can_fuse(arg, value, layouts))
            for arg in value.args
            if (base := layouts[arg].base).primitive is not None
        ]
        sources = [_aligned_source(arg, value) for arg in value.args]
        if any(x is not None and is_map(x) and phases[x] == max(needs) for x in sources):
            phases[value] = max(needs)  # beside the map that makes its input
    return phases


def _can_fuse(arg: Value, user: Value, layouts: Layouts) -> bool:
    base = layouts[arg].base
    return is_map(base) and _aligned_source(arg, user) is base


def _done_early(operations: list[Value], outputs: list[Value], layouts: Layouts) -> list[Value]:
    """What is best done while its input is in registers.

    That is reductions, the maps that only they use, and tanh's slope, which tanh has half made.
    """
    early, stored = [], {layouts[output].base for output in outputs}
    for value in reversed(operations):
        if value.primitive in COMBINES or (is_map(value) and value not in stored):
            early.append(value)
            stored.update(layouts[x].base for x in value.args if not _can_fuse(x, value, layouts))
        else:
            early += [value] * (value.primitive is tanh_slope)
            stored.update(layouts[arg].base for arg in value.args)
    return early[::-1]
