"""Pass: let a scatter of rows compute what it adds, so that those rows never reach memory.

`table.at[rows].add(weights[columns] * values)`, as in a sparse product, becomes one loop.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from .costs import step_cycles
from .kernels import Buffer, Dataflow, Fusion, Step

_SHORTEST_ROW = 32  # elements; with shorter ones, the time goes to finding them
_MOST_CYCLES = 4  # for a vector; a scatter runs on one thread, so longer work is better apart


def fuse_scatters(flow: Dataflow, overwritten: Iterable[Buffer]) -> Dataflow:
    """Reads of the `overwritten` inputs stay early, so that those can be updated in place."""
    uses = Counter([*flow.outputs, *[x.buffer for kernel in flow.kernels for x in kernel.accesses]])
    last_write = {x.buffer: n for n, kernel in enumerate(flow.kernels) for x in kernel.writes}
    last_write |= dict.fromkeys(overwritten, len(flow.kernels))
    movable = {  # what only one kernel needs, from buffers that are not overwritten afterwards
        kernel.writes[0]: kernel
        for number, kernel in enumerate(flow.kernels)
        if isinstance(kernel, Fusion) and _is_light_map(kernel)
        if uses[kernel.writes[0].buffer] == 2
        if all(last_write.get(x.buffer, -1) < number for x in kernel.reads)
    }
    kernels, moved = list(flow.kernels), set()
    for number, fusion in enumerate(flow.kernels):
        if (
            isinstance(fusion, Fusion)
            and fusion.lookups
            and fusion.stores[0].onto
            and _goes_by_rows(fusion)
        ):
            waiting = [fusion.reads[0]]
            while waiting:
                source = movable.get(waiting.pop())
                if source and source.shape == fusion.shape:
                    kernels[number] = fusion = _joined(source, fusion)
                    moved.add(source)
                    waiting += [x for x in source.reads if x.strides[-1]]  # not index arrays
    return replace(flow, kernels=[kernel for kernel in kernels if kernel not in moved])


def _goes_by_rows(fusion: Fusion) -> bool:
    """Whether its innermost loop is long, and looks nothing up."""
    along = [fusion.reads[lookup.read].strides[-1] for lookup in fusion.lookups]
    return fusion.shape[-1] >= _SHORTEST_ROW and not any(along)


def _is_light_map(fusion: Fusion) -> bool:
    is_map = (
        len(fusion.writes) == 1 and not fusion.stores[0].combine and not fusion.writes[0].indirect
    )
    return is_map and _goes_by_rows(fusion) and sum(map(step_cycles, fusion.steps)) <= _MOST_CYCLES


def _joined(source: Fusion, user: Fusion) -> Fusion:
    """The steps of `source`, and then those of `user`, which no longer loads their result."""
    gone, first = user.reads.index(source.writes[0]), len(source.steps)

    def read(old: int) -> int:
        """The new number of one of the user's reads. The write, -1, stays last."""
        return old if old < 0 else len(source.reads) + old - (old > gone)

    def step(old: Step) -> Step:
        if old.name != "load":
            return old._replace(args=tuple([first + arg for arg in old.args]))
        if old.args == (gone,):
            return Step("copy", (source.stores[0].step,), old.dtype)
        return old._replace(args=(read(old.args[0]),))

    lookups = [x._replace(read=read(x.read), moves=read(x.moves)) for x in user.lookups]
    return Fusion(
        user.shape,
        [*source.reads, *user.reads[:gone], *user.reads[gone + 1 :]],
        user.writes,
        [*source.steps, *map(step, user.steps)],
        [store._replace(step=first + store.step) for store in user.stores],
        (*source.lookups, *lookups),
    )
