"""SciPy, where the functions that docs/scipy.md lists also take Tensors.

>>> from autograd_lite.scipy import stats
>>> float(ag.grad(lambda mean: stats.norm.logpdf(3.0, mean))(1.0))
2.0
"""

from ..namespaces import fall_through

__getattr__, __dir__ = fall_through(__name__)
