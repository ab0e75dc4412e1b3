"""One table of small NumPy functions and their arguments, for testing every front and back end.

`SAMPLES` must agree with NumPy, and `FAILURES` must raise what NumPy raises. An argument is a
value, or a maker that takes a random generator. Python numbers are meant to be run-time values.
"""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenfuse.tracing.dispatch import call
from tenfuse.tracing.operand import Fake


class Sample(NamedTuple):
    name: str
    function: Callable
    makers: tuple
    exact: bool  # Whether floats agree to the bit, and not only within rounding.

    def arguments(self):
        rng = np.random.default_rng(0)
        return [maker(rng) if callable(maker) else copy.copy(maker) for maker in self.makers]


SAMPLES = []
FAILURES = []


def sample(*cases, exact=True, name=None):
    """Adds the decorated function once for each tuple of arguments."""

    def add(function):
        for number, makers in enumerate(cases or [()]):
            title = (name or function.__name__) + (f"-{number}" if len(cases) > 1 else "")
            SAMPLES.append(Sample(title, function, makers, exact))
        return function

    return add


def failure(name, function, *makers):
    FAILURES.append(Sample(name, function, makers, True))


def normal(*shape, dtype="f8"):
    def make(rng):
        real, imag = rng.normal(size=(2, *shape))
        return np.array(real + 1j * imag if dtype[0] == "c" else real, dtype)

    return make


def integers(*shape, low=-9, high=10, dtype="i8"):
    return lambda rng: np.array(rng.integers(low, high, shape), dtype)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.5


def fortran(maker):
    return lambda rng: np.asfortranarray(maker(rng))


def viewed(maker, view):
    return lambda rng: view(maker(rng))


def with_nan(maker):
    def make(rng):
        array = maker(rng)
        array.flat[1::5] = np.nan
        return array

    return make


def special(dtype):
    """Values at the edges of a dtype, and a few ordinary ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [*np.array([0, 1, 2, 7, -1, -3, 70]).astype(dtype), limits.min, limits.max]
    if dtype.kind == "c":
        return [0, 1, -2.5, 1j, -0.5j, 0.3 - 1.2j, -1.5 + 0.25j, 1 + 2j, 3 + 1e-3j]
    limits = np.finfo(dtype)
    edges = [np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    return [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3.75, 0.1, 7, *edges]


def pairs(first, second=None):
    """Two arrays that hold every pair of special values."""
    second = second or first
    a, b = np.array(special(first), first), np.array(special(second), second)
    return a.repeat(b.size), np.tile(b, a.size)


# Ufuncs, on each kind of dtype that they take.

_EXACT = """add subtract multiply divide floor_divide remainder fmod divmod maximum minimum fmax
    fmin copysign nextafter heaviside equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor left_shift
    right_shift invert negative positive conjugate absolute fabs sign signbit square sqrt floor
    ceil trunc rint modf frexp isnan isinf isfinite deg2rad rad2deg radians degrees"""
_ROUNDED = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh arctan2 hypot logaddexp logaddexp2 float_power"""
_NO_COMPLEX_FORM = "arcsin arccos arctan arcsinh arccosh arctanh"
_EITHER_ZERO = "maximum minimum fmax fmin"  # Which of 0.0 and -0.0 wins depends on the machine.


