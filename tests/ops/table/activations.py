import numpy as np
from scipy import special

from autograd_lite.ops.activations import (
    erf,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
)

from .row import Row, nonzero, real


def along(name, ours, theirs, shape, **keywords):
    return Row(
        name, lambda x: ours(x, **keywords), real(*shape), reference=lambda x: theirs(x, **keywords)
    )


ROWS = [
    Row("relu", relu, nonzero(2, 3), reference=lambda x: x * (x > 0)),
    Row("sigmoid", sigmoid, real(2, 3, low=-6, high=6), reference=special.expit),
    Row("softplus", softplus, real(2, 3, low=-6, high=6), reference=lambda x: np.logaddexp(x, 0)),
    Row("erf", erf, real(2, 3, low=-3, high=3), reference=special.erf),
    along("softmax", softmax, special.softmax, (2, 3), axis=-1),
    along("softmax-axes", softmax, special.softmax, (2, 3, 2), axis=(0, 2)),
    along("log_softmax", log_softmax, special.log_softmax, (2, 3), axis=-1),
    along("log_softmax-first", log_softmax, special.log_softmax, (2, 3), axis=0),
    along("logsumexp", logsumexp, special.logsumexp, (2, 3)),
    along("logsumexp-axis", logsumexp, special.logsumexp, (2, 3), axis=-1),
    along("logsumexp-keepdims", logsumexp, special.logsumexp, (2, 3), axis=0, keepdims=True),
]
