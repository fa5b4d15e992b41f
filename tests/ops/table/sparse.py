import numpy as np
from scipy import sparse

from .row import Row, real

DENSE = np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.5, 0, 0, 3]], np.float32)
CSR = sparse.csr_array(DENSE)
KINDS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dia_array]

ROWS = [
    *[Row(f"{x.__name__} @ matrix", lambda t, a=x(DENSE): a @ t, real(4, 2)) for x in KINDS],  # noqa: B008
    Row("sparse @ vector", lambda t: CSR @ t, real(4)),
    Row("sparse dot", CSR.dot, real(4)),
    Row("sparse vector @ matrix", lambda t: sparse.coo_array(DENSE[0]) @ t, real(4, 2)),
    Row("vector @ sparse", lambda t: t @ CSR, real(3)),
    Row("matrix @ sparse", lambda t: t @ CSR, real(2, 3)),
]
