"""NumPy's functions that have no decomposition: followed in Python source, folded, or refused."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, polynomial
from support.eager import agrees, count, falls_back, normal

import tenfuse

ONES = np.ones(4)
X, A = normal(12), normal(4, 3, seed=1)


@np.vectorize
def ramp(v, top):
    if v < 0:
        return 0.0
    return min(v * v, top)


FOLLOWED = {
    "vectorize": lambda x, a: (ramp(a.T[:, None], x[:4]), ramp(x[0], 2.0)),
    "vectorize-otypes": lambda x, a: np.vectorize(lambda v: v if v > 0 else 7, [int])(x * 9),
    "along-numbers": lambda x, a: np.apply_along_axis(lambda row: row.max() - row[0], 0, x),
    "along-arrays": lambda x, a: np.apply_along_axis(np.outer, -2, x.reshape(2, 2, 3), b=a[0]),
    "polyfit": lambda x, a: np.polyfit(x, x**3, 2),
    "series": lambda x, a: (polynomial.polyval(x, [1, 2, 3]), chebyshev.chebval(x, a[0])),
    "geomspace": lambda x, a: np.geomspace(1, abs(x[0]) + 2, 5),
    "intersect1d": lambda x, a: np.intersect1d(x.round(), a.round()),
    "trim_zeros": lambda x, a: np.trim_zeros(x.round()),
    "apply_over_axes": lambda x, a: np.apply_over_axes(np.sum, a, [0, 1]),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_followed_function_agrees(name):
    agrees(FOLLOWED[name], (X, A), (X * 2, -A))


def test_its_own_checks_raise_at_run_time():
    compiled = agrees(lambda x: np.asarray_chkfinite(x), (X,))
    with pytest.raises(ValueError, match="infs or NaNs"):
        compiled(X * np.inf)


def test_a_function_of_each_element_or_row_stays_a_loop():
    assert count("loop", lambda a: ramp(a, 1.0), normal(30, 40)) == 1
    assert count("loop", lambda a: np.apply_along_axis(np.cumsum, 1, a), normal(30, 40)) == 1


def test_vectorize_with_a_dtype_that_depends_on_the_first_element_falls_back():
    falls_back(lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x), X, match="dtype depends")


def test_it_has_a_gradient():
    gradient = tenfuse.grad(lambda x: polynomial.polyval(x, [1, 2, 3]).sum())
    np.testing.assert_allclose(gradient(X), 2 + 6 * X)


def test_a_refusal_names_the_function_and_the_users_line():
    warning = falls_back(lambda x: np.ma.masked_less(x, 0).sum(), X, match="masked_less is not")
    assert warning.filename == __file__


def test_a_write_to_known_values_is_not_lost():
    def marked(x):
        marks = np.zeros(3, bool)
        np.add.at(marks, np.array([0, 0]), 1)
        return marks

    falls_back(marked, ONES, match="add.at")


@pytest.mark.parametrize("method", ["tofile", "dump"])
def test_a_constant_is_written_to_its_file_on_every_call(method, tmp_path):
    file = tmp_path / "saved"

    def save(x, name):
        getattr(np.float64(2), method)(name)
        return x + 1

    compiled = tenfuse.jit(save)
    with pytest.warns(tenfuse.FallbackWarning, match=method):
        for _ in range(2):
            compiled(X, str(file))
            assert file.exists()
            file.unlink()


def test_text_for_a_constant_follows_the_print_options():
    compiled = tenfuse.jit(lambda: np.array2string(np.full(1, np.pi)))
    with pytest.warns(tenfuse.FallbackWarning, match="array2string"):
        for precision, text in [(2, "[3.14]"), (3, "[3.142]")]:
            with np.printoptions(precision=precision):
                assert compiled() == text


def test_a_function_with_no_decomposition_is_a_host_call():
    def f(x, k):
        x[1:].partition(k[0])
        return x.argpartition(2), np.pad(x, 2, "mean")

    args = normal(9), np.array([3])
    kernels = agrees(f, args).engine(*args).kernels
    assert sum(kernel.kind == "host" for kernel in kernels) == 3


def test_eigenvalues_and_roots_are_real_or_complex_as_the_data_has_them():
    a = normal(4, 4)
    agrees(lambda a: np.linalg.eig(a), (a + a.T,), (a - a.T,), (a @ a.T,))
    polynomials = [1.0, -3, 2], [1.0, 0, 1], [0.0, 1, 2]
    agrees(lambda p: np.roots(p), *((np.array(p),) for p in polynomials))


def test_a_host_call_may_write_its_argument():
    agrees(lambda a: np.fill_diagonal(a, 1.0, wrap=True), (normal(7, 3),))


def test_an_assertion_of_numpys_is_made_on_each_call():
    compiled = agrees(lambda x: np.testing.assert_allclose(x, x[::-1]), (np.ones(3),))
    with pytest.raises(AssertionError, match="Not equal"):
        compiled(normal(3))


def test_whether_arguments_share_memory_is_guarded():
    def f(a, b):
        return np.shares_memory(a, b), np.may_share_memory(a[::2], a[1::2]), np.shares_memory(a, -a)

    def overlapping():
        x = normal(6)
        return x[:4], x[2:]

    agrees(f, (normal(4), normal(4)), overlapping)


def test_iterators_over_elements():
    def f(a):
        for element in np.nditer(a.T, op_flags=["readwrite"]):
            element[...] = element * 2 + a[0, 0]
        return np.sum(a.flat), np.fromiter((x * x for x in a[0]), "f4")

    agrees(f, (normal(3, 4),))


@pytest.mark.parametrize(
    ("shape", "match"), [((30,), "reaches outside"), ((3, 3), "elements overlap")]
)
def test_a_write_through_unsafe_strides_is_refused(shape, match):
    def f(x):
        np.lib.stride_tricks.as_strided(x, shape, (8,) * len(shape))[...] += 1

    with pytest.raises(tenfuse.UnsupportedError, match=match):
        tenfuse.jit(f, strict=True)(normal(6))


def test_a_range_with_run_time_bounds_is_an_array_of_its_items():
    def f(n):
        return np.shape(range(n[0])), np.sum(range(n[0])), np.array(range(9, n[0], -n[1]))

    agrees(f, (np.array([3, 2]),))


def test_a_series_is_an_object_of_the_host():
    def f(x):
        fitted = chebyshev.Chebyshev.fit(x, x**3, 2)
        return fitted.deriv()(x), fitted.coef.copy(), polynomial.Polynomial([1, 2, 3])(x)

    agrees(f, (X,))