def _add_ufunc(name):
    ufunc = getattr(np, name)
    for dtype in ("?", "i1", "u2", "i8", "f2", "f4", "f8", "c8", "c16"):
        try:
            loop = ufunc.resolve_dtypes((np.dtype(dtype),) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            continue
        converts = loop[0].kind in "fc" and np.dtype(dtype).kind in "biu"
        if (converts and dtype != "i1") or (dtype[0] == "c" and name in _NO_COMPLEX_FORM):
            continue
        exact = name in _EXACT.split() and name not in _EITHER_ZERO.split() and dtype[0] != "c"
        operands = pairs(dtype) if ufunc.nin == 2 else (np.array(special(dtype), dtype),)
        sample(operands, exact=exact, name=f"{name}-{dtype}")(lambda *x: ufunc(*x))


for _name in (_EXACT + " " + _ROUNDED).split():
    _add_ufunc(_name)


@sample(pairs("f4"), pairs("f8"), pairs("u1"), (integers(9), integers(9, low=0)), exact=False)
def power(a, b):
    return a**b, a**3, a**4, a**0, a**1, 2**b


@sample((np.array(special("f8")),), (np.array(special("f4"), "f4"),), (integers(5, low=1),))
def power_shortcuts(x):
    return x**2, x**0.5, x**-1.0, x**2.0, x[1] ** 0.5, x[-1] ** 2


@sample((normal(7, dtype="c16"), normal(7, dtype="c16")), exact=False)
def complex_powers(z, w):
    return z**2, z**5, z**-2, z**0.5, z**w, 2**z, np.angle(z), z.conj() * 1.5, z + w.real


@sample(pairs("f8", "i4"), pairs("f4", "i8"))
def ldexp(x, exponent):
    return np.ldexp(x, exponent), np.ldexp(x, -1030), np.ldexp(x, 1000)


@sample(
    pairs("i8", "u8"), pairs("u8", "i1"), pairs("u1", "i1"), pairs("i8", "f4"), pairs("?", "f2")
)
def mixed_dtypes(a, b):
    return a < b, a >= b, a == b, a != b, a + b, a * b, np.where(a > 0, a, b)


@sample((integers(6, low=0, dtype="u1"), 300), (integers(6, dtype="i1"), -3))
def comparisons_with_any_int(x, n):
    return x < n, x == n, x > -1, x < 1000, x != 2**70, -(2**70) < x  # noqa: SIM300


@sample((normal(5, dtype="f4"), 0.3, 2), (integers(5, dtype="i2"), 0.3, 2), (mask(5), 1j, True))
def weak_numbers(x, a, n):
    return (
        x * a,
        x + n,
        n / (x + 20),
        x == a,
        np.where(x != 0, x, a),
        np.add(a, n),
        x * np.float64(n),
    )


@sample((normal(3, 4), normal(4), mask(3, 4), normal(3, 4, dtype="f4")))
def ufunc_keywords(a, b, m, out):
    np.add(a, b, out=out, where=m)
    np.multiply(b, 2, a, where=m[0])
    whole = np.add(a, b, dtype="i4", casting="unsafe")
    return whole, np.add(a, 1, dtype="f4"), np.negative(a, order="F"), np.subtract.outer(a, b)


@sample((normal(9), integers(9, dtype="i4")))
def in_place_operators(x, n):
    view, element = x[1:], x[0]
    view -= x[:-1]
    element += 1
    x *= n
    x **= 2
    n //= 2
    n <<= 1
    np.divmod(n, 3, out=(n, None))
    return view, element


# Python's numbers and NumPy's scalars.


@sample((7, 2), (-7, 2), (7, -3), (12345, -678), (7.5, -2), (3, 0.25), (-1.5, 0.7), (True, 3))
def python_arithmetic(a, b):
    return a + b, a - b, a * b, a / b, a // b, a % b, divmod(a, b), -a, abs(a), a**2, a < b, a == b


@sample((6, 3), (-600, 5), (True, True))
def python_bits(a, b):
    return a & b, a | b, a ^ b, a << b, a >> b, a << 2, a >> 1, a**b


@sample((2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (1000, float("nan")))
def python_compares_exactly(n, x):
    return n == x, n > x, x >= n, x != n


@sample((1.5 - 2j, 0.5), exact=False)
def python_complex(z, x):
    return z * z, z / x, abs(z), z.real, z.imag, z.conjugate(), complex(x, 2), x**1.5, x**-2


@sample((np.array([2.5, -3.5, 0.0], "f4"), -2.7))
def conversions(x, a):
    rounded = round(x[0]), round(a), int(a), int(x[1]), float(x[0]), bool(x[2]), bool(a)
    return rounded, x[:1].item(), x.item(1), x.tolist(), np.float32(a), np.int8(x[0]), len(x)


@sample((np.float32(1.5), np.int8(3), normal()))
def scalars_and_0d_arrays(a, n, z):
    z += a
    return a * n, a + 1, z * 2, z[()], z[...], a.astype("f8"), a.reshape(1), np.asarray(a), z.sum()


# Layout, views and copies.

_LAYOUTS = (
    (normal(2, 3, 4),),
    (fortran(normal(2, 3, 4)),),
    (viewed(normal(4, 2, 3), lambda x: x.transpose(1, 2, 0)),),
    (viewed(normal(4, 3, 8), lambda x: x[::2, ::-1, :4]),),
    (viewed(normal(3, 4), lambda x: np.broadcast_to(x, (2, 3, 4))),),
)


@sample(*_LAYOUTS)
def result_layout(x):
    copies = x.copy(), np.copy(x), x.astype("f4"), np.array(x, order="F"), np.zeros_like(x)
    kept = np.asarray(x), np.ascontiguousarray(x), x.astype(x.dtype, copy=False)
    return (
        copies,
        kept,
        -x,
        x + x[0],
        x * x.copy(),
        np.where(x > 0, x, 0),
        x.max(1),
        x.cumsum(1),
        x[[1, 0]],
    )


@sample(*_LAYOUTS)
def reshapes(x):
    shaped = x.reshape(6, 4), x.reshape(2, -1), x.reshape(2, 3, 2, 1, 2), x.reshape(4, 6, order="F")
    flags = x.flags.c_contiguous, x.flags["F_CONTIGUOUS"], x.strides, x.nbytes
    return shaped, flags, x.reshape(-1), x.ravel(), x.ravel("F"), x.flatten(), x[0, :, 0].ravel()


@sample((normal(2, 3, 4),), (normal(2, 3, 0),))
def axis_moves(x):
    moved = x.T, x.mT, x.transpose(1, 0, 2), x.swapaxes(0, -1), np.moveaxis(x, (0, 1), (2, 0))
    flipped = np.flip(x), np.flip(x, 1), np.fliplr(x), np.flipud(x), np.rot90(x), np.rot90(x, 3)
    added = np.expand_dims(x, (0, 2)), x[:1].squeeze(), np.atleast_3d(x[0]), np.atleast_2d(x[0, 0])
    return moved, flipped, added, np.rollaxis(x, 2), np.shape(x), np.size(x, 1)


@sample((normal(2, 3),))
def constants_as_settings(x):
    order, counts = np.array([1, 0]), np.array([2, 0, 1])
    moved = x.transpose(order), x.max(axis=np.int64(1)), np.repeat(x, counts, 1)
    order[0] = 0
    return moved, x[order[0]]


@sample((normal(4, 5),))
def read_only_views(x):
    windows = sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, axis=0)
    return windows, np.broadcast_to(x[0], (2, 5)), x.diagonal(), x.diagonal(-1), np.diag(x, 2)


@sample((normal(5, dtype="c16"), normal(5), integers(7, low=0, high=5)))
def complex_parts(z, x, index):
    real = z.real
    z.imag = x
    real[1:] *= 2
    z.real[index[:1]] = 4
    np.add.at(z, index, 1 + 2j)
    return real, z.imag[::2], x.real, z[0].imag, z.astype("c8"), z.astype("?"), x.astype("c16")


@sample((normal(4, 4),), (fortran(normal(4, 4)),))
def flat_and_fills(x):
    before = x.flat[5], x.flat[2:9:3]
    x.flat[::5] = [1, 2]
    x[0].fill(3)
    np.copyto(x[1], x[2], where=x[3] > 0)
    np.fill_diagonal(x[1:], 8)
    np.put(x, [1, -1], 5)
    np.putmask(x, x < -1, x * 2)
    return before


# Indexing.


@sample((normal(4, 5, 6),))
def basic_indexing(x):
    slices = x[1], x[-1, 2:], x[..., ::-2], x[None, :, None, 3], x[5:], x[-9:2, 4:0:-3], x[()]
    return slices, x[1, 2, 3], x[1, 2, 3, ...], x[np.int32(1)], [*x[0, :2]]


@sample(*((normal(6), a, b) for a, b in itertools.product((-8, -2, 0, 3, 6), (-7, -1, 0, 4, 9))))
def run_time_slices(x, a, b):
    x[a:b] += 1
    return x[a:b], x[a:], x[:b:2], x[a:b:-1], x[a::-2], x[-a:], x[(a - 4) % 6], len(x[a:b])


@sample((normal(5, 5), 0), (normal(5, 5), 3), (normal(5, 5), -2), exact=False)
def run_time_rows(x, i):
    x[i, :i] -= x[i, :i] @ x[:i, :i]
    x[i, i] = x[i - 1, i:].sum()
    return x[:i].T.ravel(), np.roll(x, i, 0), np.zeros(abs(i)), np.arange(i), np.diagonal(x, i)


@sample((normal(8), np.array([1, 4, -3, 50], "i4")))
def indices_from_data(x, at):
    x[at[0]] = x[at[2]]
    return (
        x[at[0] : at[1]] * x[::-1][at[0] : at[1]],
        x[at[2] : at[3]],
        x[int(at[1])],
        np.roll(x, at[3]),
    )


@sample((normal(4, 5, 6), integers(3, low=-4, high=4), integers(2, 1, low=0, high=4, dtype="u1")))
def advanced_reads(x, i, j):
    apart = x[i, :, j], x[1, :, i], x[i, None, j], x[i, ..., 0], x[:, i, ..., j]
    return apart, x[i], x[:, i], x[:, i, j], x[..., j], x[[0, 2], 1:], x[[]], x[np.ix_(i, i)]


@sample((normal(4, 5, 6), np.array([3, -4, 3]), np.array([[1], [2]])))
def advanced_writes(x, i, j):
    x[i] += 1
    x[:, i, j] = x[0, :2, :3]
    x[i, :, 1] = [[1], [2], [3]]
    x.T[j, 2] = 7
    x[0, 0][i] = x[0, 0, :3]


@sample((normal(4, 5), mask(4, 5)), (fortran(normal(4, 5)), np.zeros((4, 5), bool)))
def mask_reads(x, m):
    found = np.nonzero(m), np.where(m[0]), np.flatnonzero(m), np.argwhere(m), np.extract(m, x)
    return found, x[m], x[m[:, 0]], x[:, m[0]], x[1, m[0]], x[True], x[m].size, x.compress(m[0], 1)


@sample((normal(4, 5), normal(4, 5), mask(4, 5)))
def mask_writes(x, y, m):
    x[m] = 0.5
    x[x < 0] *= y[x < 0] + 1
    y[m[:, 0]] = x[0]
    y[1, m[1]] = -1
    y[..., m[2]] = 2
    x[~m] = y[~m][::-1]


@sample((normal(9),), exact=False)
def data_dependent_sizes(x):
    kept, single, none = x[x > 0], x[x == x.max()], x[x > 99]
    joined = (
        np.concatenate([kept, none, x]),
        np.stack([kept, kept]),
        np.diff(kept),
        np.tile(kept, 2),
    )
    return joined, kept - single, single * x, none + single, kept.mean(), kept.argmax(), kept[-1]


@sample((normal(9), integers(9)))
def sizes_from_data(x, n):
    return (
        np.array_split(x[x > 0], 2),
        np.zeros((x > 0).sum()),
        np.ones(n[0] % 4 + 1),
        np.histogram(x[x > 0], 2),
        x[n % 9],
    )


@sample((normal(5), integers(40, low=-5, high=5), integers(40, dtype="i2")))
def ufunc_at(x, index, amounts):
    counts, seen, grid = np.zeros(5, "i4"), np.zeros(5, "?"), np.zeros((5, 5))
    np.add.at(counts, index, 1)
    np.subtract.at(grid, (index, index[::-1]), amounts)
    np.maximum.at(x, index, amounts)
    np.logical_or.at(seen, index, amounts > 7)
    return counts, seen, grid


@sample((normal(3, 4), integers(3, 2, low=-3, high=3)))
def takes(x, i):
    taken = np.take(x, i), x.take(i, 1), x.take(i * 5, 0, mode="wrap"), x.take(i * 5, mode="clip")
    along = np.take_along_axis(x, i, 1)
    np.put_along_axis(x, i[:, :1], 0.0, 1)
    flat = np.ravel_multi_index((i % 3, i % 4), (3, 4))
    return (
        taken,
        along,
        flat,
        np.stack(np.unravel_index(flat, (3, 4))),
        np.choose(i % 2, [1.5, x[:, :2]]),
    )


# Creation.


@sample((2.5, 3))
def filled_arrays(a, n):
    fixed = np.zeros((2, 3)), np.ones(3, "i2"), np.full((2, 2), 7), np.zeros((2, 3), order="F")
    like = np.full_like(fixed[1], a), np.ones_like(fixed[0], "?"), np.zeros_like(a, shape=(2,))
    return fixed, like, np.full(n, a), np.full((2, 2), [a, n], "f4"), np.zeros(()), np.zeros(0)


@sample((2.5,))
def ranges(a):
    stepped = np.arange(5), np.arange(7, -3, -4), np.arange(0.1, 2, 0.3), np.arange(4, dtype="f4")
    spaced = (
        np.linspace(0, a, 7),
        np.linspace(a, -1, 5, False, True),
        np.linspace(0, 9, 4, dtype="i4"),
    )
    return stepped, spaced, np.linspace(a, a, 3), np.linspace(0, 1, 1), np.arange(3, 1)


@sample((normal(3), integers(2)))
def grids(x, n):
    meshes = np.meshgrid(x, n), np.meshgrid(x, n, x, indexing="ij", sparse=True)
    literals = np.mgrid[0:2, 1:7:2][1], np.ogrid[:3, -1:1:5j], np.r_[x, 0, 1:3], np.c_[x, x]
    return meshes, literals, np.indices((2, 3)), np.eye(3, 4, 1), np.identity(2, "i4"), np.tri(3)


@sample((normal(3, dtype="f4"), 2.5))
def nested_lists(x, a):
    matrix = np.array([[x[0], 1], [a, -x[1]]])
    return matrix, np.array([x, x * 2]), np.array([a, 1], "f4"), np.array(a, ndmin=2), x + [1, 2, a]  # noqa: RUF005


@sample((normal(3, 4),))
def triangles(x):
    return np.triu(x), np.tril(x, -1), np.triu(x[0], 1), np.diag(x[0], -1), x[np.triu_indices(3, 1)]


# Joining.


@sample((normal(2, 3), integers(2, 3, dtype="i4")), (fortran(normal(2, 3)), fortran(normal(2, 3))))
def joins(a, b):
    along = (
        np.concatenate([a, b]),
        np.concatenate((a, b[:, :0], b), -1),
        np.concatenate([a, b], None),
    )
    stacks = np.stack([a, b], 1), np.vstack([a, b[0]]), np.hstack([a[0], 1]), np.dstack([a, b])
    return along, stacks, np.column_stack([a[0], b.T]), np.block([[a, b], [b, a]]), np.append(a, 1)


@sample((normal(4, 6),))
def splits_and_edits(x):
    parts = np.split(x, 2), np.array_split(x, 4, 1), np.hsplit(x, [1, 9]), np.vsplit(x, [-1])
    return parts, np.delete(x, -2, 1), np.delete(x[0], [0, 3]), np.insert(x, 1, 5, 0)


@sample((normal(2, 3),), (normal(2, 0),))
def repeats(x):
    rolled = np.roll(x, 1), np.roll(x, -4, 1), np.roll(x, (1, 2), (0, 1))
    repeated = x.repeat(2), np.repeat(x, 3, 1), np.repeat(x, [2, 0], 0), np.resize(x, (4, 4))
    return rolled, repeated, np.tile(x, 2), np.tile(x, (2, 1, 3))


@sample((normal(3, 4),), (integers(1, 2),))
def pads(x):
    modes = [
        np.pad(x, widths, mode)
        for mode in ("constant", "edge", "wrap", "reflect", "symmetric")
        for widths in (1, ((2, 0), (7, 9)))
    ]
    return (
        modes,
        np.pad(x, (1, 2), constant_values=((1, 2), (3, 4))),
        np.pad(x, 1, constant_values=5),
    )


# Choosing and rounding.


@sample((with_nan(normal(9)), normal(9)), (integers(9, dtype="i1"), integers(9, dtype="i1")))
def choices(x, y):
    clipped = np.clip(x, -1, 1), x.clip(y, 300), x.clip(max=0.5), np.clip(x, 1, -1)
    return clipped, np.select([x > 0, y > 0], [x, y], -1), np.where(x, 1, 2.5), np.isin(x, y)


@sample((np.arange(-30, 30) * 1.125,), (np.arange(-30, 30, dtype="f4") / 7,), (np.arange(-30, 30),))
def rounding(x):
    return np.round(x), x.round(2), np.round(x, -1), x.astype("i2"), x.astype("f2"), x.astype("?")


@sample(pairs("f8"), pairs("f4"))
def closeness(a, b):
    close = np.isclose(a, b), np.isclose(a, b, 0.5, 0.1, True), np.allclose(a, a, equal_nan=True)
    return close, np.array_equal(a, b), np.nan_to_num(a), np.nan_to_num(a, posinf=1), np.isneginf(a)


# Reductions.

_REDUCED = (
    (normal(3, 4, 5),),
    (normal(3, 4, 5, dtype="f4"),),
    (with_nan(normal(3, 4, 5)),),
    (integers(3, 4, 5, dtype="i1"),),
    (integers(3, 4, 5, low=0, dtype="u2"),),
    (mask(3, 4, 5),),
)


@sample(*_REDUCED, exact=False)
def reductions(x):
    sums = x.sum(), x.sum((0, 2), keepdims=True), x.prod(-1), x.sum(()), x.sum(0, "f8", initial=2)
    extremes = x.max(), x.min(1), x.max(0, initial=1, where=x != 1), x.any(2), np.all(x, (0, 1))
    places = x.argmax(), x.argmin(1), np.argmax(x, -1, keepdims=True), np.count_nonzero(x, 0)
    return sums, extremes, places, x.cumsum(), np.cumprod(x, 1), np.maximum.accumulate(x), x.trace()


@sample(*_REDUCED, (normal(3, 4, 5, dtype="c16"),), (normal(3, 4, 5, dtype="f2"),), exact=False)
def moments(x):
    means = x.mean(), x.mean((0, 1), keepdims=True), np.mean(x, 2, where=x != 1), np.average(x, 1)
    return means, x.var(), x.std(1, ddof=1), np.average(x, 2, [1, 2, 3, 4, 5], True)


@sample((with_nan(normal(4, 5)),), (integers(4, 5),), exact=False)
def nan_forms(x):
    totals = np.nansum(x), np.nanprod(x, 0), np.nancumsum(x, 1), np.nanmax(x, 0), np.nanmin(x)
    return totals, np.nanmean(x, 0), np.nanvar(x, 0), np.nanstd(x, 1, ddof=1), np.nanargmax(x, 1)


@sample((normal(3, 4), integers(2)), (np.full((3, 4), -np.inf), integers(2)), exact=False)
def running_totals_and_data_sizes(x, n):
    running = np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x[0])
    from_data = np.arange(n[0] % 5), x.diagonal(n[1] % 3), x[np.diag_indices_from(x[:, :3])]
    return running, from_data, np.logaddexp.reduce(x, 1), np.matvec(x, x[0]), np.vecmat(x[0], x.T)


