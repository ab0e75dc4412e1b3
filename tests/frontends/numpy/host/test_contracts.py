"""Nothing that was guessed of a library's function from samples decides an answer."""

import numpy as np
import pytest
from scipy import linalg, ndimage, signal, special, stats
from support.eager import agrees, assert_same, falls_back, normal

import tenfuse

TRACES = [
    (height * np.sin(np.arange(2000) * rate),) for height, rate in [(3, 0.05), (1, 1), (4, 1)]
]


def pulse_rate(ecg):
    beats, _ = signal.find_peaks(ecg, height=2.0)
    return 0.0 if len(beats) < 2 else 60 * 250 / np.diff(beats).mean()


def without_peaks(trace):
    out = trace.copy()
    out[signal.find_peaks(trace, height=2.0)[0]] = 0.0
    return out


def peaks(trace):
    found, properties = signal.find_peaks(trace, height=2.0)
    return trace[found].sum(), properties


@pytest.mark.parametrize("program", [pulse_rate, without_peaks, peaks])
def test_one_engine_serves_any_number_of_peaks(program):
    compiled = agrees(program, *TRACES)
    engine = compiled.engine(*TRACES[0])
    assert_same([compiled(*trace) for trace in TRACES], [program(*trace) for trace in TRACES])
    assert compiled.engine(*TRACES[2]) is engine


def test_a_gradient_sees_the_real_peaks():
    def heights(x):
        return x[signal.find_peaks(tenfuse.stop_gradient(x), height=2.0)[0]].sum()

    (x,), want = TRACES[0], np.zeros(2000)
    want[signal.find_peaks(x, height=2.0)[0]] = 1
    np.testing.assert_array_equal(tenfuse.grad(heights)(x), want)


def test_a_saved_engine_checks_even_a_result_that_it_does_not_read(tmp_path):
    def count(x):
        return x * len(signal.find_peaks(x * 1e9, height=2e9)[0])

    tenfuse.build(count, *TRACES[1]).save(tmp_path / "count.engine")
    engine = tenfuse.load(tmp_path / "count.engine")
    assert not engine(*TRACES[1]).any()
    with pytest.raises(tenfuse.UnsupportedError, match=r"find_peaks gave .* shape \(16,\)"):
        engine(*TRACES[0])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [2, 100])
def test_an_inverse_in_place(order, size):
    def invert(a):
        copy = a.copy(order=order)
        return linalg.inv(copy, overwrite_a=True), copy

    agrees(invert, (normal(size, size) + size * np.eye(size),))


def test_a_solution_that_is_a_view_of_the_right_hand_side():
    def solve(a, b):
        x = linalg.solve(a, b, overwrite_b=True)
        b += 1
        return x, x.flags.writeable

    agrees(solve, (normal(4, 4), normal(4)))


def test_a_ufunc_keeps_fortran_order():
    def cleared(a):
        k = special.gammaln(a)
        k.ravel(order="F")[::5] = 0.0
        return k

    agrees(cleared, (np.asfortranarray(abs(normal(4, 4)) + 3),))


@pytest.mark.parametrize("size", [60, 100])
def test_outputs_are_written(size):
    def life(board):
        around, labels = np.zeros_like(board), np.zeros(board.shape, np.int32)
        ndimage.convolve(board, np.ones((3, 3), board.dtype), output=around, mode="wrap")
        ndimage.label(board, output=labels)
        return (around == 3) | ((board == 1) & (around == 4)), (labels > 0).sum()

    agrees(life, ((normal(size, size) > 0).astype(np.uint8),))


def test_a_write_that_no_sample_showed_is_made():
    def dilated(x, out):
        ndimage.binary_dilation(x > 50, None, 1, None, out)
        ndimage.maximum(x, out)
        ndimage.grey_erosion(x, (2,), None, None, x)
        return out.sum()

    agrees(dilated, (np.arange(100.0), np.zeros(100, bool)))


def test_an_int_that_is_too_long_falls_back():
    falls_back(lambda k: special.comb(int(k), 40, exact=True), np.array(90), match="64 bits")


def test_an_output_that_overlaps_the_input_falls_back():
    def shifted(x):
        ndimage.correlate1d(x[1:], [1, 2], output=x[:-1])
        return x

    falls_back(shifted, normal(9), match="overlaps")


def test_a_result_with_more_than_its_items_does_not_lose_them():
    x = normal(9)
    agrees(lambda x: stats.linregress(x, x**2).slope, (x,))
    with pytest.warns(tenfuse.FallbackWarning, match="cannot leave"):
        fit = tenfuse.jit(lambda x: stats.linregress(x, x**2))(x)
    assert fit.intercept_stderr == stats.linregress(x, x**2).intercept_stderr


def test_an_opaque_function_gets_arrays_as_they_lie_eagerly():
    def layout(a):
        return np.array([a.flags.c_contiguous, a.flags.f_contiguous])

    tenfuse.register_fake(layout)(lambda a: tenfuse.fake(2, bool))
    agrees(lambda a: [layout(x) for x in (np.ones((3, 3)), a.T + 1, a.T.copy())], (normal(3, 3),))
