"""What the routines of linear algebra mean, and how a device with no code for them computes them.

Engine files name these functions. As in a gufunc, each array has *core* axes that a signature
names, after the axes of a batch.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.runtime.externs import address_of
from tenfuse.runtime.program import Array


class Signature(NamedTuple):
    """`axes` has a letter for each core axis, as in "nn,nk->nk". `p` is the lesser of `m` and `n`.

    `types` has NumPy's letter for each array's dtype, or `T` for the routine's own.
    """

    axes: str
    types: str

    @property
    def operands(self) -> list[str]:
        return self.axes.partition("->")[0].split(",")

    @property
    def results(self) -> list[str]:
        return self.axes.partition("->")[2].split(",")


def call_gufunc(name: str, *operands: Array) -> tuple[Any, ...]:
    """The results of one of the gufuncs behind `np.linalg`, and whether it failed."""
    failures, written = [], [operands[0].copy()] if name == "qr_r_raw" else []
    with np.errstate(all="ignore", invalid="call", call=lambda *_: failures.append(True)):
        results = getattr(vars(np.linalg)["_umath_linalg"], name)(*written or operands)
    return *written, *(results if type(results) is tuple else [results]), np.any(failures)


class LapackRoutine(NamedTuple):
    """Its results are copies of what it overwrites, its other outputs, and `info`.

    LAPACK takes columns, so every matrix in the signature is transposed.
    """

    signature: Signature
    # Those between its flags and `info`: extents, with `^` for a leading dimension; `l` and `u` for
    # the numbers of bands; and positions among the kept operands and the results.
    order: str
    kept: int = 0  # How many operands it only reads. They come first.

    def arguments(
        self,
        bands: Sequence[int],
        sizes: dict[str, Any],
        arrays: Sequence[Any],
        maximum: Callable[[Any, int], Any] = max,
    ) -> list[Any]:
        """Its integers and arrays in order, from these stand-ins for them."""
        named = {str(k): array for k, array in enumerate(arrays)} | dict(zip("lu", bands))
        named |= sizes | {f"^{axis}": maximum(size, 1) for axis, size in sizes.items()}
        return [*(named[word] for word in self.order.split()), arrays[-1]]


LAPACK = {
    "potrf": LapackRoutine(Signature("nn->nn,", "T->Ti"), "n 0 ^n"),
    "potrs": LapackRoutine(Signature("nn,kn->kn,", "TT->Ti"), "n k 0 ^n 1 ^n", kept=1),
    "trtrs": LapackRoutine(Signature("nn,kn->kn,", "TT->Ti"), "n k 0 ^n 1 ^n", kept=1),
    "getrf": LapackRoutine(Signature("nm->nm,p,", "T->Tii"), "m n 0 ^m 1"),
    "getrs": LapackRoutine(Signature("nn,n,kn->kn,", "TiT->Ti"), "n k 0 ^n 1 2 ^n", kept=2),
    "gtsv": LapackRoutine(Signature("j,n,j,kn->j,n,j,kn,", "TTTT->TTTTi"), "n k 0 1 2 3 ^n"),
    "gbsv": LapackRoutine(Signature("nj,kn->nj,kn,n,", "TT->TTii"), "n l u k 0 ^j 2 1 ^n"),
}


def call_lapack(
    name: str, extern: str, types: str, flags: str, lower: int, upper: int, *operands: Array
) -> list[Array]:
    """Calls a routine on each item of a batch."""
    signature, _, kept = LAPACK[name]
    batch = operands[0].shape[: -len(signature.operands[0])]
    cores = zip(signature.operands, (x.shape[len(batch) :] for x in operands))
    sizes = {axis: size for axes, shape in cores for axis, size in zip(axes, shape)}
    sizes["p"] = min(sizes.get("m", sizes["n"]), sizes["n"])
    results = [
        np.zeros((*batch, *(sizes[axis] for axis in axes)), letter)
        for letter, axes in zip(types.partition("->")[2], signature.results)
    ]
    for result, operand in zip(results, operands[kept:]):
        result[...] = operand
    arrays = [*map(np.ascontiguousarray, operands[:kept]), *results]
    routine = ctypes.CFUNCTYPE(None)(address_of(extern))
    for item in np.ndindex(batch):
        given = LAPACK[name].arguments((lower, upper), sizes, [x[*item, ...] for x in arrays])
        held = [np.array(x, np.int64) if isinstance(x, int) else x for x in given]
        routine(*map(str.encode, flags), *(ctypes.c_void_p(x.ctypes.data) for x in held))
    return results


def least_pivot(dtype: np.dtype[Any]) -> float:
    """The share of a band's column, summed in magnitude, that a pivot must exceed to be trusted."""
    return float(np.finfo(dtype).eps ** 0.5)


@np.errstate(all="ignore")
def factor_banded(lower: int, upper: int, bands: Array) -> tuple[Array, Any]:
    """Eliminates diagonals that lie as `scipy.linalg.solve_banded` takes them.

    The factors have a row for each step: that of U from the diagonal on, the multipliers, and how
    far below the diagonal the pivot was. They mean nothing if the flag is set: then some pivot is
    not finite, or so small that rounding may decide whether it is zero.
    """
    (*batch, _, n), width = bands.shape, lower + upper + 1
    factors = np.zeros((*batch, n, width + lower + 1), bands.dtype)
    window = np.zeros((*batch, lower + 1, width), bands.dtype)
    for step in range(-lower, n):
        window = np.pad(window[..., 1:, 1:], [(0, 0)] * len(batch) + [(0, 1)] * 2)
        for k in range(max(-step, 0), min(width, n - step) if step + lower < n else 0):
            window[..., -1, k] = bands[..., width - 1 - k, step + k]
        if step >= 0:
            offset = abs(window[..., 0]).argmax(-1)[..., None, None]
            pivot = np.take_along_axis(window, offset, -2)
            np.put_along_axis(window, offset, window[..., :1, :].copy(), -2)
            multipliers = window[..., 1:, :1] / pivot[..., :1]
            window[..., 1:, :] -= multipliers * pivot
            factors[..., step, :] = np.concatenate([pivot, multipliers.mT, offset], -1)[..., 0, :]
    least = least_pivot(bands.dtype) * abs(bands).sum(-2) + np.finfo(bands.dtype).tiny
    return factors, ~(abs(factors[..., 0]) > least).all()


@np.errstate(all="ignore")
def solve_banded(lower: int, upper: int, factors: Array, b: Array) -> list[Array]:
    """The solution for one right-hand side, from the results of `factor_banded`."""
    n, width = b.shape[-1], lower + upper + 1
    x = np.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, width)])
    for step in range(n):
        row, window = factors[..., step, :], x[..., step : step + lower + 1]
        offset = row[..., -1:].astype(int).clip(0, lower)
        pivot = np.take_along_axis(window, offset, -1)
        np.put_along_axis(window, offset, window[..., :1].copy(), -1)
        window[..., :1] = pivot
        window[..., 1:] -= row[..., width:-1] * pivot
    x[..., n:] = 0
    for step in reversed(range(n)):
        row = factors[..., step, :]
        known = (row[..., 1:width] * x[..., step + 1 : step + width]).sum(-1)
        x[..., step] = (x[..., step] - known) / row[..., 0]
    return [x[..., :n]]