@sample((normal(3, 0),), exact=False)
def empty_reductions(x):
    return x.sum(1), x.prod(), x.max(0), x.all(1), x.mean(1), x.cumsum(1), x @ x.T, x.max(initial=2)


@sample((normal(3, 4), normal(4, dtype="f4"), integers(3, 4)), exact=False)
def reduction_outputs(x, out, n):
    bits = np.bitwise_xor.reduce(n), np.bitwise_and.reduce(n, 1), np.logical_xor.reduce(n > 0, None)
    return bits, x.sum(0, out=out), np.cumsum(x, 1, out=x), np.ptp(n, 1), np.add.reduce(x * 1j)


@sample(
    (normal(4, 6), np.array([0, 1, 1.5, 3, 5, 5.5])), (integers(4, 6), np.arange(6)), exact=False
)
def differences(y, x):
    slopes = np.gradient(y), np.gradient(y, 0.5, axis=0, edge_order=2), np.gradient(y, x, axis=1)
    steps = np.diff(y), np.diff(y, 2, 0), np.diff(y > 0), np.diff(y, prepend=0), np.ediff1d(y)
    return slopes, steps, np.gradient(y[0], x, edge_order=2), np.trapezoid(y, x), np.trapezoid(y.T)


# Products.


@sample(
    *((normal(2, 3, 4, dtype=t), normal(4, 5, dtype=t)) for t in ("f4", "f8", "c16")),
    (integers(2, 3, 4, dtype="i2"), normal(4, 5)),
    (integers(2, 3, 4), integers(4, 5)),
    (mask(2, 3, 4), mask(4, 5)),
    exact=False,
)
def products(a, b):
    m, v = a[0], b[:, 0]
    matmuls = a @ b, m @ b, m @ v, v @ b, v @ v, a @ v, a[:, None] @ a.mT, v @ a.mT
    dots = m.dot(b), np.dot(a, a.mT), np.dot(v, v), np.dot(m, 2), np.vdot(m, m), np.inner(m, v)
    others = np.outer(v, b[0]), np.tensordot(a, a, ((0, 2), (0, 2))), np.kron(m, v), np.vecdot(a, v)
    return matmuls, dots, others


