"""Pass: group operations into kernels, so that values inside a group never reach memory."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ....ops.indexing import gather, scatter_add
from ....ops.indices import ARRAY
from ....ops.products import matmul
from ....ops.shapes import concatenate
from ...program.nested import Loop, Nested, nested_in
from ...program.operations import Program, Value, pick, squeezed
from ...program.regions import contiguous_strides, read_region, write_region
from ...program.vocabulary import (
    VIEWS,
    WRITES,
    scatter_onto,
)
from ...program.writes import in_place_writes, only_read_back
from .grouping import COMBINES, grouped, is_map, nest_shape
from .kernels import (
    TINY,
    Access,
    Buffer,
    Dataflow,
    Kernel,
    Lookup,
    Nest,
    Nesting,
    Product,
    Routine,
    Step,
    Store,
    copy_nest,
)
from .layouts import Indices, Layout, Layouts, indexed
from .lowering import require
from .routines import routine
from .stencils import border, large_boxes


def fuse(program: Program) -> Dataflow:
    return _Fuser(program).run()


class _Fuser:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.operations = [value for value in program.operations if value.primitive not in VIEWS]
        self.layouts = Layouts()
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
        self.pieces = self._place_maps()

    def run(self) -> Dataflow:
        groups = grouped(self.program, self.layouts, self.in_place)
        group_of = {value: number for number, group in enumerate(groups) for value in group}
        outputs = [self.layouts[output].base for output in self.program.outputs]
        stored = set(outputs)
        for value in self.operations:
            read = [x for x, _ in self.pieces[value]] if value in self.pieces else value.args
            bases = (self.layouts[arg].base for arg in read)
            stored.update(base for base in bases if group_of.get(base) != group_of[value])
        kernels: list[Kernel] = []
        for group in groups:
            fusable = nest_shape(group[0]) is not None
            kernels += [self._nest(group, stored)] if fusable else self._unfused(group[0])
        checks = [value for value in self.operations if value.primitive is require]
        return Dataflow(
            [_tidied(kernel) for kernel in kernels if kernel.size],
            *[
                [self.buffers[v] for v in values]
                for values in (self.program.inputs, outputs, checks)
            ],
        )

    def _place_maps(self) -> dict[Value, list[tuple[Value, Layout]]]:
        """A map writes straight into whatever is pieced together from it.

        Returns, for each value that is made of pieces, those that are left to copy.
        """
        outputs = {self.layouts[output].base for output in self.program.outputs}
        pieces: dict[Value, list[tuple[Value, Layout]]] = {}
        for value in self.operations:
            if places := _places(value, self.layouts[value]):
                pieces[value] = []
                for part, place in zip(value.args, places, strict=True):
                    fits = is_map(part) and part.shape == place.shape
                    if fits and value.size > TINY and value not in outputs:
                        self.placed[part].append(place)
                    else:
                        pieces[value].append((part, place))
        return pieces

    def _access(self, layout: Layout, shape: tuple[int, ...]) -> Access:
        return Access(self.buffers[layout.base], layout.offset, layout.strides_over(shape))

    def _nest(self, group: list[Value], stored: set[Value]) -> Nest:
        nest = Nest(squeezed(nest_shape(group[0]) or ()), [], [], [], [])
        numbers: dict[object, int] = {}

        def step(key: object, new: Step) -> int:
            if key not in numbers:
                numbers[key] = len(nest.steps)
                nest.steps.append(new)
            return numbers[key]

        def access(layout: Layout, shape: tuple[int, ...]) -> Access:
            full = self._access(layout, shape)
            return full._replace(
                strides=tuple(itertools.compress(full.strides, [n != 1 for n in shape]))
            )

        def operand(arg: Value, shape: tuple[int, ...]) -> int:
            base = self.layouts[arg].base
            if base in numbers:
                return numbers[base]
            if base.data is not None:
                return step(base, Step("number", (base.data.flat[0],), base.dtype))
            read = access(self.layouts[arg], shape)
            if read not in numbers:
                nest.reads.append(read)
            return step(read, Step("load", (len(nest.reads) - 1,), arg.dtype))

        for value in group:
            shape = nest_shape(value) or ()
            args = tuple([operand(arg, shape) for arg in value.args])
            layout = self.layouts[value]
            if value.primitive in COMBINES:
                axis = value.params.get("axis", range(len(shape)))
                kept = tuple([1 if i in axis else length for i, length in enumerate(shape)])
                nest.writes.append(access(layout.viewed(lambda x, s=kept: x.reshape(s)), shape))
                nest.stores.append(Store(args[0], COMBINES[value.primitive]))
                continue
            number = step(value, Step(value.name, args, value.dtype))
            for place in [layout] * (value in stored) + self.placed[value]:
                nest.writes.append(access(place, shape))
                nest.stores.append(Store(number))
        return nest

    def _unfused(self, value: Value) -> Iterator[Kernel]:
        kind, result = value.primitive, self.layouts[value]
        args = [self.layouts[arg] for arg in value.args]
        if kind is pick:
            return
        if nested := nested_in(value):
            yield from self._nesting(value, nested, args)
        elif kind is matmul:
            shape = (*value.shape, args[0].shape[-1])
            a, b = (
                args[0].viewed(lambda x: x[..., None, :]),
                args[1].viewed(lambda x: x.mT[..., None, :, :]),
            )
            c = result.viewed(lambda x: x[..., None])
            reads = [self._access(a, shape), self._access(b, shape)]
            yield Product(shape, reads, [self._access(c, shape)], **value.params)
        elif kind is routine:
            shape = (math.prod(value.shape[:-2]), *value.shape[-2:])
            source, target = (
                Access(self.buffers[x.base], x.offset, contiguous_strides(shape))
                for x in (args[0], result)
            )
            yield Routine(shape, [source], [target], value.params["name"])
        elif value in self.pieces:
            for piece, place in self.pieces[value]:
                yield self._scatter(self.layouts[piece], place)
            if kind is scatter_add and len(args) == 1 and (boxes := large_boxes(value)):
                for template in border(boxes[0], value.shape):
                    yield self._zeros(indexed(result, template, [])[0])
        elif kind is gather or kind is read_region:
            nest = self._scatter(result, *_place(value, args[0], args[1:]))
            nest.reads[0], nest.writes[0] = nest.writes[0], nest.reads[0]
            nest.lookups = tuple([lookup._replace(moves=0) for lookup in nest.lookups])
            yield nest
        elif kind in WRITES:
            if value not in self.uncopied:
                yield self._scatter(args[0], result)
            adds = value.params["adds"] if kind is write_region else kind is scatter_onto
            yield self._scatter(args[1], *_place(value, result, args[2:]), adds=adds)
        else:
            assert kind is scatter_add
            yield self._zeros(result)
            templates = value.params["templates"]
            arrays = iter(args[len(templates) :])
            for part, template in zip(args, templates, strict=False):
                own = list(itertools.islice(arrays, template.count(ARRAY)))
                yield self._scatter(part, *indexed(result, template, own), adds=True)

    def _zeros(self, place: Layout) -> Nest:
        zero = Step("number", (0,), place.base.dtype)
        return Nest(place.shape, [], [self._access(place, place.shape)], [zero], [Store(0)])

    def _nesting(self, value: Value, nested: Nested, args: list[Layout]) -> Iterator[Kernel]:
        """An access's one stride is how far it moves from one step of a loop to the next."""
        likes = [*nested.results, Value((), np.dtype(bool))]
        writes = [
            Access(self.picked.get((value, i)) or Buffer(like.size, like.dtype), 0, (0,))
            for i, like in enumerate(likes)
        ]
        reads = [Access(self.buffers[arg.base], arg.offset, (0,)) for arg in args]
        if isinstance(nested, Loop):
            for start, carry in zip(args[: nested.carries], writes, strict=False):
                target = carry._replace(strides=contiguous_strides(start.shape))
                yield copy_nest(start.shape, self._access(start, start.shape), target)
            for i in range(nested.carries, nested.carries + nested.sequences):
                reads[i] = reads[i]._replace(strides=args[i].strides[:1])
            for i in range(nested.carries, len(nested.results)):
                writes[i] = writes[i]._replace(strides=(nested.body.outputs[i].size,))
            del reads[: nested.carries]
        yield Nesting((1,), reads, writes, nested)

    def _scatter(
        self, source: Layout, place: Layout, lookups: Sequence[Indices] = (), adds: bool = False
    ) -> Nest:
        """Copy `source` to the `place`, as moved by the lookups, or add it there."""
        write = self._access(place, place.shape)._replace(indirect=bool(lookups))
        nest = copy_nest(place.shape, self._access(source, place.shape), write)
        nest.stores[0] = Store(0, "add", onto=True) if adds else Store(0)
        nest.reads += [self._access(array, place.shape) for array, _, _ in lookups]
        nest.lookups = tuple([Lookup(1 + i, n, stride) for i, (_, n, stride) in enumerate(lookups)])
        return nest


