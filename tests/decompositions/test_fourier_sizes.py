"""One engine transforms every length, as accurately as NumPy."""

import numpy as np
import pytest
from support.eager import normal

import tenfuse
from tenfuse import Dim, fake

N = Dim("n", typical=200)
# Each radix alone and repeated, rows and columns that are not whole vectors, and larger primes.
LENGTHS = [*range(1, 70), 97, 105, 143, 243, 343, 625, 1000, 1024, 4099, 44100]


def noise(shape, dtype):
    parts = normal(2, *shape)
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    error = np.linalg.norm((got - want).ravel())
    assert error <= 8 * np.finfo(want.dtype).eps * np.linalg.norm(want.ravel())


CASES = {
    "one": (lambda x: np.fft.fft(x), (N,), np.complex128),
    "rows": (lambda x: np.fft.rfft(x, norm="ortho"), (3, N), np.float32),
    "columns": (lambda x: np.fft.irfft(x, len(x), axis=0), (N, 11), np.complex128),
    "padded": (lambda x: np.fft.ifft(x, 2 * len(x) + 1), (N,), np.complex64),
}


@pytest.mark.parametrize("case", CASES)
def test_every_length(case):
    function, shape, dtype = CASES[case]
    engine = tenfuse.build(function, fake(shape, dtype))
    for n in LENGTHS:
        x = noise([n if size is N else size for size in shape], dtype)
        assert_close(engine(x), function(x))


def test_a_length_from_data_and_an_empty_batch():
    def spectra(x, keep):
        return np.fft.fft(x[:, keep])

    engine = tenfuse.build(spectra, fake((Dim("rows", 0), 40), complex), fake((40,), bool))
    for rows, n in [(3, 1), (9, 12), (0, 5), (1, 37)]:
        x, keep = noise((rows, 40), complex), np.arange(40) < n
        assert_close(engine(x, keep), spectra(x, keep))
    with pytest.raises(ValueError, match=r"Invalid number of FFT data points \(0\)"):
        engine(x, np.zeros(40, bool))


def test_frequencies_and_shifts():
    def axes(x):
        n = len(x)
        return np.fft.fftshift(np.fft.fftfreq(n, 0.1)), np.fft.rfftfreq(n), np.fft.ifftshift(x)

    engine = tenfuse.build(axes, fake((N,), np.float64))
    for n in (1, 2, 7, 12):
        for got, want in zip(engine(normal(n)), axes(normal(n)), strict=True):
            np.testing.assert_array_equal(got, want)


def test_gradients_agree_with_finite_differences():
    def loss(x):
        return np.sum(np.fft.irfft(np.fft.rfft(x, norm="ortho") ** 2, len(x)) ** 3)

    engine = tenfuse.build(tenfuse.grad(loss), fake((N,), np.float64))
    for n in (1, 2, 6, 7, 11):
        x, steps = normal(n), 1e-6 * np.eye(n)
        wanted = [(loss(x + step) - loss(x - step)) / 2e-6 for step in steps]
        np.testing.assert_allclose(engine(x), wanted, rtol=1e-6, atol=1e-8)


def test_jit_compiles_nothing_more_for_new_sizes():
    def spectrum(x):
        return np.fft.rfft2(x)

    compiled, engines = tenfuse.jit(spectrum, strict=True), set()
    for shape in [(2, 3), (3, 2), (4, 4), (9, 6), (13, 35), (40, 22), (5, 5)]:
        x = noise((2 * shape[1], shape[0]), np.float64)[::2].T
        assert_close(compiled(x), spectrum(x))
        engines.add(compiled.engine(x))
    assert len(engines) == 4
