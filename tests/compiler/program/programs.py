"""Small programs for the passes to work on."""

import numpy as np

import autograd_lite as ag
from autograd_lite.compiler.program.nested import nested_in
from autograd_lite.compiler.program.operations import Program
from autograd_lite.compiler.tracing.loops.capturing import LoopTranscriber
from autograd_lite.core import observing, tree


def recorded(function, *arrays):
    """The program of `function`, which gets a Tensor for each array, or ones for each shape."""
    tensors = [ag.tensor(np.ones(x) if type(x) is tuple else x) for x in arrays]
    transcriber = LoopTranscriber(lambda function: lambda: None)
    inputs = [transcriber.external(tensor).value for tensor in tensors]
    with observing(transcriber):
        results = tree.flatten(function(*tensors))[0]
    return Program(inputs, transcriber.operations, list(map(transcriber.value_of, results)))


def names(program):
    return [value.name for value in program.operations]


def the_loop(program):
    (loop,) = filter(None, map(nested_in, program.operations))
    return loop
