from functools import partial

import numpy as np
from scipy import special

from .row import Row, integers, positive, real

unit = partial(real, low=0.1, high=0.9)


ANALYTIC = ["erf", "erfc", "erfi", "jv", "yv", "iv", "kv"]
ANALYTIC += ["ndtr", "log1p", "expm1", "xlogy", "xlog1py", "exp1", "expi"]


def real_row(id, function, *domains):
    """A row with a reference of its own is not given complex data."""
    return Row(id, function, *domains, reference=partial(function))


def row(name, label, function, *domains):
    return (Row if name in ANALYTIC else real_row)(f"special.{name}{label}", function, *domains)


def rows(names, *domains):
    return [row(name, "", getattr(special, name), *domains) for name in names.split()]


def of_order(name, order, domain):
    function = getattr(special, name)
    return row(name, f" {order}", lambda x: function(order, x), domain)


ROWS = [
    *rows("erf erfc erfcx erfi dawsn ndtr log_ndtr expit log_expit rgamma", real(3)),
    *rows("expm1 exp2 exp10 cosm1 exprel j0 j1 i0 i1", real(3)),
    *rows("gammaln loggamma psi gamma gammasgn entr log1p cbrt exp1 expi", positive(3)),
    *rows("y0 y1 k0 k1 i0e i1e k0e k1e", positive(3)),
    *rows("logit ndtri erfinv erfcinv", unit(3)),
    *rows("ndtri_exp", real(3, low=-3, high=-0.2)),
    *rows("betaln beta poch rel_entr kl_div gammainc gammaincc", positive(2, 1), positive(2)),
    *rows("chdtr chdtrc", positive(2), positive()),
    *rows("binom", real(2, low=3, high=30), positive(2)),
    *rows("xlogy xlog1py", real(2), positive(2)),
    *rows("huber pseudo_huber boxcox boxcox1p stdtr", positive(2), real(2)),
    *rows("inv_boxcox", unit(2), real(2, low=-0.5, high=1)),
    *rows("owens_t", real(2), real(2)),
    *rows("gammaincinv gammainccinv stdtrit", real(2, low=1, high=4), unit(2)),
    *rows("betainc betaincc", positive(2), positive(), unit(2)),
    *rows("betaincinv betainccinv", real(2, low=1, high=4), real(low=1, high=4), unit(2)),
    *[of_order(name, 1.5, positive(3)) for name in ("jv", "yv", "iv", "kv", "ive", "kve", "zeta")],
    *[of_order(name, np.arange(3), positive(3)) for name in ("yn", "kn")],
    Row("special.jv of integers", special.jv, integers(3, high=4), real(3)),
    Row("special.gammaln of integers", special.gammaln, integers(3, low=1, high=40)),
    Row("special.gammaln below 0", special.gammaln, real(3, low=-2.8, high=-2.2)),
    Row("special.wofz", lambda x: abs(special.wofz(x + 0.5j)), real(3)),
    real_row("special.hyp1f1", lambda x: special.hyp1f1(0.5, 2.5, x), real(3)),
    real_row("special.hyp2f1", lambda x: special.hyp2f1(0.5, 1.0, 2.5, x), real(3, high=0.5)),
]