@sample(
    (normal(3, 3, 4), normal(4, 3)), (integers(3, 3, 4, dtype="i4"), integers(4, 3)), exact=False
)
def einsums(a, b):
    single = np.einsum("iij->ji", a), np.einsum("iij", a), np.einsum("ijk->", a), np.einsum("ji", b)
    double = np.einsum("...k,kl", a, b), np.einsum("ijk,kj->ij", a, b), np.einsum("ij,ij", b, b)
    triple = np.einsum("ijk,kl,ml->im", a, b, b, optimize=True)
    computed = (
        *double,
        triple,
        np.einsum("i,j", b[0], b[1]),
        np.einsum(b, [0, 1], b[:1], [0, 1], [1]),
    )
    return single, [x.copy() for x in computed]


@sample(
    (normal(7), normal(4)),
    (integers(3), integers(6)),
    (normal(2, dtype="c16"), normal(4)),
    exact=False,
)
def convolutions(a, v):
    modes = ("full", "same", "valid")
    return [np.convolve(a, v, mode) for mode in modes], [np.correlate(a, v, mode) for mode in modes]


@sample((normal(4, 3),), (integers(4, 3),), (normal(4, 3, dtype="c16"),), exact=False)
def geometry(x):
    norms = np.linalg.norm(x), [np.linalg.norm(x, order, 1) for order in (None, 0, 1, 3, np.inf)]
    spreads = np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], x[1]), np.corrcoef(x)
    return norms, spreads, np.cross(x, x[0]), np.polyval([1, -2, 3], x), np.sinc(x)


