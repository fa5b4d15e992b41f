"""Emits the choice of whether a short program hands parts of its stages to other threads.

Moving data between two cores can cost more than the second core saves. That depends on which cores
the threads have just now, so the program times itself, and at times tries the way that was slower.
The parts are the same whoever runs them, and so are the results.
"""

from ..machine import Target
from .builder import ADDRESS, INDEX, INT, Function, Module, Pointer, Vector

_STATE = "pace"
_ALONE, _CALLS, _TIMES = range(3)  # its words; there is a time for together, and one for alone
_LONGEST = 1_000_000  # cycles; a longer program always gains from threads
_TURN_CYCLES, _TURN_CALLS = 1_500_000, 8  # a turn outlasts waking a thread and moving the data
_TURNS_TOGETHER, _TURNS_ALONE = 128, 16  # between trials; the time alone hardly changes


def is_alone(code: Function) -> Vector:
    """Whether the caller is to run all the parts itself."""
    return (_state(code) + _ALONE).load().not_equal(0)


def is_worth_pacing(cycles: float, target: Target) -> bool:
    return cycles < _LONGEST and target.triple.startswith("x86")  # others may forbid the counter


def emit_paced(module: Module, name: str, program: str, cycles: float) -> None:
    """Define `name` as a call of `program`, which takes about so many `cycles` on one thread."""
    code = module.function(ADDRESS)
    state, start = _state(code), _now(code)
    result = code.call(program, code.parameters, INT)
    time, place = _now(code) - start, state + _TIMES + (state + _ALONE).load()
    mean = place.load().equal(0).select(time, place.load())
    place.store(mean + ((time.intrinsic("umin", mean * 2) - mean) >> 2))  # if interrupted, twice

    calls, length = (state + _CALLS).load() + 1, max(_TURN_CALLS, int(_TURN_CYCLES / cycles))
    (state + _CALLS).store(calls)
    with code.when((calls % length).equal(0)):
        alone_wins = (state + (_TIMES + 1)).load() < (state + _TIMES).load()
        between = alone_wins.select(code.index(_TURNS_ALONE), _TURNS_TOGETHER)
        is_trial = (calls / length % between).equal(2)  # once each way has had a first turn
        (state + _ALONE).store((alone_wins ^ is_trial).astype(INDEX))
    code.ret(result)
    code.define(name)


def _state(code: Function) -> Pointer:
    code.module.symbols[_STATE] = f"@{_STATE} = internal global [4 x i64] zeroinitializer, align 64"
    return Pointer(code.symbol(_STATE), INDEX)


def _now(code: Function) -> Vector:
    return code.call("llvm.readcyclecounter", [], INDEX)
