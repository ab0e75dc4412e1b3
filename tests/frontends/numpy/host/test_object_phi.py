"""A variable may hold different library objects on different paths."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from support.eager import agrees, count, normal

SECOND = sp.diags([1.0, -3.0, 1.0], [-1, 0, 1], (6, 6)).tocsc()
CALLS = (normal(6),), (-normal(6),)


def test_a_factorisation_is_renewed_now_and_then():
    def march(u):
        factors = None
        for step in range(60):
            if step % 20 == 0:
                factors = spla.splu(SECOND - sp.diags(u * u).tocsc())
            u = np.tanh(factors.solve(u)) + 1
        return u, factors.solve(u)

    agrees(march, *CALLS)
    assert count("loop", march, *CALLS[0]) == 1


def test_matrices_swap_in_a_loop():
    def by_name(u):
        old, new = SECOND, SECOND * u[0]
        for i in range(30):
            if u[i % 6] > 0:
                old, new = new, old
            else:
                old, new = new, 0.5 * (old + new)
        return old @ u, new.toarray(), np.zeros(new.shape)

    agrees(by_name, *CALLS)
