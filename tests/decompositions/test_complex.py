"""Complex functions against NumPy, at the edges of the range and at ordinary points."""

import itertools
import sys

import numpy as np
import pytest
import torch

import tenfuse

ELEMENTARY = """exp exp2 log log2 log10 sqrt sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
arccosh arctanh expm1 log1p reciprocal""".split()  # noqa: SIM905
DTYPES = [np.float32, np.float64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def plane(sizes, dtype):
    values = np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype)
    z = np.empty((len(values), len(values)), np.result_type(dtype, 1j))
    z.real, z.imag = values[:, None], values
    return z.ravel()


def edges(dtype):
    info = np.finfo(dtype)
    limit = np.log(info.max)
    small = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, info.tiny**0.5]
    middling = [1e-9, 1e-4, 0.5, 1 - info.eps, 1, 1 + info.eps, np.pi / 2, 2.5, np.pi, 19, 25]
    large = [limit - 1, limit + 0.5, limit + 3, 2.04 * limit, 1e7, 1e17, 2 * info.max**0.5]
    return plane([*small, *middling, *large, info.max / 3, info.max, np.inf, np.nan], dtype)


def everyday(dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(2, 2000)) * 10 ** rng.uniform(-2, 1, 2000)).astype(dtype)
    return x + 1j * y


def assert_agree(got, want, ulp=16, floor=0.0):
    """Each part by itself, and the signs of zeros. `floor` is a size whose rounding may show."""
    assert got.dtype == want.dtype
    info = np.finfo(want.dtype)
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        slack = ulp * (info.smallest_subnormal + info.eps * np.nan_to_num(floor, posinf=0))
        agrees = np.isclose(ours, theirs, ulp * info.eps, slack, equal_nan=True)
        agrees &= (ours != theirs) | (np.signbit(ours) == np.signbit(theirs))
        assert agrees.all(), (np.flatnonzero(~agrees)[:5], got[~agrees][:5], want[~agrees][:5])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [*ELEMENTARY, "abs", "angle"])
def test_functions_of_one_number(name, dtype):
    function = getattr(np, name)
    compiled = tenfuse.jit(lambda z: function(z), strict=True)
    z = np.append(edges(dtype), everyday(dtype))
    want = function(z)
    # NumPy's formulas for these two cancel, and so does any logarithm near the unit circle.
    floor = {"log1p": 1, "expm1": abs(want)}.get(name, 0)
    if name in ("log", "log2", "log10"):
        floor = np.where(np.arange(len(z)) < len(edges(dtype)), 0, abs(want))
    assert_agree(compiled(z), want, floor=floor)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [np.multiply, np.divide])
def test_products_and_quotients(function, dtype):
    info = np.finfo(dtype)
    z = plane([0, 3 * info.smallest_subnormal, 0.3, 1, 2.5, info.max, np.inf, np.nan], dtype)
    compiled = tenfuse.jit(lambda z, w: function(z, w), strict=True)
    assert_agree(compiled(z[:, None], z), function(z[:, None], z), ulp=0)


def test_a_chaotic_iteration_keeps_numpys_bits():
    def orbit(c):
        z = w = c
        for _ in range(60):
            z, w = z * z + c, w**2 + c
        return z, w

    c = np.linspace(-2, -1.5, 40) + 1e-9j
    for points in (c, c[7], np.array(c[7]), complex(c[7])):
        np.testing.assert_array_equal(tenfuse.jit(orbit, strict=True)(points), orbit(points))


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers(dtype):
    z = plane([0, 0.5, 1, 2.5, 3, np.inf, np.nan], dtype)
    want = z[:, None] ** z
    got = tenfuse.jit(lambda z, w: z**w, strict=True)(z[:, None], z)
    assert_agree(got, want, floor=4 * abs(want))
    whole = np.arange(-99, 100).astype(z.dtype)
    got = tenfuse.jit(lambda z, w: z**w, strict=True)(z[:, None], whole)
    assert_agree(got, z[:, None] ** whole, ulp=0)


