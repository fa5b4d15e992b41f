"""`scipy.sparse`. A matrix is a constant, so it takes only the values of a Tensor."""

from scipy import sparse as _scipy

from ...namespaces import fall_through
from .._extending import on_values

__getattr__, __dir__ = fall_through(__name__)

diags, diags_array = on_values(_scipy.diags), on_values(_scipy.diags_array)
