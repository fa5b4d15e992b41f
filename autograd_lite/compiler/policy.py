"""When compiling has been earned. It counts calls and sizes, never seconds, so a seed repeats."""

import math
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

# In the time of one multiply-add.
_EAGER_CALL = 5e6
_COMPILE = 5e10
_GOES_ON = 250  # a loop that has lasted this far is taken to last so many times longer
_TYPICAL_STEP, _TYPICAL_OPERATIONS = 5e7, 100
_CALLS_PER_RECORDING = 32  # a recording takes about as long as so many eager calls

_FIRST_SIGNATURES = 3  # are compiled on their first call, so that such a step resumes exactly
_FEW_SIGNATURES = 8  # while there are no more, each is compiled when it comes back
_MOST_DEBT = 16  # compiles that such a function gets before its calls have paid for them
_MOST_DEBT_EVER = 64  # with `strict`, or for calls that are known to come back
_PROMPT_TRIES = 3  # recordings in a row that may be wasted, before each next one waits longer
_FAILURES = 4  # in a row, after which a version whose reads have changed is dropped

MOST_ARGUMENTS = 10_000  # values; a call with more is never recorded
MOST_OPERATIONS = 2_000_000  # a recording gives up beyond them
MOST_DISTINCT = 10_000  # operations in native code, which take some seconds to compile
SHORTEST_STRETCH = 3  # operations between two that need NumPy; fewer do not repay a native call
LONGEST_REPLAYED = 200  # steps of a loop that is being recorded; more repay compiling it by itself

# Uncompiled calls in a row that `jit` does not even look at, since a look costs microseconds.
_LONGEST_REST = 64  # after a refusal
_REST_AMONG_MANY = 10  # so every 11th is seen: with a prime, a cycle of shapes shows them all

# How long it runs uncompiled without a warning.
_SET_UP_CALLS = 2  # in a row that may change Python's state
_PATIENCE = 32  # calls in a row that find no version
_MANY_SIGNATURES = 128

# In the time that it takes to copy or compare one byte.
_BYTES_PER_CALL, _BYTES_PER_OPERATION, _BYTES_PER_TOUCH = 2**20, 2**16, 4


def worth_compiling(calls: int, work: float, more_to_come: bool = True) -> bool:
    """Whether `calls` calls, of about `work` multiply-adds each, repay a compile.

    With `more_to_come` those are the calls so far, and otherwise all that there will be.

    >>> ag.worth_compiling(1, 100), ag.worth_compiling(1000, 100)
    (False, True)
    """
    expected = calls * _GOES_ON if more_to_come else calls
    return calls > 2 and expected * (_EAGER_CALL + work) > _COMPILE


@dataclass(slots=True)
class Demand:
    """The calls of one jitted function that have one signature."""

    rank: int  # how many other signatures came before it
    hits: int = 0  # calls that have run compiled code, until the policy collects them
    misses: int = 0  # calls in a row that have not
    waited: int = 0  # calls that have not, since the last recording
    wasted: float = 0  # recordings that no hits have made up for
    just_compiled: bool = False  # and no hit of it has been collected
    _met: MutableMapping[int, object] = field(default_factory=WeakValueDictionary)
    _came_back: MutableMapping[int, object] = field(default_factory=WeakValueDictionary)

    def note_misses(self, count: int) -> None:
        self.misses, self.waited = self.misses + count, self.waited + count

    def note_recording(self) -> None:
        self.wasted, self.waited, self.just_compiled = self.wasted + 1, 0, False

    def sees_again(self, instances: dict[int, object]) -> bool:
        """Whether these arguments, by id, are back for the first time, as in an ensemble."""
        back = all(key in self._met for key in instances)
        first_time = back and not all(key in self._came_back for key in instances)
        (self._came_back if back else self._met).update(instances)
        return first_time

    def may_be_set_up(self) -> bool:
        """Whether a call that has changed Python's state may be one of the first few that do."""
        return self.misses <= _SET_UP_CALLS

    def may_be_chance(self) -> bool:
        """Whether an inconclusive recording is to be forgotten, so that the next call tries."""
        return self.wasted <= _SET_UP_CALLS

    def keeps_failing(self) -> bool:
        return self.misses > _FAILURES


