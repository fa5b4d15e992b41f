"""Pass: group operations into kernels, so that values inside a group never reach memory."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ....ops.indexing import gather, scatter_add
from ....ops.products import matmul
from ....ops.shapes import concatenate
from ...program.nested import Loop, Nested, nested_in
from ...program.operations import Program, Shape, Value, pick, squeezed
from ...program.regions import contiguous_strides, read_region, write_region
from ...program.vocabulary import VIEWS, WRITES, additions, index_arrays, scatter_onto
from ...program.writes import in_place_writes, only_read_back
from .decompose.lowering import require
from .decompose.routines import routine
from .decompose.stencils import border, large_windows
from .grouping import COMBINES, grouped, is_map, visited_shape
from .kernels import (
    TINY,
    Access,
    Buffer,
    Dataflow,
    Fusion,
    Kernel,
    Lookup,
    NestedKernel,
    Product,
    Routine,
    Step,
    Store,
    copying,
    filling,
)
from .layouts import Index, Layout, Layouts, indexed


def fuse(program: Program) -> Dataflow:
    return _Fuser(program).run()


class _Fuser:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.operations = [value for value in program.operations if value.primitive not in VIEWS]
        self.layouts = Layouts()
        self.outputs = [self.layouts[output].base for output in program.outputs]
        self.buffers = {
            value: Buffer(value.size, value.dtype) for value in (*program.inputs, *self.operations)
        }
        self.picked = {
            (value.args[0], value.params["position"]): self.buffers[value]
            for value in self.operations
            if value.primitive is pick
        }
        self.in_place = in_place_writes(program)
        self.uncopied = {*self.in_place, *only_read_back(program)}
        for write, table in self.in_place.items():
            self.buffers[write] = self.buffers[table]
        self.placed: defaultdict[Value, list[Layout]] = defaultdict(list)
        self.pieces: dict[Value, list[tuple[Value, Layout]]] = {}
        self._place_pieces()

    def _place_pieces(self) -> None:
        """In `concatenate([x + 1, y])`, the sum is `placed` straight into the result.

        What cannot be, as `y`, is left among the result's `pieces`, to be copied.
        """
        outputs = set(self.outputs)
        for value in self.operations:
            if places := _places(value, self.layouts[value]):
                self.pieces[value] = []
                for piece, place in zip(value.args, places, strict=True):
                    fits = is_map(piece) and piece.shape == place.shape
                    if fits and value.size > TINY and value not in outputs:
                        self.placed[piece].append(place)
                    else:
                        self.pieces[value].append((piece, place))

    def run(self) -> Dataflow:
        groups = grouped(self.program, self.layouts, self.in_place)
        group_of = {value: number for number, group in enumerate(groups) for value in group}
        stored = set(self.outputs)  # and whatever another group reads
        for value in self.operations:
            read = [x for x, _ in self.pieces[value]] if value in self.pieces else value.args
            bases = (self.layouts[arg].base for arg in read)
            stored.update(base for base in bases if group_of.get(base) != group_of[value])
        kernels: list[Kernel] = []
        for group in groups:
            fusable = visited_shape(group[0]) is not None
            kernels += [self._fusion(group, stored)] if fusable else self._unfused(group[0])
        return Dataflow(
            kernels=[_tidied(kernel) for kernel in kernels if kernel.size],
            inputs=[self.buffers[value] for value in self.program.inputs],
            outputs=[self.buffers[value] for value in self.outputs],
            checks=[self.buffers[value] for value in self.operations if value.primitive is require],
        )

    def _access(self, layout: Layout, shape: Shape) -> Access:
        buffer, strides = self.buffers[layout.base], layout.strides_over(shape)
        return Access(buffer, layout.offset, strides, indirect=bool(layout.indices))

    def _fusion(self, group: list[Value], stored: set[Value]) -> Fusion:
        fusion = Fusion(squeezed(visited_shape(group[0]) or ()), [], [], [], [])
        numbers: dict[Value | Access, int] = {}  # of the step that computes or loads each

        def step(key: Value | Access, new: Step) -> int:
            if key not in numbers:
                numbers[key] = len(fusion.steps)
                fusion.steps.append(new)
            return numbers[key]

        def access(layout: Layout, shape: Shape) -> Access:
            """With no axes of length 1, in which the members of a group may differ."""
            full = self._access(layout, shape)
            return full._replace(
                strides=tuple(itertools.compress(full.strides, [n != 1 for n in shape]))
            )

        def operand(arg: Value, shape: Shape) -> int:
            base = self.layouts[arg].base
            if base in numbers:
                return numbers[base]
            if base.data is not None:
                return step(base, Step("number", (), base.dtype, base.data.flat[0]))
            read = access(self.layouts[arg], shape)
            if read not in numbers:
                fusion.reads.append(read)
            return step(read, Step("load", (len(fusion.reads) - 1,), arg.dtype))

        for value in group:
            shape = visited_shape(value) or ()
            args = tuple([operand(arg, shape) for arg in value.args])
            layout = self.layouts[value]
            if value.primitive in COMBINES:
                axis = value.params.get("axis", range(len(shape)))
                kept = tuple([1 if i in axis else length for i, length in enumerate(shape)])
                fusion.writes.append(
                    access(layout._replace(shape=kept, strides=contiguous_strides(kept)), shape)
                )
                fusion.stores.append(Store(args[0], COMBINES[value.primitive]))
                continue
            number = step(value, Step(value.name, args, value.dtype))
            for place in [layout] * (value in stored) + self.placed[value]:
                fusion.writes.append(access(place, shape))
                fusion.stores.append(Store(number))
        return fusion

    def _unfused(self, value: Value) -> Iterator[Kernel]:
        """The kernels of an operation that is alone in its group. A `pick` needs none."""
        kind, result = value.primitive, self.layouts[value]
        args = [self.layouts[arg] for arg in value.args]
        if nested := nested_in(value):
            yield from self._nested(value, nested, args)
        elif kind is matmul:
            shape = (*value.shape, args[0].shape[-1])
            a = self._access(args[0].viewed(lambda x: x[..., None, :]), shape)
            b = self._access(args[1].viewed(lambda x: x.mT[..., None, :, :]), shape)
            c = self._access(result.viewed(lambda x: x[..., None]), shape)
            yield Product(shape, [a, b], [c], **value.params)
        elif kind is routine:
            shape = (math.prod(value.shape[:-2]), *value.shape[-2:])
            source, target = (
                Access(self.buffers[x.base], x.offset, contiguous_strides(shape))
                for x in (args[0], result)
            )
            yield Routine(shape, [source], [target], value.params["name"])
        elif value in self.pieces:
            for piece, place in self.pieces[value]:
                yield self._move(self.layouts[piece], place)
            if kind is scatter_add and len(args) == 1 and (windows := large_windows(value)):
                for template in border(windows[0], value.shape):
                    yield self._zeros(indexed(result, template))
        elif kind is gather or kind is read_region:
            yield self._move(_indexed_by(value, args[0], args[1:]), result)
        elif kind in WRITES:
            if value not in self.uncopied:
                yield self._move(args[0], result)
            adds = value.params["adds"] if kind is write_region else kind is scatter_onto
            yield self._move(args[1], _indexed_by(value, result, args[2:]), adds)
        elif kind is not pick:
            yield self._zeros(result)
            for added, template, arrays in additions(value):
                place = indexed(result, template, [self.layouts[array] for array in arrays])
                yield self._move(self.layouts[added], place, adds=True)

    def _zeros(self, place: Layout) -> Fusion:
        return filling(place.shape, 0, self._access(place, place.shape))

    def _move(self, source: Layout, target: Layout, adds: bool = False) -> Fusion:
        """Copy `source` to `target`, or add it there. One of the two may have index arrays."""
        indices, moves = (source.indices, 0) if source.indices else (target.indices, -1)
        reads = [self._access(x, target.shape) for x in (source, *[x.array for x in indices])]
        return Fusion(
            target.shape,
            reads,
            [self._access(target, target.shape)],
            [Step("load", (0,), reads[0].buffer.dtype)],
            [Store(0, "add", onto=True) if adds else Store(0)],
            tuple([Lookup(1 + i, x.length, x.stride, moves) for i, x in enumerate(indices)]),
        )

    def _nested(self, value: Value, nested: Nested, args: list[Layout]) -> Iterator[Kernel]:
        """An access's one stride is how far it moves from one step of a loop to the next.

        The first carries are copied to where the last are to be, and the loop updates them there.
        """
        likes = [*nested.results, Value((), np.dtype(bool))]  # see `Lowering.checked`
        writes = [
            Access(self.picked.get((value, i)) or Buffer(like.size, like.dtype), 0, (0,))
            for i, like in enumerate(likes)
        ]
        reads = [Access(self.buffers[arg.base], arg.offset, (0,)) for arg in args]
        if isinstance(nested, Loop):
            for start, carry in zip(args[: nested.carries], writes, strict=False):
                target = carry._replace(strides=contiguous_strides(start.shape))
                yield copying(start.shape, self._access(start, start.shape), target)
            for i in range(nested.carries, nested.carries + nested.sequences):
                reads[i] = reads[i]._replace(strides=args[i].strides[:1])
            for i in range(nested.carries, len(nested.results)):
                writes[i] = writes[i]._replace(strides=(nested.body.outputs[i].size,))
            del reads[: nested.carries]
        yield NestedKernel((1,), reads, writes, nested)


def _places(value: Value, result: Layout) -> list[Layout]:
    """Where each argument goes, if `value` is made by laying them side by side."""
    if value.primitive is concatenate:
        axis = value.params["axis"]
        starts = itertools.accumulate([piece.shape[axis] for piece in value.args], initial=0)
        return [
            result._replace(shape=piece.shape, offset=start * result.strides[axis])
            for piece, start in zip(value.args, starts, strict=False)
        ]
    if value.primitive is scatter_add and (
        (len(value.args) == 1 and large_windows(value)) or _covers_once(value)
    ):
        return [indexed(result, template) for template in value.params["templates"]]
    return []


def _covers_once(scatter: Value) -> bool:
    """Whether each element gets exactly one value, as in the gradient of `np.split`."""
    templates = scatter.params["templates"]
    if index_arrays(scatter) or sum(x.size for x in scatter.args) != scatter.size:
        return False
    counts = np.zeros(scatter.shape, np.uint16)
    for template in templates:
        counts[template] += 1
    return bool(np.all(counts == 1))


def _indexed_by(value: Value, table: Layout, arrays: list[Layout]) -> Layout:
    """The part of `table` that `value` reads or writes."""
    if "template" in value.params:
        return indexed(table, value.params["template"], arrays)
    shape, strides = value.params["region"]
    start = Index(arrays[0], math.prod(table.shape), 1)
    return table._replace(shape=shape, strides=strides, indices=(start,))


def _tidied(kernel: Kernel) -> Kernel:
    """Order a loop's axes as its data lies in memory, with none of length 1 but at least one."""
    if isinstance(kernel, Fusion):
        axes = [axis for axis, length in enumerate(kernel.shape) if length != 1]
        if not kernel.lookups:  # with those, the order decides which of two writes is the last
            weights = np.abs([access.strides for access in kernel.accesses]).sum(axis=0)
            axes.sort(key=lambda axis: -weights[axis])
        kernel.shape = tuple([kernel.shape[axis] for axis in axes]) or (1,)
        for accesses in (kernel.reads, kernel.writes):
            accesses[:] = [
                x._replace(strides=tuple([x.strides[a] for a in axes]) or (1,)) for x in accesses
            ]
    return kernel