@sample((normal(2, 3, 3),), (integers(2, 3, 3),), (normal(2, 3, 3, dtype="c8"),), exact=False)
def linear_algebra(x):
    linalg, orders = np.linalg, ("fro", 1, -1, np.inf, -np.inf)
    return (
        [linalg.matrix_power(x, n) for n in (1, 2, 5)],
        [linalg.matrix_norm(x, ord=order) for order in orders],
        (linalg.norm(x, 1, (2, 0), True), linalg.vector_norm(x, axis=(0, 2), ord=3)),
        (linalg.matmul(x, x), linalg.tensordot(x, x[0]), linalg.vecdot(x, x[0], axis=-2)),
        (linalg.outer(x[0, 0], x[1, 1]), linalg.cross(x, x[0], axis=-2)),
        (linalg.diagonal(x, offset=1), linalg.trace(x, offset=-1)),
    )


@sample((normal(7),), (normal(6, dtype="f4"),), exact=False)
def signals(x):
    pieces = np.piecewise(x, [x < 0, x > 0.5], [lambda t: -t, 2, lambda t: t * t])
    return pieces, np.unwrap(x * 9), np.vander(x, 4), np.fft.fftshift(x), np.fft.ifftshift(x)


# Sorting.

_UNSORTED = (
    (normal(4, 7),),
    (fortran(with_nan(normal(4, 7, dtype="f4"))),),
    (integers(4, 7, low=-3, high=3, dtype="i2"),),
)