def _places(value: Value, result: Layout) -> list[Layout]:
    """Where each argument goes, if `value` is made by laying them side by side."""
    if value.primitive is concatenate:
        axis = value.params["axis"]
        starts = itertools.accumulate([part.shape[axis] for part in value.args], initial=0)
        return [
            result._replace(shape=part.shape, offset=start * result.strides[axis])
            for part, start in zip(value.args, starts, strict=False)
        ]
    if value.primitive is scatter_add and (
        (len(value.args) == 1 and large_boxes(value)) or _covers_once(value)
    ):
        return [indexed(result, template, [])[0] for template in value.params["templates"]]
    return []


def _covers_once(scatter: Value) -> bool:
    """Whether each element gets exactly one value, as in the gradient of `np.split`."""
    templates = scatter.params["templates"]
    if len(scatter.args) > len(templates) or sum(x.size for x in scatter.args) != scatter.size:
        return False
    counts = np.zeros(scatter.shape, np.uint16)
    for template in templates:
        counts[template] += 1
    return bool(np.all(counts == 1))


def _place(value: Value, table: Layout, arrays: list[Layout]) -> tuple[Layout, list[Indices]]:
    """The part of `table` that `value` reads or writes."""
    if "template" in value.params:
        return indexed(table, value.params["template"], arrays)
    shape, strides = value.params["region"]
    return table._replace(shape=shape, strides=strides), [(arrays[0], math.prod(table.shape), 1)]


def _tidied(kernel: Kernel) -> Kernel:
    """Order a loop's axes as its data lies in memory, with none of length 1 but at least one."""
    if isinstance(kernel, Nest):
        axes = [axis for axis, length in enumerate(kernel.shape) if length != 1]
        if not kernel.lookups:  # whose order decides which of two writes is the last
            weights = np.abs([access.strides for access in kernel.accesses]).sum(axis=0)
            axes.sort(key=lambda axis: -weights[axis])
        kernel.shape = tuple([kernel.shape[axis] for axis in axes]) or (1,)
        for accesses in (kernel.reads, kernel.writes):
            accesses[:] = [
                x._replace(strides=tuple([x.strides[a] for a in axes]) or (1,)) for x in accesses
            ]
    return kernel
