"""The operands that the calls name, at each size and dtype."""

import functools
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

DTYPES = ("float64", "float32", "int64", "int32", "bool", "complex128")


@dataclass(frozen=True)
class Size:
    side: int  # Of a square matrix. A vector has as many elements as that matrix.
    cubic: int  # The side for work that grows with its cube.

    @property
    def n(self) -> int:
        return self.side**2


SIZES = {"small": Size(48, 48), "large": Size(1000, 400)}


class Draws:
    """Random arrays of one dtype."""

    def __init__(self, dtype: str, seed: int) -> None:
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)

    def between(self, floats: tuple[float, float], integers: tuple[int, int], shape: Any) -> Any:
        if self.dtype.kind == "b":
            return self.random.random(shape) < 0.5
        if self.dtype.kind in "iu":
            return self.random.integers(*integers, shape).astype(self.dtype)
        values = self.random.uniform(*floats, shape)
        if self.dtype.kind == "c":
            values = values + 1j * self.random.uniform(-1, 1, shape) * np.ptp(floats) / 2
        return values.astype(self.dtype)

    def signed(self, *shape: int) -> Any:
        return self.between((-4, 4), (-1000, 1000), shape)

    def positive(self, *shape: int) -> Any:
        return self.between((0.05, 0.95), (1, 8), shape)

    def near_one(self, *shape: int) -> Any:
        return self.between((0.999, 1.001), (1, 4), shape)

    def holed(self, values: Any) -> Any:
        if self.dtype.kind in "fc":
            values[self.random.random(values.shape) < 0.05] = np.nan
        return values

    def definite(self, *shape: int) -> Any:
        """Hermitian, with a diagonal that dominates."""
        identity = np.broadcast_to(np.eye(shape[-1]), shape)
        if self.dtype.kind == "b":
            return identity.astype(bool, order="C")
        values = self.positive(*shape)
        values = values + values.mT.conj()
        if self.dtype.kind in "iu":
            return (values + 16 * shape[-1] * identity).astype(self.dtype, order="C")
        return (values / (2 * shape[-1]) + identity).astype(self.dtype, order="C")


# These have the dtype of the case.
TYPED = {
    "dtype": lambda d, s: d.dtype,
    **dict.fromkeys(["x", "y"], lambda d, s: d.signed(s.n)),
    **dict.fromkeys(["p", "q"], lambda d, s: d.positive(s.n)),
    **dict.fromkeys(["a", "b"], lambda d, s: d.signed(s.side, s.side)),
    **dict.fromkeys(["row", "column"], lambda d, s: d.signed(s.side)),
    **dict.fromkeys(["points", "others"], lambda d, s: d.signed(s.n // 3, 3)),
    **dict.fromkeys(["left", "right"], lambda d, s: d.signed(s.cubic, s.cubic)),
    "above_one": lambda d, s: d.between((1, 9), (1, 9), s.n),
    "factors": lambda d, s: d.near_one(s.side, s.side),
    "holed": lambda d, s: d.holed(d.signed(s.side, s.side)),
    "holed_factors": lambda d, s: d.holed(d.near_one(s.side, s.side)),
    "blank": lambda d, s: np.zeros((s.side, s.side), d.dtype),
    "filled": lambda d, s: np.ones((s.side, s.side), d.dtype),
    "cube": lambda d, s: d.signed(s.side // 4, s.side // 2, 8),
    "ordered": lambda d, s: np.sort(d.signed(s.side)),
    "taps": lambda d, s: d.positive(9),
    "coefficients": lambda d, s: d.near_one(s.cubic // 4),
    "square": lambda d, s: d.definite(s.cubic, s.cubic),
    "batch": lambda d, s: d.definite(s.n // 64, 4, 4),
    "rhs": lambda d, s: d.signed(s.cubic),
}
UNTYPED = {
    "n": lambda d, s: s.n,
    "side": lambda d, s: s.side,
    "mask": lambda d, s: d.random.random(s.n) < 0.5,
    "grid_mask": lambda d, s: d.random.random((s.side, s.side)) < 0.5,
    "row_mask": lambda d, s: d.random.random(s.side) < 0.5,
    "places": lambda d, s: d.random.integers(0, s.n, s.n),
    **dict.fromkeys(["labels", "more_labels"], lambda d, s: d.random.integers(0, s.side, s.n)),
    "picks": lambda d, s: d.random.integers(0, s.side, s.side),
    "grid_picks": lambda d, s: d.random.integers(0, s.side, (s.side, s.side)),
    "starts": lambda d, s: np.sort(d.random.choice(s.side, s.side // 8, replace=False)),
    "counts": lambda d, s: d.random.integers(0, 3, s.n),
    "octets": lambda d, s: d.random.integers(0, 256, (s.side, s.side), np.uint8),
}


@functools.lru_cache(64)
def operand(name: str, dtype: str, size: str) -> Any:
    """The same value in every process. Callers must not write to it."""
    return (TYPED | UNTYPED)[name](Draws(dtype, zlib.crc32(name.encode())), SIZES[size])