@sample(*_UNSORTED, (mask(4, 7),), (normal(4, 0),), (normal(4, 7, dtype="f2"),))
def sorts(x):
    places = np.argsort(x, kind="stable"), x.argsort(0, stable=True), np.lexsort((x[0], x[1] > 0))
    copies = np.sort(x), np.sort(x, 0), np.sort(x, None), np.sort(x[x > 0])
    x[1:].sort()
    return places, copies


@sample(*_UNSORTED, (normal(4, 0),), (mask(4, 7),))
def medians(x):
    kept = np.median(x, 1, keepdims=True)
    return np.median(x), np.median(x, 0), kept, np.nanmedian(x, 1), np.median(x[x > 0])


@sample(*((*makers, 0.3) for makers in _UNSORTED), exact=False)
def quantiles(x, q):
    methods = [np.quantile(x, q, 1, method=m) for m in ("lower", "higher", "nearest", "midpoint")]
    several = np.percentile(x, [0, 25, 100], 1).copy(), np.quantile(x, [[q]], keepdims=True)
    single = np.quantile(x, q), np.percentile(x, 90, 0), np.quantile(x, 1), np.nanquantile(x, q, 1)
    return methods, several, single, np.nanpercentile(x, [10, 50]), np.quantile(x[x > 0], q)


@sample(*_UNSORTED, (normal(4, 0),))
def uniques(x):
    return np.unique(x), np.unique(x, True, True, True), np.unique(x[x > 0]), np.union1d(x, [1, 9])


# Searching and counting.


@sample(
    (np.array([-1, 0, 0, 0.5, 2, 2, 3]), np.array([-2, -1, 0, 0.2, 2, 3, 4, np.nan])), exact=False
)
def searches(table, x):
    places = np.searchsorted(table, x), table.searchsorted(x, "right"), np.searchsorted(table, 1)
    bins = np.digitize(x, table), np.digitize(x, table[::-1], True), np.searchsorted(table[:0], x)
    return places, bins, np.interp(x, table, table**2), np.interp(x, [0, 1], [5, 7], -1, 9)


