"""`scipy.spatial`, for the sake of `distance`."""

from ...namespaces import fall_through

__getattr__, __dir__ = fall_through(__name__)
