"""When compiling has been earned. It counts calls and sizes, never seconds, so a seed repeats."""

# In the time of one multiply-add.
_EAGER_CALL = 5e6
_COMPILE = 5e10
_RUNS_ON = 250  # a loop that has lasted this far is taken to last so many times longer


def worth_compiling(calls: int, work: float, more_to_come: bool = True) -> bool:
    """Whether `calls` calls, of about `work` multiply-adds each, repay a compile.

    With `more_to_come` those are the calls so far, and otherwise all that there will be.

    >>> ag.worth_compiling(1, 100), ag.worth_compiling(1000, 100)
    (False, True)
    """
    expected = calls * _RUNS_ON if more_to_come else calls
    return calls > 2 and expected * (_EAGER_CALL + work) > _COMPILE
