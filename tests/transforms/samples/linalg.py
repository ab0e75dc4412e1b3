"""Samples of `np.linalg`, and of the fits that rest on it."""

import numpy as np
from numpy import linalg as la
from support.matrix_samples import Z, definite, low_rank, regular
from support.rule_samples import Uniform, composite, sample


def both(name, function, *shapes, batch=(2,)):
    """A stack of real matrices, and a complex one."""
    return {
        name: sample(function, *(batch + shape for shape in shapes)),
        f"complex {name}": composite(
            lambda *parts: function(*map(Z, parts)), *((2, *shape) for shape in shapes)
        ),
    }


def fit(a, b, rcond=None):
    x, residuals, _, values = la.lstsq(a, b, rcond)
    return x, residuals.sum(), values[0]


SAMPLES = {
    **both("solve", lambda a, b: la.solve(regular(a), b), (3, 3), (3, 2)),
    "large solve": sample(lambda a, b: la.solve(regular(a), b), (2, 9, 9), (9,)),
    **both("inv", lambda a: la.inv(regular(a)), (3, 3)),
    **both("det", la.det, (4, 4)),
    "tiny det": composite(la.det, (2, 3, 3)),
    **both("slogdet", lambda a: la.slogdet(regular(a)), (3, 3)),
    **both("cholesky", lambda a: la.cholesky(regular(a), upper=True), (3, 3)),
    "large cholesky": composite(lambda a: la.cholesky(regular(a)), (9, 9)),
    **both("eigh", lambda a: la.eigh(a, "U"), (3, 3)),
    "eigvalsh": sample(la.eigvalsh, (2, 3, 3)),
    "eig": composite(lambda a: la.eig(Z(a)), (2, 3, 3)),
    "eigvals": composite(lambda a: la.eigvals(a + 0j), (2, 3, 3)),
    **both("svd", lambda a: la.svd(a, full_matrices=False), (5, 3)),
    "wide complex svd": composite(lambda a: la.svd(Z(a), full_matrices=False), (2, 2, 3)),
    "full svd": composite(la.svd, (2, 3)),
    "norms": composite(lambda a: [la.norm(a, 2), la.norm(a, "nuc"), la.cond(a)], (4, 3)),
    **both("qr", lambda a: la.qr(a, "complete"), (4, 2)),
    "wide qr": composite(lambda a: [*la.qr(a), la.qr(a.T, "r")], (2, 3)),
    **both("pinv", la.pinv, (2, 4), batch=()),
    "truncated pinv": composite(lambda a: la.pinv(a * [1, 1, 0.1], 0.2), (5, 3)),
    "lstsq": sample(lambda a, b: fit(a + 3 * np.eye(5, 3), b), (5, 3), (5, 2)),
    "deficient lstsq": composite(lambda a, b: fit(low_rank(a), b, 1e-9), (4, 4), (4,)),
    "polyfit": composite(lambda x, y, w: np.polyfit(x, y, 2, w=w), (5,), (5,), Uniform(1, 2, (5,))),
    "matrix_power": composite(lambda a: la.matrix_power(definite(a), -2), (3, 3)),
    "tensorsolve": composite(lambda a, b: la.tensorsolve(a, b, (0,)), (4, 2, 2), (2, 2)),
}