@sample(
    (normal(200), integers(200, low=0)), (normal(200, dtype="f4"), np.zeros(200, "u1")), exact=False
)
def counts(x, n):
    even = np.histogram(x), np.histogram(x, 5, (-1, 1), weights=x), np.histogram(n, 3, density=True)
    return even, np.histogram(x, [-1, 0, 0.5, 4]), np.bincount(n), np.bincount(n, x, minlength=12)


# Bad input, which is found as the program is captured or as it runs.


def _assign(x, key, values):
    x[key] = values


def _raising(function, **kinds):
    def raising(*arguments):
        with np.errstate(**kinds):
            return function(*arguments)

    return raising


for _dtype in ("i1", "u2", "i8"):

    @sample((np.array(special(_dtype), _dtype),), name=f"divisors_and_bits-{_dtype}")
    def divisors_and_bits(n):
        return (
            np.gcd(n, n[:, None]),
            np.lcm(n[:7], n[:7, None]),
            np.gcd(n[2], 4),
            np.bitwise_count(n),
        )


@sample(*((np.array([*special(dtype), -1, -2, 1e-5], dtype),) for dtype in ("f2", "f4", "f8")))
def spacing(x):
    return np.spacing(x)


@sample((mask(3, 11), integers(2, 3, low=0, high=256, dtype="u1")))
def packed_bits(m, n):
    packed = np.packbits(m), np.packbits(m, 0), np.packbits(n.T, 1, bitorder="little")
    return packed, np.unpackbits(n), np.unpackbits(n, 1, -3, "little"), np.unpackbits(n, 0, 20)


@sample((normal(7, 3), np.array([0, 4, 1, 5, 5, 6])), exact=False)
def reduceat(x, at):
    counts = np.add.reduceat(x[:, 0] > 0, at)
    blocks = np.add.reduceat((x[..., None] * x[0]).T, [0, 2], 1)
    return counts, blocks, np.maximum.reduceat(x, at), np.add.reduceat(x.T, [0, 3], 1)


@sample((normal(3, 4), normal(5, dtype="c16"), integers(6)), exact=False)
def reductions_in_order(x, z, n):
    totals = np.subtract.reduce(x, 1), np.hypot.reduce(x, None), np.gcd.reduce(-6 * n[:1]), z.prod()
    return totals, np.cumprod(z), np.logaddexp.accumulate(x, 1), np.cumprod(z[n[:5] > 99])


@sample((normal(12), normal(4, 5)), (normal(12), fortran(normal(4, 5))))
def strided_views(x, a):
    # NumPy's own does not dispatch on its argument.
    as_strided = np.lib.stride_tricks.as_strided
    as_strided = partial(call, as_strided) if isinstance(x, Fake) else as_strided
    as_strided(x, (3,), (32,))[:] = 0
    blocks = as_strided(a, (3, 4, 2, 2), a.strides * 2, writeable=False)
    return as_strided(x, (5, 4), (16, 8)), as_strided(x[4:], (3,), (-16,)), blocks


@sample((normal(4), integers(2, 4, dtype="i4")))
def views_as_other_dtypes(x, n):
    x.view("i8")[[0, 2]] += 1
    n.view("i8")[1] = -2
    return x.view("u8"), (x > 0).view("u1"), n.view("i8"), x[1].view("i8")


@sample((normal(3, 4), integers(3, low=-3, high=4)))
def placing_and_inserting(x, at):
    np.place(x, x > 0, [7, 8, 9])
    np.place(x[0], x[1] < 0, at[at > -9])
    inserted = np.insert(x, at, [1, 2, 3], 1), np.insert(x, at[0], 5, 0), np.insert(x, [2], x[0])
    return inserted, np.ediff1d(x, 1, at), np.array_equiv(x, x[0]), np.array_equiv(x, at)


@sample((normal(40), normal(40)), (normal(40, dtype="f4"), integers(40)), exact=False)
def histograms_of_several_axes(x, y):
    fixed = np.histogram2d(x, y, [[-1, 0, 1], 4], weights=x), np.histogram2d(x, y * 0, 3)
    return fixed, np.histogramdd([x, y], (2, 3), [(-1, 1), None], density=True)


@sample((normal(5), normal(3)), (np.array([1, -3, 2]), np.array([1, -1])), exact=False)
def polynomials(p, q):
    product = np.polymul(p, q)
    return (
        np.polyval(product[product != 0], q),
        np.polyadd(product, q),
        np.polydiv(p, q),
        np.poly(q),
    )


@sample((normal(9), np.array([2, 4])))
def sizes_and_steps_from_data(x, n):
    x[1 :: n[0]] = 0
    return x[:: n[1]].copy(), np.triu_indices(n[1], 1), np.array_equal(x[x > 0], x[x > 0.1])