class Policy:
    """Decides when one jitted function may record and compile.

    Time goes to the compiler only after as much has gone to uncompiled calls, or been saved by
    compiled ones, so a run is never much slower for `jit`. The first few compiles are a debt.

    A call is `familiar` if one just like it has come before, and could have been compiled.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._signatures = 0
        self._debt = 0.0  # compiles that calls have not yet paid for; below zero, the savings
        self._work = _TYPICAL_STEP  # of one eager call, for each typical compile that it takes

    # Accounts

    def new_demand(self) -> Demand:
        self._signatures += 1
        return Demand(rank=self._signatures - 1)

    def collect(self, demand: Demand) -> None:
        """Take account of the hits, which for speed only count themselves."""
        if hits := demand.hits:
            saved = hits * (_EAGER_CALL + self._work) / _COMPILE
            self._debt = max(self._debt - saved, -_MOST_DEBT_EVER)
            made_up = demand.just_compiled + hits / _CALLS_PER_RECORDING
            demand.wasted = max(demand.wasted - made_up, 0)
            demand.hits, demand.misses, demand.just_compiled = 0, 0, False

    def note_compile(self, demand: Demand, operations: int, work: float) -> None:
        """A program that is longer than a typical step also takes that much longer to compile."""
        self._debt, demand.just_compiled = self._debt + 1, True
        length = operations / _TYPICAL_OPERATIONS
        self._work = (length * _TYPICAL_STEP + work) / max(length, 1)

    def refund(self, demand: Demand) -> None:
        """A version has gone with its argument. That is no loss, unless it was never used."""
        if self._debt >= 1 and (demand.hits or not demand.just_compiled):
            self._debt -= 1

    # Decisions

    def may_record(self, demand: Demand, familiar: bool) -> bool:
        if self._strict or (familiar and demand.wasted and self._debt < _MOST_DEBT_EVER):
            return self._debt < _MOST_DEBT_EVER
        beyond = demand.wasted - _PROMPT_TRIES
        if beyond >= 0 and demand.waited < 8 ** (beyond + 1):
            return False
        if demand.rank < _FIRST_SIGNATURES:
            affordable = self._debt < _MOST_DEBT
        else:
            few = self._signatures <= _FEW_SIGNATURES
            affordable = demand.waited > 2 and self._debt <= (_MOST_DEBT if few else -1)
        return affordable or worth_compiling(demand.waited, self._work, more_to_come=False)

    def may_compile(self, demand: Demand, familiar: bool) -> bool:
        """Whether a recording should go on to compile, or only see if a call like it comes."""
        return self._strict or familiar or demand.wasted < _PROMPT_TRIES

    def may_try_again(self, demand: Demand, may_be_set_up: bool) -> bool:
        """Whether to record a call like a refused one, which a value may have led astray."""
        if self._strict:
            return not may_be_set_up
        return demand.waited > 2 ** min(demand.wasted**2, 32)

    def most_bytes(self, operations: int, touched: int) -> float:
        """If a compiled call has more to copy or compare, the function itself is quicker."""
        if self._strict:
            return math.inf
        return _BYTES_PER_CALL + operations * _BYTES_PER_OPERATION + touched * _BYTES_PER_TOUCH

    def rest_after_refusal(self, demand: Demand) -> int:
        return min(demand.misses // 4, _LONGEST_REST)

    def rest_while_waiting(self, demand: Demand) -> int:
        """Among many signatures, a call that waits counts for the next few, which go unseen."""
        is_one_of_many = self._signatures > 2 * _FEW_SIGNATURES and demand.waited > 2
        return _REST_AMONG_MANY if is_one_of_many and not self._strict else 0

    def has_lost_patience(self, demand: Demand, has_versions: bool) -> bool:
        """Whether to tell the user that calls keep finding no version."""
        keeps_missing = (has_versions or demand.wasted > 0) and demand.misses > _PATIENCE
        return keeps_missing or self._signatures > _MANY_SIGNATURES
