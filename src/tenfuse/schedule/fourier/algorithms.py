"""Every kind and length of transform, in terms of forward complex ones with small factors.

The length of a real transform may be symbolic, but whether it is even must be known.
"""

from __future__ import annotations

import numpy as np

from tenfuse.ir.sizes import Size
from tenfuse.loopir.expressions import apply, holds, literal
from tenfuse.schedule.fourier.butterflies import Complex, roots_of_unity
from tenfuse.schedule.fourier.primes import prime_stage, summed_prime
from tenfuse.schedule.fourier.run_time import RunTimeStages
from tenfuse.schedule.fourier.stages import Signal, Stages


def forward(stages: Stages, signal: Signal, n: Size) -> Signal:
    if isinstance(stages, RunTimeStages):
        return stages.forward(signal, n)
    assert isinstance(n, int)
    prime = summed_prime(n, stages) or 1
    if (factors := stages.radices(n // prime)) is None:
        return _as_convolution(stages, signal, n)
    # A butterfly would hold a copy of the signal's expression for each of its points.
    signal = stages.stored(signal, n)
    if prime > 1:
        signal = prime_stage(stages, signal, prime, n // prime)
    return stages.transformed(signal, factors, prime)


def inverse(stages: Stages, signal: Signal, n: Size) -> Signal:
    return _swapped(forward(stages, _swapped(signal), n))


def _swapped(signal: Signal) -> Signal:
    return lambda member, at: signal(member, at).swapped()


def _as_convolution(stages: Stages, signal: Signal, n: int) -> Signal:
    """Bluestein's method: between two chirps, a transform is a convolution of any length."""
    unit = 1 << max((2 * n).bit_length() - 4, 0)
    length = 2 * n - 1 + (1 - 2 * n) % unit  # At most 16 times a power of two.
    chirps = roots_of_unity(np.arange(n) ** 2 % (2 * n), 2 * n)
    kernel = np.concatenate([chirps, np.zeros(length - 2 * n + 1), chirps[:0:-1]]).conj()
    chirp, response = stages.table(chirps), stages.table(np.fft.fft(kernel) / length)

    def extended(member: Size, at: Size) -> Complex:
        return (signal(member, at) * chirp(at)).where(holds(n - 1 - at), Complex.zero(stages.dtype))

    spectrum = forward(stages, extended, length)
    result = inverse(stages, lambda member, at: spectrum(member, at) * response(at), length)
    return lambda member, at: result(member, at) * chirp(at)


def of_real(stages: Stages, signal: Signal, n: Size) -> Signal:
    """Half the spectrum of a real signal. An even length is packed into half as many points."""
    if n % 2:
        return _real_at_ends(forward(stages, signal, n), n)
    half = n // 2
    both = forward(stages, lambda m, j: Complex(*(signal(m, 2 * j + k).real for k in (0, 1))), half)
    root = stages.roots(1, half + 1, n)

    def separated(member: Size, k: Size) -> Complex:
        first = both(member, 0)
        own = both(member, k).where(holds(half - 1 - k), first)
        mirrored = both(member, half - k).where(holds(k - 1), first).conjugate()
        return (own + mirrored + (own - mirrored).over_i() * root(1, k)).scaled(0.5)

    return _real_at_ends(separated, n)


def to_real(stages: Stages, spectrum: Signal, n: Size) -> Signal:
    """The real signal for half a spectrum. With an even length, each point holds two samples."""
    half = n // 2
    given = stages.stored(_real_at_ends(spectrum, n), half + 1)

    def whole(member: Size, k: Size) -> Complex:
        return given(member, k).where(holds(half - k), given(member, n - k).conjugate())

    if n % 2:
        return inverse(stages, whole, n)
    root = stages.roots(1, half, n)

    def joined(member: Size, k: Size) -> Complex:
        own, mirrored = given(member, k), given(member, half - k).conjugate()
        return own + mirrored - (own - mirrored).over_i() * root(1, k).conjugate()

    return inverse(stages, joined, half)


def _real_at_ends(spectrum: Signal, n: Size) -> Signal:
    """Half a spectrum, with no imaginary part where a frequency is its own mirror image."""

    def point(member: Size, k: Size) -> Complex:
        z, between = spectrum(member, k), holds(k - 1, (n - 1) // 2 - k)
        return Complex(z.real, apply("where", between, z.imag, literal(0, z.imag.dtype)))

    return point