@sample((normal(20), np.array([3, -1])), (normal(20, dtype="f4"), np.array([2, 0])), exact=False)
def options_from_data(x, n):
    counts = np.histogram(x, n[0]), np.histogram(x, np.linspace(-1, 1, n[0]))
    return counts, np.round(x, n[0]), np.round(x * 99, n[1]), x[None, x > 0].squeeze()


@sample((normal(3),))
def comparisons_with_none_and_text(x):
    return x == None, x[0] != None, x == "auto", x[0] == "auto"  # noqa: E711


_READ_ONLY = viewed(normal(3), lambda x: np.broadcast_to(x, (3,)))

failure("broadcast", lambda a, b: a + b, normal(3), normal(2, 4))
failure("output-shape", lambda a, b: np.add(a, b, out=a), normal(3), normal(2, 3))
failure("output-dtype", lambda n: np.add(n, 0.5, out=n), integers(3))
failure("no-loop", lambda x: x & x, normal(3))
failure("bool-minus", lambda m: -m, mask(3))
failure("number-too-big", lambda n: n + 300, integers(3, dtype="i1"))
failure("run-time-number-too-big", lambda n, k: n + k, integers(3, dtype="i1"), 300)
failure("negative-power", lambda n: n**n, integers(9))
failure("index", lambda x: x[0, 3], normal(2, 3))
failure("run-time-index", lambda x, i: x[0, i], normal(2, 3), -4)
failure("index-from-data", lambda x, i: x[i[0]], normal(3), np.array([3]))
failure("indices-from-data", lambda x, i: x[:, i], normal(2, 3), np.array([0, -5, 1]))
failure("indices-to-write", lambda x, i: _assign(x, i, 1), normal(3), np.array([0, 3]))
failure("indices-of-nothing", lambda x, i: x[i], normal(0), np.array([0]))
failure("too-many-indices", lambda x: x[0, 0], normal(3))
failure("float-index", lambda x: x[1.0], normal(3))
failure("float-slice", lambda x: x[1.0:], normal(3))
failure("mask-shape", lambda x, m: x[m], normal(3), mask(4))
failure("index-shapes", lambda x: x[[0, 1], [0, 1, 2]], normal(3, 3))
failure("assigned-shape", lambda x, y: _assign(x, slice(None), y), normal(3), normal(4))
failure("run-time-assigned-shape", lambda x, k: _assign(x, slice(k), x[:2]), normal(5), 3)
failure("run-time-broadcast", lambda x, k: x[:k] + x, normal(5), 3)
failure("read-only", lambda x: _assign(x, 0, 1), _READ_ONLY)
failure("read-only-output", lambda x: np.exp(x, out=x), _READ_ONLY)
failure("read-only-diagonal", lambda x: _assign(x.diagonal(), 0, 1), normal(2, 2))
failure("scalar-assignment", lambda x: _assign(x[0], (), 1), normal(2))
failure("nan-to-int", lambda n, a: _assign(n, 0, a), integers(2), float("nan"))
failure(
    "scalar-too-big", lambda n, k: _assign(n, 0, k[0]), integers(2, dtype="i1"), np.array([300])
)
failure("reshape", lambda x: x.reshape(4, -1), normal(6))
failure("axis", lambda x: x.sum(2), normal(2, 3))
failure("empty-max", lambda x: x.max(), normal(0))
failure("run-time-empty-max", lambda x: x[x > 99].max(), normal(4))
failure("matmul", lambda a: a @ a, normal(2, 3))
failure("dot", lambda a: a.dot(a), normal(2, 3))
failure("einsum", lambda a: np.einsum("ij,jk", a, a), normal(2, 3))
failure("concatenate", lambda a: np.concatenate([a, a.T]), normal(2, 3))
failure("stack", lambda a: np.stack([a, a[1:]]), normal(3))
failure("negative-size", lambda n: np.zeros(n), -1)
failure("quantile", lambda x, q: np.quantile(x, q), normal(3), 1.5)
failure("negative-bin", lambda n: np.bincount(n), integers(9))
failure("truth-of-many", lambda x: bool(x), normal(2))
failure("float-by-zero", lambda a, b: a / b, 1.0, 0.0)
failure("int-by-zero", lambda a, b: a % b, 1, 0)
failure("zero-to-negative", lambda a: a**-1, 0.0)
failure("float-overflow", lambda a: a**2, 1e200)
failure("raise-divide", _raising(lambda x: 1 / x, divide="raise"), np.zeros(2))
failure("raise-int-divide", _raising(lambda n: n // n, divide="raise"), np.arange(2))
failure("raise-invalid", _raising(lambda x: np.sqrt(x), invalid="raise"), -np.ones(2))
failure("raise-over", _raising(lambda x: np.exp(x), over="raise"), np.full(2, 1e3))
failure("raise-over-in-cast", _raising(lambda x: x.astype("f4"), over="raise"), np.full(2, 1e99))
failure("raise-over-in-sum", _raising(lambda x: x.sum(), over="raise"), np.full(2, 1e308))


@sample((np.array([0, 1, np.inf, np.nan]),))
def errors_that_do_not_happen(x):
    with np.errstate(divide="raise", over="raise", invalid="raise"):
        return x + 1, np.sqrt(x), x.sum(), np.divide(1, x, out=np.zeros(4), where=x != 0)
