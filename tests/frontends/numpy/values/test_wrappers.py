"""Structured arrays, `np.matrix` and `np.poly1d` agree with eager, in the memory they share too."""

import copy

import numpy as np
import pytest
from support.eager import assert_same, count, flattened, normal

import tenfuse

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

ALIKE = np.dtype([("x", "f8"), ("m", "f8"), ("v", "f8", (3,))])
MIXED = np.dtype([("x", "f8"), ("m", "i4"), ("v", "f4", (3,)), ("ok", "?"), ("name", "U3")])
FIELDS = [("a", "f8"), ("b", "i8")]
with_each_dtype = pytest.mark.parametrize("dtype", [ALIKE, MIXED], ids=["alike", "mixed"])


def plain(value):
    """Types, and views that `assert_same` can compare."""
    if isinstance(value, np.poly1d):
        return np.poly1d, value.coeffs
    if not isinstance(value, np.ndarray | np.void):
        return value
    if not value.dtype.names:
        return type(value), np.asarray(value) if value.dtype.kind != "U" else value.tolist()
    fields = [plain(np.asarray(value)[name]) for name in value.dtype.names]
    return type(value), value.dtype, value.dtype.type, fields


def agrees(function, *args):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    got, want = (tenfuse.jit(function, strict=True)(*ours), ours), (function(*theirs), theirs)
    assert_same(*([*map(plain, flattened(each))] for each in (got, want)))


def bodies(dtype):
    p = np.zeros(6, dtype)
    p["x"], p["m"], p["v"] = normal(6), [3, 1, 4, 1, 5, 9], normal(6, 3, seed=1)
    return p


def interact(p):
    for body in p:
        body["x"] += body["m"] * 0.5
        body["v"] *= 2
    for i in range(len(p)):
        for j in range(i):
            p[i]["v"][0] += p["x"][j]
            p[j]["m"] = i
    return p


@with_each_dtype
def test_records_at_run_time_positions_are_written_in_place(dtype):
    agrees(interact, bodies(dtype))


def test_a_loop_over_records_stays_a_loop():
    assert count("loop", lambda x: interact(np.zeros(x.size, MIXED))["x"].copy(), normal(50)) == 3


@with_each_dtype
def test_views_of_an_argument_and_of_a_new_array_share_their_memory(dtype):
    def f(p):
        q = np.zeros(4, p.dtype)
        q[1], q[2:] = p[2], p[p["m"] > 4]
        p["x"][[0, 3]] = 7, 8
        p[["x", "m"]][4:] = 1.5, 2
        return p["x"], p[2], p[::-2]["v"], q, q["m"], q[1], copy.copy(p), np.append(p, p[0])

    agrees(f, bodies(dtype))


@with_each_dtype
def test_a_record_that_a_loop_chooses_is_still_a_view(dtype):
    def f(p):
        best = p[0]
        for body in p:
            if body["x"] > best["x"]:
                best = body
        best["m"] = 77
        return best

    agrees(f, bodies(dtype))


def test_fields_are_attributes_of_a_recarray():
    def f(p):
        for i in range(len(p)):
            p[i].x += p.m[i]
        p.m = 2
        return p[1], p[2:], np.rec.fromarrays([p.x, p.x > 2], names="a,b").b

    agrees(f, bodies(MIXED).view(np.recarray))


def test_records_are_made_from_tuples_and_sorted():
    def f(x):
        q = np.array([(x[0], 2), (x[1], 1), (0.5, 2)], np.dtype(FIELDS))
        a, b = q[1]
        return np.sort(q, order="b"), q.tolist(), q == q[1], a, b, np.ones((2, 2), FIELDS)

    agrees(f, normal(2))


def test_another_dtype_or_class_compiles_again():
    compiled = tenfuse.jit(lambda p: (p["m"].sum(), p[0]), strict=True)
    for p in (bodies(ALIKE), bodies(MIXED), bodies(MIXED).view(np.recarray)):
        total, first = compiled(p)
        assert (total, total.dtype, type(first)) == (23, p["m"].sum().dtype, type(p[0]))


def test_a_matrix_multiplies_as_one():
    def f(a, w):
        m = np.matrix(a)
        products = m * m.T, a * m, m**2, 2 * m, m.I * w, np.dot(m, a[0]), np.linalg.solve(m, w)
        products += np.linalg.svd(m), np.linalg.eig(m)
        return products, m[:, 1], m[0], m[1, 2], m.sum(0), np.exp(m).A1, [r.max() for r in w]

    agrees(f, normal(3, 3), np.matrix(normal(3, 2)))


def test_a_matrix_writes_to_the_array_that_it_views():
    def f(a):
        m = np.asmatrix(a)
        m *= m
        a *= m
        m[0] = m[1]
        return m, m.T

    agrees(f, normal(3, 3))


def test_polynomials_are_called_and_combined():
    def f(c, x, given):
        p = np.poly1d(c)
        return p(x), p.order, p[1], p[3], p * given + 1, given.deriv()(x)

    agrees(f, normal(4), normal(5), np.poly1d([1.0, 2.0, 3.0]))


def test_a_polynomial_drops_its_leading_zeros():
    agrees(lambda x: (np.poly1d([0, 0, 2, 1]), np.polymul(x, [1, 2])), np.array([0.0, 1.0]))
    with pytest.warns(tenfuse.FallbackWarning):
        assert tenfuse.jit(lambda c: np.poly1d(c).order)(np.array([0.0, 1.0, 2.0])) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda p: p["name"],
        lambda p: p + 1,
        lambda p: np.unique(p),
        lambda p: np.matrix(p["v"]).flat,
    ],
)
def test_other_uses_are_refused(function):
    with pytest.raises(tenfuse.UnsupportedError, match="use plain arrays"):
        tenfuse.jit(function, strict=True)(bodies(MIXED))
