"""`scipy.special`, and the pointwise functions that work on a float's bits.

A slope is written with other functions of this table, so most samples stop at the first order.
"""

import math

import numpy as np
from scipy import special as sc
from support.rule_samples import Uniform, composite, sample

X, POSITIVE, UNIT = [-1.3, 0.0, 0.4, 2.9], Uniform(0.3, 4), Uniform(0.1, 0.9)
SHAPE = Uniform(0.4, 6, ())
N = np.array([[0], [1], [4]])


def each(names, *fixed):
    """The functions' results as one array, which keeps the loss small."""
    functions = [getattr(sc, name) for name in names.split()]

    def results(*operands):
        found = [f(*fixed, *operands) for f in functions]
        return np.stack([y for x in found for y in (x if type(x) is tuple else [x])])

    return results


def of_complex(names, *fixed):
    return composite(lambda x, y: each(names, *fixed)(x + 1j * y), Uniform(0.3, 2), Uniform(-1, 1))


SAMPLES = {
    "bessel": composite(each("j0 j1 i0 i1 airy"), X),
    "singular_bessel": composite(each("y0 y1 k0 k1 airye itj0y0 iti0k0"), POSITIVE),
    "kelvin": composite(each("ber bei ker kei berp beip kerp keip"), POSITIVE),
    "any_order": composite(each("jv yv jve yve hankel1 hankel2e struve modstruve", 1.3), POSITIVE),
    "whole_order": composite(each("yn kn expn jvp kvp ivp", N[:2]), Uniform(1, 4)),
    "spherical": composite(each("spherical_jn spherical_in", N), X),
    "singular_spherical": composite(each("spherical_yn spherical_kn", N[:2]), Uniform(1, 4)),
    "k_order": composite(each("kv kve"), Uniform(-2, 2, ()), Uniform(1, 4)),
    "i_order": composite(each("iv ive"), SHAPE, POSITIVE),
    "gamma": composite(each("gamma gammaln loggamma gammasgn"), POSITIVE),
    "digamma": sample(sc.psi, [-2.3, 0.4, 11.0]),
    "rgamma": composite(sc.rgamma, [-2.0, -0.4, 0.0, 1.7]),
    "beta": composite(each("beta betaln poch"), POSITIVE, Uniform(0.4, 2, ())),
    "binom": composite(
        lambda n, k: (sc.comb(n, k), sc.multigammaln(n, 3)), Uniform(4, 6), POSITIVE
    ),
    "zeta": composite(sc.zeta, Uniform(1.5, 4, ()), Uniform(0.8, 3)),
    "riemann": composite(sc.zetac, [-4.3, -0.5, 0.4, 2.5]),
    "incomplete_gamma": composite(each("gammainc gammaincc"), SHAPE, [0.3, 2.0, 9.0]),
    "gamma_quantiles": composite(each("gammaincinv gammainccinv"), SHAPE, UNIT),
    "incomplete_beta": composite(sc.betainc, SHAPE, SHAPE, [0.1, 0.5, 0.95]),
    "beta_quantile": composite(sc.betainccinv, SHAPE, SHAPE, UNIT),
    "student": composite(sc.stdtr, SHAPE, X),
    "chi_square": composite(each("chdtr chdtrc chdtri", 3.0), UNIT),
    "counts": composite(each("bdtr bdtrc nbdtr nbdtrc gdtr gdtrc gdtrix", 2, 5), UNIT),
    "f": composite(each("fdtr fdtrc fdtri", 3.0, 7.0), UNIT),
    "poisson": composite(each("pdtr pdtrc", N), POSITIVE),
    "noncentral": composite(lambda x, nc: sc.chndtr(x, 3.0, nc), [0.2, 4.0], SHAPE),
    "normal": composite(each("ndtr log_ndtr dawsn fresnel expit"), X),
    "quantiles": composite(each("ndtri erfinv erfcinv erfi"), UNIT),
    "ndtri_exp": composite(sc.ndtri_exp, Uniform(-5, -0.5)),
    "owens_t": sample(sc.owens_t, X, ()),
    "voigt": composite(sc.voigt_profile, [-1.0, 0.0, 30.0], UNIT, UNIT),
    "integrals": composite(each("expi exp1 sici shichi spence wrightomega"), POSITIVE),
    "complete_elliptic": composite(each("ellipk ellipe"), [-2.0, 0.0, 0.03, 0.7]),
    "ellipkm1": composite(lambda p: (sc.ellipkm1(p), sc.agm(p, 1.0)), [0.1, 0.7, 1.0]),
    "elliptic": composite(each("ellipkinc ellipeinc ellipj"), [-1.0, 0.4, 4.0], [0.02, 0.3, 0.7]),
    "hypergeometric": composite(each("hyp1f1 hyperu", 0.7, 1.9), Uniform(1, 3)),
    "hyp2f1": composite(lambda x: (sc.hyp2f1(0.7, -1.2, 1.9, x), sc.hyp0f1(1.5, x)), UNIT),
    "cylinder": composite(each("pbdv pbvv pbwa", 1.3), Uniform(-1, 1)),
    "chebyshev": composite(
        each("eval_chebyt eval_chebyu eval_legendre eval_sh_legendre eval_chebyc", N - 2), UNIT
    ),
    "hermite": composite(each("eval_hermite eval_hermitenorm eval_laguerre", N), X),
    "gegenbauer": composite(each("eval_gegenbauer eval_genlaguerre", N, 0.7), UNIT),
    "jacobi": composite(each("eval_jacobi eval_sh_jacobi", N, 1.7, 0.6), UNIT),
    "lpmv": composite(lambda x: sc.lpmv(N // 2, 3, x), UNIT),
    "circular": composite(each("exprel exp10 cosm1 sindg cosdg tandg"), [-1.3, 0.0, 0.4]),
    "box_cox": composite(each("boxcox boxcox1p powm1"), POSITIVE, [-0.8, 0.0, 1.5]),
    "inverse_box_cox": composite(each("inv_boxcox inv_boxcox1p"), UNIT, [-0.8, 0.0, 1.5]),
    "huber": composite(each("huber pseudo_huber"), Uniform(0.5, 1, ()), X),
    "logsumexp": composite(lambda a, b: sc.logsumexp(a, b=b), [0.3, 1.0, -np.e], [0.5, 0.0, 2.0]),
    "complex_errors": of_complex("erf erfc erfcx erfi dawsn wofz ndtr"),
    "complex_integrals": of_complex("expi exp1 sici lambertw log1p expm1 airy"),
    "complex_bessel": of_complex("jv iv kv kve hankel1e spherical_jn", 1),
    "wofz": sample(lambda x, y: sc.wofz(x + 1j * y), [0.3, 15.0], Uniform(0, 1, ())),
    "complex_gamma": of_complex("gamma rgamma loggamma"),
    "bits": composite(
        lambda x: (np.ldexp(x, N), np.frexp(x)[0], np.nextafter(x, 9), np.spacing(x)), POSITIVE
    ),
    "math": composite(
        lambda x: (math.ldexp(x[0], 3), math.frexp(x[1])[0], math.fsum(x), math.lgamma(x[2])),
        POSITIVE,
    ),
}
