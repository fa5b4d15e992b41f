"""When compiling has been earned. It counts calls and sizes, never seconds, so a seed repeats."""

from dataclasses import dataclass

# In the time of one multiply-add.
_EAGER_CALL = 5e6
_COMPILE = 5e10
_RUNS_ON = 250  # a loop that has lasted this far is taken to last so many times longer
_TYPICAL_STEP, _TYPICAL_OPERATIONS = 5e7, 100
_CALLS_PER_RECORDING = 32  # a recording takes about as long as so many eager calls

_FIRST_SIGNATURES = 3  # are compiled on their first call, so that such a step resumes exactly
_FEW_SIGNATURES = 8  # while there are no more, each is compiled when it comes back
_ADVANCE = 16  # compiles that such a function gets before its calls have paid for them
_STRICT_ADVANCE = 64
_UNSEEN_CALLS = 10  # with the one that is seen a prime number, so that few cycles keep in step
_PROMPT_TRIES = 3  # recordings in a row that may come to nothing, before each next one waits longer

# In the time that it takes to copy or compare one byte.
_BYTES_PER_CALL, _BYTES_PER_OPERATION, _BYTES_PER_TOUCH = 2**20, 2**16, 4


def most_bytes_handled(operations: int, touched: int) -> int:
    """If a compiled call has more bytes to copy or compare, the function itself is quicker."""
    return _BYTES_PER_CALL + operations * _BYTES_PER_OPERATION + touched * _BYTES_PER_TOUCH


def worth_compiling(calls: int, work: float, more_to_come: bool = True) -> bool:
    """Whether `calls` calls, of about `work` multiply-adds each, repay a compile.

    With `more_to_come` those are the calls so far, and otherwise all that there will be.

    >>> ag.worth_compiling(1, 100), ag.worth_compiling(1000, 100)
    (False, True)
    """
    expected = calls * _RUNS_ON if more_to_come else calls
    return calls > 2 and expected * (_EAGER_CALL + work) > _COMPILE


@dataclass(slots=True)
class Demand:
    """The calls of one jitted function that have one signature."""

    rank: int  # how many other signatures came before it
    served: int = 0  # calls that have run compiled code, until the budget collects them
    unserved: int = 0  # calls in a row that have not
    waited: int = 0  # calls that have not, since the last recording
    in_vain: float = 0  # recordings that no compiled calls have made up for
    just_compiled: bool = False


class Budget:
    """Decides when one jitted function may record and compile.

    Time goes to the compiler only after as much has gone to uncompiled calls, or been saved by
    compiled ones, so a run is never much slower for `jit`. A few compiles are advanced.
    """

    def __init__(self, strict: bool) -> None:
        self.signatures = 0
        self._strict = strict
        self._unpaid = 0.0  # compiles that calls have not yet paid for; below zero, the savings
        self._work = _TYPICAL_STEP  # of one eager call, for each typical compile that it takes

    def new_demand(self) -> Demand:
        self.signatures += 1
        return Demand(self.signatures - 1)

    def collect(self, demand: Demand) -> None:
        """Take account of the calls that ran compiled, which only count themselves."""
        if served := demand.served:
            saved = served * (_EAGER_CALL + self._work) / _COMPILE
            self._unpaid = max(self._unpaid - saved, -_STRICT_ADVANCE)
            made_up = demand.just_compiled + served / _CALLS_PER_RECORDING
            demand.in_vain = max(demand.in_vain - made_up, 0)
            demand.served, demand.unserved, demand.just_compiled = 0, 0, False

    def may_record(self, demand: Demand, settled: bool) -> bool:
        """`settled`: a call like this one has come before, and could have been compiled."""
        if self._strict or (settled and demand.in_vain and self._unpaid < _STRICT_ADVANCE):
            return self._unpaid < _STRICT_ADVANCE
        beyond = demand.in_vain - _PROMPT_TRIES
        if beyond >= 0 and demand.waited < 8 ** (beyond + 1):
            return False
        if demand.rank < _FIRST_SIGNATURES:
            advanced = self._unpaid < _ADVANCE
        else:
            few = self.signatures <= _FEW_SIGNATURES
            advanced = demand.waited > 2 and self._unpaid <= (_ADVANCE if few else -1)
        return advanced or worth_compiling(demand.waited, self._work, more_to_come=False)

    def may_compile(self, demand: Demand, settled: bool) -> bool:
        """Whether a recording should go on to compile, or only see if a call like it comes."""
        return self._strict or settled or demand.in_vain < _PROMPT_TRIES

    def calls_stood_for(self, demand: Demand) -> int:
        """Among many signatures, a call that waits counts for the next few, which go unseen."""
        is_one_of_many = self.signatures > 2 * _FEW_SIGNATURES and demand.waited > 2
        return _UNSEEN_CALLS if is_one_of_many and not self._strict else 0

    def may_try_again(self, demand: Demand) -> bool:
        """Whether to record a call like a refused one, which a value may have led astray."""
        return self._strict or demand.waited > 2 ** min(demand.in_vain**2, 32)

    def note_recording(self, demand: Demand) -> None:
        demand.in_vain, demand.waited, demand.just_compiled = demand.in_vain + 1, 0, False

    def note_compile(self, demand: Demand, operations: int, work: float) -> None:
        """A program that is longer than a typical step also takes that much longer to compile."""
        self._unpaid, demand.just_compiled = self._unpaid + 1, True
        length = operations / _TYPICAL_OPERATIONS
        self._work = (length * _TYPICAL_STEP + work) / max(length, 1)

    def refund(self, demand: Demand) -> None:
        """A version has gone with its argument. That is no loss, unless it was never used."""
        was_used = demand.served or not demand.just_compiled
        self._unpaid -= self._unpaid >= 1 and bool(was_used)
