"""`numpy.polynomial`, for the sake of `polynomial.polyval`."""

from ...namespaces import fall_through

__getattr__, __dir__ = fall_through(__name__)
