"""Products of SciPy's sparse matrices are compiled."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.integrate import solve_ivp
from support.eager import agrees, assert_same, count, normal
from support.fakes import reference

import tenfuse
from tenfuse.passes.sparse import expand_sparse_products


def scattered(rows, columns, dtype="f8", seed=0):
    """Some rows and columns are empty."""
    dense = normal(rows, columns, seed=seed) * 4
    dense = dense + 1j * dense[::-1] if np.dtype(dtype).kind == "c" else dense
    dense[(abs(normal(rows, columns, seed=9)) < 1) | (np.arange(rows) % 7 == 3)[:, None]] = 0
    return dense.astype(dtype)


def every_way(a, x, y, block):
    return a @ x, a.T @ y, y @ a, a.dot(block), block.T @ a.T, a @ block[:, :1]


@pytest.mark.parametrize(
    ("kind", "dtype", "other"),
    [
        (sp.csr_array, "f8", "f8"),
        (sp.csc_matrix, "f4", "c16"),
        (sp.csr_matrix, "c16", "f8"),
        (sp.csc_array, "i4", "i8"),
    ],
)
def test_compressed_matrices(kind, dtype, other):
    a = kind(scattered(150, 90, dtype))
    args = a, *((normal(*shape) * 4).astype(other) for shape in ((90,), (150,), (90, 6)))
    agrees(lambda *dense: every_way(a, *dense), args[1:])
    assert count("hostcall", every_way, *args) == 0


@pytest.mark.parametrize("offsets", [(-30, -1, 0, 4, 12), range(-9, 9)])
def test_coordinates_and_diagonals(offsets):
    a = sp.dia_array((normal(len(offsets), 11), offsets), (20, 13))
    b = a.tocoo()

    def products(x, y):
        return a @ x, a @ np.outer(x, [1, 2j]), b @ x, y @ b

    agrees(products, (normal(13), normal(20)))
    assert count("hostcall", products, normal(13), normal(20)) == 0


def test_a_residual_is_one_kernel():
    a, x = sp.csr_array(scattered(400, 400)), normal(400)
    compiled = agrees(lambda x, b: b - a @ x, (x, x + 1))
    assert len(compiled.engine(x, x + 1).kernels) == 1


def test_a_reader_that_overwrites_the_operand_waits():
    a = sp.csr_array(scattered(400, 400))

    def step(u):
        for _ in range(3):
            u += 0.01 * (a @ u)

    agrees(step, (normal(400),))


def test_other_sizes_and_entries():
    compiled = tenfuse.jit(lambda a, x: x - a.T @ (a @ x), strict=True)
    for n in (5, 9, 30, 31, 300, 2, 17):
        a, x = sp.csr_array(scattered(n + 3, n, seed=n)), normal(n)
        assert_same(compiled(a, x), x - a.T @ (a @ x))
    with pytest.raises(ValueError, match="mismatch"):
        compiled(a, normal(18))
    assert_same(compiled(sp.csr_array((20, 17)), x), x)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
def test_a_matrix_that_is_made_inside_is_fetched_once(form):
    def diffuse(u):
        a = sp.diags([u[1:], -u, u[2:]], [-1, 0, 2], format=form)
        for _ in range(30):
            u = u + 0.01 * (a @ u)
        return u

    agrees(diffuse, (normal(12),), (np.zeros(12),))
    (loop,) = (
        node for node in tenfuse.capture(diffuse, normal(12)).nodes if node.op.name == "loop"
    )
    assert not any(node.op.name == "hostcall" for node in loop.regions[0].walk())


def test_a_matrix_that_a_loop_changes_is_read_afresh():
    def grow(u):
        a = sp.diags([u[1:], -u], [-1, 0]).tocsr()
        for _ in range(30):
            u = u + 0.01 * (a @ u)
        for _ in range(30):
            for _ in range(20):
                u = u + 0.001 * (a @ u)
            u = u + 0.01 * (a @ u)
            a *= 0.9
        for _ in range(30):
            u = u + 0.01 * (a.T @ u)
        return u

    agrees(grow, (normal(12),))


def test_a_callback_multiplies_by_a_matrix_that_is_made_inside():
    def solve(u):
        a = sp.diags([u[1:], -abs(u)], [-1, 0]).tocsr()
        return solve_ivp(lambda t, y: a @ y, (0, 0.1), u).y[:, -1].copy()

    agrees(solve, (normal(12),), (normal(12, seed=1),))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_corrupt_indices_give_nan(kind):
    compiled, x = tenfuse.jit(lambda a, x: a @ x, strict=True), normal(40)
    for name in ("row", "col") if kind is sp.coo_array else ("indptr", "indices"):
        for at, wrong in ((0, -5), (20, 2**31 - 1), (-1, 2**30), (7, -(2**31))):
            a = kind(scattered(40, 40))
            getattr(a, name)[at] = wrong
            assert np.isnan(compiled(a, x)).any()


def test_real_entries_multiply_an_infinite_part_as_complex_ones_do():
    a, x = sp.csr_array(2 * np.eye(3)), np.array([complex(np.inf, 1), complex(1, np.inf), 1j])
    got = tenfuse.jit(lambda a, x: a @ x, strict=True)(a, x)
    np.testing.assert_array_equal(got.view(float), (a @ x).view(float))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_gradients(kind):
    a, x, w = kind(scattered(9, 7, "c16")), normal(7), normal(9) + 1j
    got = tenfuse.grad(lambda x: ((a @ (x * (1 + 2j))) * w).real.sum())(x)
    assert_same(got, (w @ a * (1 + 2j)).real.copy())


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_the_printed_source_and_the_expansion_for_gpus_agree(kind):
    a, x = kind(scattered(9, 7, "c16")), normal(7) + 1j
    graph = tenfuse.capture(lambda a, x: a @ x, a, x)
    arrays = [x if p.name == "x" else getattr(a, p.name[2:]) for p in graph.parameters]
    for each in (graph, expand_sparse_products(graph)):
        assert_same(list(reference(each, arrays)), [a @ x])
