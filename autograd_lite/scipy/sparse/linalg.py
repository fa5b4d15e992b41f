"""`scipy.sparse.linalg`, whose functions take a Tensor that is not being differentiated."""

import inspect

from scipy.sparse import linalg as _scipy

from ...namespaces import fall_through
from .._extending import on_values

__getattr__, __dir__ = fall_through(__name__)

globals().update({name: on_values(x) for name, x in vars(_scipy).items() if inspect.isfunction(x)})
