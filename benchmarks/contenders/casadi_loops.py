"""CasADi: the loop unrolled into SX expressions, and evaluated with no conversion of arrays."""

import casadi
import numpy as np

from .. import loops
from ..trial import timed


def lotka_volterra():
    given, observed = loops.arguments(loops.lotka_volterra)
    rates, seen = casadi.SX.sym("rates", 4), casadi.SX.sym("seen", 2, len(observed))
    state, total = casadi.SX([1, 2]), 0
    for step in range(len(observed)):
        state = loops.runge_kutta(lambda x: casadi.vertcat(*loops.predation(rates, x)), state)
        total += casadi.sumsqr(state - seen[:, step])
    function = casadi.Function("loss", [rates, seen], [total, casadi.gradient(total, rates)])

    buffer, call = function.buffer()
    arguments, results = [given, observed.ravel()], [np.empty(1), np.empty(4)]
    for position, (argument, result) in enumerate(zip(arguments, results, strict=True)):
        buffer.set_arg(position, memoryview(argument))
        buffer.set_res(position, memoryview(result))
    call()
    return timed(lambda kept=(buffer, arguments): call(), [results[0][0], results[1]])
