"""The five measures of `--accuracyAlgorithm`. Each is 0 for a perfect match."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tenfuse.runtime.program import Array

_LEAST_NORMS = 1e-12  # Below this product of norms, `trtexec` takes vectors to have no direction.


class Comparison(NamedTuple):
    """Flat arrays, wide enough to be subtracted exactly. Equal infinities count as equal zeros."""

    actual: Array
    expected: Array
    atol: float
    rtol: float

    @staticmethod
    def of(actual: Array, expected: Array, atol: float, rtol: float) -> "Comparison":
        kinds = {actual.dtype.kind, expected.dtype.kind}
        wide = np.complex128 if "c" in kinds else np.longdouble if kinds & {*"iu"} else np.float64
        actual, expected = actual.astype(wide).ravel(), expected.astype(wide).ravel()
        both_infinite = np.isinf(actual) & (actual == expected)
        actual[both_infinite] = expected[both_infinite] = 0
        return Comparison(actual, expected, atol, rtol)

    @property
    def errors(self) -> Array:
        errors: Array = np.abs(self.actual - self.expected)
        return errors

    @property
    def outliers(self) -> int:
        errors = self.errors
        close = np.isfinite(errors) & (errors <= self.atol + self.rtol * np.abs(self.expected))
        return errors.size - int(np.count_nonzero(close))


def _cosine_distance(pair: Comparison) -> float:
    norms = np.linalg.norm(pair.actual) * np.linalg.norm(pair.expected)
    if norms < _LEAST_NORMS:
        return 1
    return float(1 - np.vdot(pair.actual, pair.expected).real / norms)


class Loss(NamedTuple):
    title: str
    of: Callable[[Comparison], float]


LOSSES = {
    "l0": Loss("L0", lambda pair: pair.outliers / pair.actual.size),
    "l1": Loss("L1", lambda pair: float(pair.errors.mean())),
    "l2": Loss("L2", lambda pair: float(np.square(pair.errors).mean())),
    "lInf": Loss("LInf", lambda pair: float(pair.errors.max())),
    "cos": Loss("Cosine", _cosine_distance),
}
