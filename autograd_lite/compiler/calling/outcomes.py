"""The ways in which a call may not be served by compiled code."""

MISS = object()  # from a version that does not apply
FAILED = object()  # from a launcher whose check has failed, with nothing changed


class JitError(RuntimeError):
    """With `strict=True`: the function cannot be compiled, for the reason given.

    >>> ag.jit(lambda x: x.item(), strict=True)(np.ones(1))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    JitError: <lambda> cannot be compiled, because .item() takes values out ...
    """


class JitWarning(UserWarning):
    """A jitted function is running uncompiled, for the reason given.

    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=ag.JitWarning):
    ...     ag.jit(lambda x: x.item())(np.ones(1))
    1.0
    """
