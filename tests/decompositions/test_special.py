"""`scipy.special`: accuracy, special values, derivatives, and the calls of SciPy's own loops."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import special
from support.special_accuracy import CASES, errors

import tenfuse
from tenfuse.backends.python import to_function
from tenfuse.decompositions.special.scipy_ufuncs import _DIRECT, _WIDENED
from tenfuse.driver.pipeline import optimise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FUSED = [getattr(special, name) for name in _DIRECT | _WIDENED]
SIZES = [0, 1e-30, 0.5, 1, 2, 2.5, 3, 8, 25, np.inf, np.nan]
EDGES = np.array([sign * size for size in SIZES for sign in (1, -1)])


def agrees(program, *arguments, rtol=1e-12):
    """Compares a compiled call, which must make no host call, with the eager one."""
    fast = tenfuse.jit(program, strict=True)
    results = fast(*arguments), program(*arguments)
    for actual, expected in zip(*(x if type(x) in (tuple, list) else [x] for x in results)):
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual, expected, rtol, strict=True)
    engine = fast.engine(*arguments)
    assert not engine.program.host_calls
    return engine


@pytest.mark.parametrize("name", CASES)
def test_within_ten_ulp(name):
    assert errors(name, np.float64, 60)[0] < 10


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_special_values_are_scipys(dtype, rtol):
    x, y = np.array(list(itertools.product(EDGES, EDGES)), dtype).T.copy()
    fused = [f for f in FUSED if f is not special.betaln]
    with np.errstate(all="raise"):  # SciPy ignores it.
        engine = agrees(lambda x, y: [f(*(x, y)[: f.nin]) for f in fused], x, y, rtol=rtol)
    assert not engine.program.externs


def test_poles_of_betaln():
    a, b = np.meshgrid(*[[-5.0, -3, -1.25, 0, 0.5, 1, 2, 4, 30, np.nan, -np.inf]] * 2)
    agrees(lambda a, b: special.betaln(a, b) + 100, a, b)


def test_exact_values():
    n, zero = np.arange(171), np.zeros(3)
    factorials = tenfuse.jit(lambda n: special.factorial(n), strict=True)(n)
    assert factorials.tolist() == [float(math.factorial(k)) for k in n]
    exact = special.j0, special.i0, special.i0e, special.erfcx, special.ndtr, special.entr
    agrees(lambda x: [special.gammaln(x + 1), special.gammaln(x + 2)], zero, rtol=0)
    agrees(lambda x: [f(x) for f in exact], zero, rtol=0)


def test_a_likelihood_is_one_kernel():
    def likelihood(k, rate):
        return (special.xlogy(k, rate) - special.gammaln(k + 1) + special.log_ndtr(rate)).sum()

    assert len(agrees(likelihood, np.arange(100), np.linspace(1, 9, 100)).kernels) == 1


def test_scalar_loop():
    def program(n, x):
        total = 0.0
        for k in range(n):
            total += special.gammaln(k - x) + math.lgamma(k + x) + special.jv(k, x)
        return total

    agrees(program, 200, 20.3)


@pytest.mark.parametrize("function", [special.gamma, special.gammaln])
def test_the_reference_has_the_poles(function):
    graph = tenfuse.capture(lambda x: function(x), EDGES)
    np.testing.assert_allclose(to_function(graph)(EDGES)[0], function(EDGES), 1e-14)


@pytest.mark.parametrize("size", [0, 7, 3000])
def test_inner_loops_give_scipys_bits(size):
    def program(x, n):
        out = np.zeros_like(x)
        special.kv(1.5, x, out=out, where=x > 1)
        mixed = special.jv(n[:, None], x[::-2]), special.eval_legendre(n[1], x)
        complex_ = special.wofz(x + 1j), special.erf(x * 1j), special.gamma(x + 1j)
        return out, *mixed, *complex_, *special.airy(x.astype("f4")), special.zeta(2.5, x)

    agrees(program, np.linspace(0.1, 5, size), np.arange(3), rtol=0)


def test_an_engine_with_an_inner_loop_is_saved(tmp_path):
    x = np.linspace(0, 1, 9)
    tenfuse.build(lambda x: special.betainc(2, 3, x), x).save(tmp_path / "engine")
    np.testing.assert_equal(tenfuse.load(tmp_path / "engine")(x), special.betainc(2, 3, x))


@pytest.mark.parametrize("axis", [None, 1, (0, 1)])
def test_sums_of_exponentials(axis):
    inf = np.inf
    rows = [[0, -40, -50], [1e3, 1e3, 2], [-inf] * 3, [inf, 0, 1], [1, 2, 3], [-1e3, -inf, -999]]
    a, b = np.array(rows if axis == 1 else rows[:3]), np.array([1.0, -2, 0])

    def program(a, b):
        return (
            special.logsumexp(a, axis),
            special.logsumexp(a.astype("f4"), axis, 2.0, keepdims=True),
            special.logsumexp(a, axis, b),
            *special.logsumexp(a, axis, b, return_sign=True),
            special.logsumexp([b[0], 3]),
            special.softmax(a, axis),
            special.log_softmax(a, axis),
        )

    agrees(program, a, b, rtol=1e-6)


def test_counts():
    def program(n, k):
        m = int(k[-1])
        exact = special.comb(m, 2, exact=True), special.factorial(-m, exact=True)
        scalars = special.comb(m, 2), special.factorial(m), special.polygamma(1, k[-1])
        return special.comb(n, k), special.perm(n, k), special.factorial(n), *exact, *scalars

    agrees(program, np.arange(-2, 9)[:, None], np.arange(-1, 6))


@pytest.mark.parametrize("part", range(6))
def test_derivatives(part):
    functions = [*FUSED, special.beta, special.binom, special.poch][part::6]
    x = np.array([-2.6, -0.7, 0, 0.1, 0.5, 0.9, 1, 1.7, 2, 5.5, 8, 11])

    def values(x):
        unary = [f(x) for f in functions if f.nin == 1 and f is not special.cbrt]
        binary = [f(x + 3, 0.3 * x + 1.1) for f in functions if f.nin == 2]
        return np.stack([*unary, *binary, special.gammainc(2.5, x + 3)])

    slopes = tenfuse.jvp(values, [x], [np.ones_like(x)])[1]
    expected = (values(x + 1e-6) - values(x - 1e-6)) / 2e-6
    is_smooth = np.isfinite(expected) & np.isfinite(values(x))
    np.testing.assert_allclose(slopes[is_smooth], expected[is_smooth], 1e-6, 1e-8)


def test_logsumexp_has_its_slope_at_a_tie():
    tied = np.array([2.0, 2.0, -1.0])
    softmax = tenfuse.grad(lambda a: special.logsumexp(a))(tied)
    np.testing.assert_allclose(softmax, special.softmax(tied))


def test_a_gradients_source_calls_scipy():
    x, names = np.linspace(1, 2, 3), {}

    def total(x):
        return (special.jv(1.5, x) + special.airy(x)[0] + special.zeta(2.0, x)).sum()

    exec(tenfuse.grad(total).source(x), names)
    expected = special.jvp(1.5, x) + special.airy(x)[1] - 2 * special.zeta(3, x)
    np.testing.assert_allclose(names["grad_total"](x), expected, 1e-14)


def test_a_gradient_fuses_and_calls_only_the_loops_that_it_needs():
    def loss(x):
        return (special.gammaln(x) + special.log_ndtr(x) + special.gammainc(2.5, x)).sum()

    engine = tenfuse.grad(loss).engine(np.ones(100))
    assert len(engine.kernels) == 1
    assert not engine.program.externs


def test_functions_that_scipy_writes_in_python():
    def program(x, n):
        spherical = special.spherical_jn(n, x - 1), special.spherical_yn(n, x - 1, True)
        derivatives = special.jvp(1, x, 2), special.kvp(n, x, 3)
        return *spherical, *derivatives, special.lambertw(x), special.multigammaln(x[0] + 2, 3)

    agrees(program, np.linspace(0.2, 2, 4), np.arange(3)[:, None])


# The expected slopes are mpmath's.
@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (special.gammaincc, (0.001, 30.0), 3.0458488566425612e-15),
        (special.gammainc, (1000.0, 990.0), -0.012057749285283054),
        (special.betainc, (0.05, 40.0, 0.001), -2.4142366481021686),
        (special.stdtr, (3.0, -10000.0), -9.153405024900699e-12),
        (special.kv, (1.3, 1e-12), 1.2384670573274464e17),
        (special.ive, (-0.7, 500.0), 2.499675549565943e-05),
    ],
)
def test_slopes_along_shapes_and_orders(function, point, expected):
    first, *rest = np.array(point, float)
    graph = tenfuse.capture(tenfuse.grad(lambda a: function(a, *rest)), first)
    assert to_function(optimise(graph))(first)[0] == pytest.approx(expected, rel=1e-10, abs=0)


def test_binomials_and_rising_factorials_are_smooth_through_their_zeros():
    def slopes(function, a, b):
        return tenfuse.grad(lambda a, b: function(a, b).sum(), (0, 1))(a, b)

    n, k = np.array([[0, 2], [1, 2], [1, 700], [1, -1], [2.5, -2], [0.3, 4], [5, 2]]).T
    along_n, along_k = slopes(special.binom, n, k)
    np.testing.assert_allclose(along_n[:3], [-1 / 2, 1 / 2, 1 / (699 * 700)])
    for found, (dn, dk) in (along_n, (1e-6, 0)), (along_k, (0, 1e-6)):
        rise = special.binom(n + dn, k + dk) - special.binom(n - dn, k - dk)
        np.testing.assert_allclose(found, rise / 2e-6, 1e-5)
    x = np.array([0.0, -1.0, -30.0, 1.5])
    np.testing.assert_allclose(slopes(special.poch, x, np.full(4, 2.0))[0], 2 * x + 1)


def test_scipy_is_not_imported():
    code = "import sys, tenfuse.decompositions; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
