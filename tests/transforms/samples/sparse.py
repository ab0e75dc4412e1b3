"""Sparse products and solves."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sl
from support.rule_samples import Uniform, composite, sample

WIDE = np.array([[2.0, 0, -1, 0], [0, 0, 0, 0], [1, 3, 0, 0.5]])
FIXED = {form: sp.csr_array(WIDE).asformat(form) for form in ("csr", "csc", "coo", "dia", "lil")}
SQUARE = sp.csc_array(np.array([[0.0, 3, 1], [4, 1, 0], [1, 0, 5]]))
FACTORS = sl.splu(SQUARE)
ROWS, COLUMNS = np.array([0, 1, 2, 2, 0, 2]), np.array([0, 1, 2, 2, 1, 0])
DATA = Uniform(1, 2, (6,))


def assembled(data):
    return sp.coo_matrix((data, (ROWS, COLUMNS)), shape=(3, 3)).tocsc()


def compressed(data):
    return sp.csr_array((data, [0, 2, 1, 0, 1, 3], [0, 2, 2, 6]), shape=(3, 4))


def stiffness(k):
    difference = sp.diags([1.0, -1.0], [0, -1], (4, 3))
    return (difference.T @ sp.diags(k) @ difference).tocsr()


def constrained(data, x):
    a = assembled(data).tolil()
    a[0, :] = 0
    a[0, 0] = x[0]
    a[2, 2] *= x[1]
    a.setdiag(x[1:], 1)
    return a.tocsr() @ x


def stepped(data, x):
    solve = sl.factorized(assembled(data))
    for _ in range(20):
        x = solve(np.sin(x) + SQUARE @ x / 9)
    return x


def solved(data, b):
    return sl.spsolve(assembled(data), b)


def iterated(k, b):
    return sl.cg(stiffness(k), b, rtol=1e-13)[0]


def substituted(diagonal, b):
    return sl.spsolve_triangular(sp.tril(SQUARE, format="csr") + sp.diags(diagonal), b)


SAMPLES = {
    **{form: sample(lambda x, a=a: a @ x, (4,)) for form, a in FIXED.items()},
    "reflected": sample(lambda x: x @ FIXED["csr"], (2, 3)),
    "compressed": sample(lambda d, x: compressed(d) @ x, [0.5, 0, 1, -1, 2, 1], (4, 2)),
    "arithmetic": composite(lambda d, k: (k * assembled(d).T - SQUARE / k).toarray(), DATA, ()),
    "diagonals": composite(lambda d, x: x @ sp.spdiags(d, [-1, 1], 3, 3), (2, 3), (3,)),
    "reductions": composite(lambda d: (assembled(d).diagonal(), compressed(d).sum(0)), DATA),
    "kron": composite(lambda d: sp.kron(sp.eye(2), assembled(d)).multiply(d) @ d, DATA),
    "blocks": composite(lambda d: sp.bmat([[None, SQUARE], [assembled(d), SQUARE]]) @ d, DATA),
    "indexed": composite(lambda d: (assembled(d) + SQUARE)[[2, 0, 2]][:, ::-2].toarray(), DATA),
    "assigned": composite(constrained, DATA, (3,)),
    "spsolve": sample(solved, DATA, (3, 2)),
    "complex": composite(lambda d: solved(d + 1j * d[::-1], d[:3]), DATA),
    "cg": composite(iterated, Uniform(1, 2, (4,)), (3,)),
    "triangular": composite(substituted, Uniform(1, 2), (3,)),
    "factorized": composite(stepped, DATA, (3,)),
    "factors": composite(lambda b: FACTORS.solve(b), (3,)),
}
