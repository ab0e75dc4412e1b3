"""Fourier transforms agree with NumPy at every kind of length, and take few kernels."""

import numpy as np
import pytest

import tenfuse
from tenfuse.driver.pipeline import pipeline_for
from tenfuse.schedule.fourier.four_step import split_long_transforms

RNG = np.random.default_rng(0)


def noise(shape, dtype):
    parts = RNG.standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_agrees(function, *args):
    results, wanted = tenfuse.jit(function, strict=True)(*args), function(*args)
    for result, want in zip(results, wanted, strict=True):
        assert (result.dtype, result.shape) == (want.dtype, want.shape)
        error = np.linalg.norm((result - want).ravel())
        assert error <= 8 * np.finfo(want.dtype).eps * np.linalg.norm(want.ravel())


def every_kind(z, n):
    return np.fft.fft(z), np.fft.ifft(z), np.fft.rfft(z.real), np.fft.irfft(z, n)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1,), np.complex128),
        ((3, 2), np.complex64),
        ((21, 7), np.complex128),
        ((2, 19, 60), np.complex64),
        ((58,), np.complex128),
        ((3, 101), np.complex64),
        ((2, 37 * 27), np.complex128),
        ((9, 29 * 2), np.complex128),
        ((263,), np.complex128),
        ((9, 1024), np.complex64),
        ((0, 8), np.complex64),
    ],
)
def test_lengths(shape, dtype):
    assert_agrees(every_kind, noise(shape, dtype), shape[-1])


def test_a_long_transform_computes_its_roots():
    assert_agrees(lambda z: [np.fft.fft(z)], noise((3 << 19,), np.complex64))


def test_options():
    def options(x):
        return (
            np.fft.fft(x, 5, axis=0, norm="ortho"),
            np.fft.irfft(x.T, 6, norm="forward"),
            np.fft.hfft(x, axis=1),
            np.fft.ihfft(x, 4),
            np.fft.rfft2(x),
            np.fft.irfftn(x, (2, 5), (2, 0)),
            np.fft.ifftn(x[:2, :3, :4]),
            np.fft.fft(x > 0, 3),
            np.fft.fftfreq(5, x[0, 0, 0]),
            np.fft.rfftfreq(6, x[0, 0, 0]),
        )

    assert_agrees(options, noise((3, 4, 10), np.float64))


def test_bad_arguments_fail_as_in_numpy():
    with pytest.raises(ValueError, match="Invalid number of FFT data points"):
        tenfuse.jit(lambda x: np.fft.fft(x, 0), strict=True)(np.ones(4))
    with pytest.raises(ValueError, match="Invalid norm value"):
        tenfuse.jit(lambda x: np.fft.fft(x, norm="none"), strict=True)(np.ones(4))


@pytest.mark.parametrize("n", [6, 7])
def test_gradients(n):
    weights = noise((2, n), np.complex128)

    def loss(x):
        half = np.fft.rfft(x, norm="ortho") * weights[0, : n // 2 + 1]
        whole = np.fft.ifft(np.fft.fft(np.fft.irfft(half, n) ** 2) * weights[1])
        return np.sum(np.abs(whole) ** 2) + np.sum(half.imag**3)

    x, steps = noise((n,), np.float64), 1e-6 * np.eye(n)
    wanted = [(loss(x + step) - loss(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(tenfuse.grad(loss)(x), wanted, rtol=1e-6, atol=1e-8)
    assert "np.fft.irfft" in tenfuse.grad(loss).source(x)


def test_a_window_and_all_stages_are_one_kernel():
    x, window = noise((64, 2048), np.float32), noise((2048,), np.float32)
    engine = tenfuse.jit(lambda x, window: np.fft.rfft(x * window)).engine(x, window)
    assert [kernel.kind for kernel in engine.kernels] == ["cpu"]
    assert engine.scratch_bytes < x.nbytes


def test_a_transform_too_long_for_the_cache_is_made_as_a_matrix(monkeypatch):
    def both(z):
        return np.fft.fft(z, norm="ortho"), np.fft.ifft(z[0].astype(np.complex64))

    monkeypatch.setenv("TENFUSE_OVERRIDE", "caches.max_transform_bytes=0 cpu.cores=8")
    z = noise((2, 50 * 64), np.complex128)
    assert_agrees(both, z)
    graph = split_long_transforms(tenfuse.capture(both, z), pipeline_for("cpu", None).costs)
    assert [node.op.length for node in graph.nodes if node.op.name == "fourier"] == [50, 64] * 2