def test_constant_powers():
    def powers(z):
        exponents = (0, 1, 2, 3, 4, 7, -1, -2, -3, 0.5, -0.5, 2.5, 1j)
        return [z**-1, z**2, z**0.5, *(np.power(z, k) for k in exponents)]

    z = plane([0, 1e-320, 0.5, 1, 3, 1e308, np.inf, np.nan], np.float64)
    for got, want in zip(tenfuse.jit(powers, strict=True)(z), powers(z), strict=True):
        assert_agree(got, want, floor=1000 * abs(want))


def test_the_sign_of_a_number_whose_magnitude_overflows():
    sign = tenfuse.jit(lambda z: np.sign(z), strict=True)
    z = np.array([3 - 4j, -1 + 1j]) / np.array([4, 1])
    np.testing.assert_allclose(sign(z * np.finfo(float).max), np.sign(z))


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Python then recovers infinities")
@pytest.mark.parametrize(
    "function", [lambda a, b: a / b, lambda a, b: a**b, lambda a, b: a**2 + b**-3 + a**0.5]
)
def test_pythons_own_numbers(function):
    def outcome(function, a, b):
        try:
            return function(a, b), None
        except ArithmeticError as error:
            return 0j, type(error)

    numbers = [*plane([0, 1e-320, 1, 2.5, np.inf, np.nan], float)[::3].tolist(), 1e200 + 0j]
    compiled, pairs = tenfuse.jit(function, strict=True), list(itertools.product(numbers, numbers))
    (got, raised), (want, errors) = (
        zip(*(outcome(each, *pair) for pair in pairs)) for each in (compiled, function)
    )
    assert raised == errors
    assert_agree(np.array(got), np.array(want), floor=1000 * np.abs(want))  # As `b log a`.


def slopes(function, z):
    """Of the real part, along both axes."""

    def loss(parts):
        return function(parts[0] + 1j * parts[1]).real.sum()

    step = 1e-6
    want = [(function(z + h) - function(z - h)).real / (2 * step) for h in (step, 1j * step)]
    return tenfuse.grad(loss)(np.stack([z.real, z.imag])), want


@pytest.mark.parametrize("name", ELEMENTARY)
def test_derivatives_also_where_a_part_is_zero(name):
    function = getattr(np, name)
    z = np.array([0.3 + 0.4j, -1.5 - 2j, 0.5j, -0.5j, 1.5 if name == "arccosh" else 0.5, 1 + 1j])
    if not name.startswith(("log", "sqrt", "recip", "arccosh")):
        z = np.append(z, [0, -0.5])
    np.testing.assert_allclose(*slopes(lambda z: function(z) * (1 + 2j), z), atol=1e-7)


@pytest.mark.parametrize(
    "power",
    [
        lambda z: z ** np.array([2, 3, 0, -2, 1, 0.5]),
        lambda z: np.array([2, 1j, -1 + 1j, 3, 0.5, 2]) ** z,
        lambda z: z**z + z**3 + z**-2 + z * z.conj(),
    ],
)
def test_derivatives_of_powers_at_whole_exponents(power):
    z = np.array([2, 1j, 1 + 1j, 1, 3, 0.5 - 0.25j])
    np.testing.assert_allclose(*slopes(lambda z: power(z) * (1 + 2j), z), atol=1e-6)


def test_derivatives_of_whole_powers_of_zero():
    def powers(z):
        return (z ** np.array([1, 2, 3]) + np.power(z, 1)) * (1 + 2j)

    np.testing.assert_allclose(*slopes(powers, np.zeros(3, complex)), atol=1e-7)


def test_derivatives_of_pythons_own_numbers():
    def loss(x):
        z = complex(x[0], x[1])
        return (z**2 / (z + 1) + (1 + 2j) ** z + z**z + z**-1.5).real

    for x in np.array([[2.0, 0.0], [0.5, -1.0]]):
        want = [(loss(x + h) - loss(x - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        np.testing.assert_allclose(tenfuse.grad(loss)(x), want, atol=1e-6)


def test_where_pytorch_differs_from_numpy():
    def program(z):
        return z * z.conj(), (1e-20 * z).log1p() * 1e20, (z - z).reciprocal(), z.asin(), z.acosh()

    z = torch.from_numpy(everyday(np.float64))
    got = tenfuse.build(program, z)(z)
    assert not got[0].imag.any()
    for ours, theirs in zip(got, program(z), strict=True):
        assert_agree(ours, theirs.numpy(), floor=10 * abs(ours))
