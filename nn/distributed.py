"""Data-parallel training on MPI. Start a script with `mpiexec -n 2 python train.py`:

    import nn.distributed  # first: from here on, a rank that fails ends the job

    step = nn.distributed.training_step(model, nn.losses.cross_entropy, optimizer)
    for x, y in batches:  # the same batches on every rank
        loss = step(*nn.distributed.shard(x, y))

Without `mpiexec` the same script runs as one rank.
"""

import atexit
import functools
import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

import autograd_lite as ag

from .module import Module
from .objective import in_our_order
from .optim import Optimizer
from .state import Array, State, as_array

try:
    import mpi4py  # noqa: F401
except ImportError as error:
    raise ImportError(
        'nn.distributed needs mpi4py: run `pip install ".[mpi]"` in a clone.'
    ) from error

_TAGS = 32768  # the fewest that MPI may offer


class _Job:
    """This process's place among the ranks. No rank waits for one that has failed or left."""

    def __init__(self) -> None:
        from mpi4py import MPI  # which starts MPI

        self.mpi, self.world = MPI, MPI.COMM_WORLD.Dup()
        self._collectives = 0
        if self.world.size > 1:
            self._report, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)
            neighbours = self.world.Split_type(MPI.COMM_TYPE_SHARED).Get_size()
            cores = max(1, (os.cpu_count() or 1) // neighbours)
            ag.set_num_threads(min(ag.get_num_threads(), cores))

    def reduce(self, values: Array, operation: Any) -> None:
        self._wait(self.world.Iallreduce(self.mpi.IN_PLACE, values, operation))

    def first_ranks(self, state: State) -> State:
        """Rank 0's version of `state`."""
        layout = zlib.crc32(repr([(name, a.shape, a.dtype) for name, a in state.items()]).encode())
        extremes = np.array([layout, -layout])
        self.reduce(extremes, self.mpi.MAX)
        if extremes.sum():
            shapes = {name: f"{a.dtype}{a.shape}" for name, a in state.items()}
            raise ValueError(
                f"Every rank must build the same model and optimizer, but they differ. "
                f"Rank {self.world.rank} has {shapes}."
            )
        for values in state.values():
            self._wait(self.world.Ibcast([values, self.mpi.BYTE]))
        return state

    def _wait(self, request: Any) -> None:
        status = self.mpi.Status()
        while not request.Test():
            if self.world.Iprobe(tag=self._collectives % _TAGS, status=status):
                raise RuntimeError(
                    f"Rank {status.source} has exited while rank {self.world.rank} waits for it. "
                    "Every rank must take the same number of steps."
                )
        self._collectives += 1

    def _leave(self) -> None:
        """Tell the others, by the tag, the first collective that this rank will never join."""
        if not self.mpi.Is_finalized():
            ranks, tag = range(self.world.size), self._collectives % _TAGS
            sent = [self.world.isend(None, other, tag) for other in ranks]
            self.mpi.Request.waitall(sent + [self.world.irecv(source=other) for other in ranks])

    def _abort(self, *error: Any) -> None:
        try:
            self._report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.5)  # an abort discards what mpiexec has not yet passed on
        finally:
            self.mpi.COMM_WORLD.Abort(1)


_job = functools.cache(_Job)
# Under mpiexec, join at once: the others would wait for ever for a rank that failed before it did.
if os.environ.keys() & {"PMI_RANK", "PMIX_RANK"}:
    _job()


def rank() -> int:
    """This process's number, from 0. Print and save on rank 0 only."""
    return _job().world.rank


def size() -> int:
    """The number of processes."""
    return _job().world.size


def shard(*arrays: Any) -> Any:
    """This rank's block of the rows of each array. Blocks differ by one row at most.

    One array gives one block, and several give a tuple.
    """
    lengths = [len(array) for array in arrays]
    if len(set(lengths)) != 1:
        raise ValueError(f"shard takes arrays with equal numbers of rows, not {lengths}.")
    rows = slice(lengths[0] * rank() // size(), lengths[0] * (rank() + 1) // size())
    blocks = tuple(array[rows] for array in arrays)
    return blocks if len(blocks) > 1 else blocks[0]


def broadcast(model: Module, optimizer: Optimizer | None = None) -> None:
    """Give every rank the weights, the optimizer's state and the generator of rank 0."""
    model.load_state_dict(_job().first_ranks(model.state_dict()))
    if optimizer is not None:
        optimizer.load_state_dict(_job().first_ranks(optimizer.state_dict()))
    ag.random.set_state(_job().first_ranks({"state": ag.random.get_state()})["state"])


def training_step(
    model: Module,
    loss: Callable[[Any, Any], Any],
    optimizer: Optimizer,
    reduction: Literal["mean", "sum"] = "mean",
) -> Callable[[Any, Any], float]:
    """Broadcast from rank 0, and return `step(x, y)`, which each rank calls on its own rows.

    A step is that of one process on all the ranks' rows together, and returns the loss over them.
    Ranks may have different numbers of rows, or none. `reduction` says how `loss` combines rows.
    BatchNorm keeps the statistics of its own rank's rows.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is 'mean' or 'sum', not {reduction!r}.")
    broadcast(model, optimizer)
    job, parameters = _job(), optimizer.parameters
    # One message holds the gradients, a flag for each that exists, the loss and the row count.
    dtype = np.result_type(np.float32, *[parameter.dtype for parameter in parameters])
    edges = np.cumsum([0, *[parameter.size for parameter in parameters]]).tolist()
    averaged, ordered = reduction == "mean", in_our_order(loss)

    # The all-reduce stays between two jitted functions, since jit may run its function again.
    @ag.jit
    def differentiate(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        value = ordered(model(x), y)
        value.backward()
        weight = len(x) if averaged else 1
        parts = [np.zeros(p.size) if p.grad is None else p.grad * weight for p in parameters]
        parts += [np.array([p.grad is not None for p in parameters]), value.detach() * weight]
        return np.concatenate([part.astype(dtype).ravel() for part in [*parts, np.array(len(x))]])

    @ag.jit
    def update(message: Any, present: tuple[bool, ...]) -> None:
        for position, parameter in enumerate(parameters):
            total = message[edges[position] : edges[position + 1]].reshape(parameter.shape)
            gradient = total / message[-1] if averaged else total
            parameter.grad = gradient if present[position] else None
        optimizer.step()

    def step(x: Any, y: Any) -> float:
        x, y = as_array(x), as_array(y)
        # Each rank drops other units, and then all are back on one generator, one draw further on.
        ag.random.uniform()
        shared = ag.random.get_state()
        ag.random.seed(int(shared[0]) + job.world.rank)
        length = edges[-1] + len(parameters) + 2
        message = differentiate(x, y).numpy() if len(x) else np.zeros(length, dtype)
        ag.random.set_state(shared)
        job.reduce(message, job.mpi.SUM)
        if not message[-1]:
            raise ValueError("No rank was given any rows.")
        update(message, tuple((message[edges[-1] : -2] > 0).tolist()))
        return float(message[-2] / message[-1] if averaged else message[-2])

    return step
