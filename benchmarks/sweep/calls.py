"""The calls that are timed. Their operands are named in `operands.py`.

In a call, `F` is the function, and `AXIS` is each axis of a matrix in turn.
"""

import numpy as np

_EACH_AXIS = ("F(a)", "F(a, axis=AXIS)")
_NARROW_TOO = (*_EACH_AXIS, "F(points, axis=AXIS)")
_MATRICES = ("F(square)", "F(batch)")

# Functions, and the calls of each. An elementwise ufunc that is not here gets `F(x)` or `F(x, y)`.
_TABLE = {
    # Elementwise
    "arccos arcsin arctanh log log10 log1p log2 reciprocal sqrt": ("F(p)",),
    "arccosh": ("F(above_one)",),
    "cosh exp exp2 expm1 i0 sinh": ("F(p)",),
    "divide divmod floor_divide fmod left_shift remainder right_shift": ("F(x, q)", "F(x, 3)"),
    "float_power power": ("F(p, q)", "F(x, 3)"),
    "ldexp": ("F(x, counts)",),
    "angle fix imag iscomplex isneginf isposinf isreal real real_if_close sinc": ("F(x)",),
    "around round": ("F(x)", "F(x, 2)"),
    "nan_to_num": ("F(holed)",),
    "clip": ("F(x, -1, 1)",),
    "isclose": ("F(x, y)",),
    "where": ("F(mask, x, y)", "F(x)"),
    "select": ("F([mask, x > y], [x, y])",),
    "choose": ("F(counts, [x, y, p])",),
    "piecewise": ("F(x, [mask], [np.abs, 1])",),
    # Reductions and scans
    "argmax argmin max mean min std sum": _NARROW_TOO,
    "amax amin average count_nonzero ptp var": _EACH_AXIS,
    "any": (*_NARROW_TOO, "F(blank)", "F(blank, axis=AXIS)"),
    "all": (*_NARROW_TOO, "F(filled)", "F(filled, axis=AXIS)"),
    "allclose array_equal array_equiv": ("F(x, y)", "F(filled, blank + True)"),
    "cumprod prod": ("F(factors)", "F(factors, axis=AXIS)"),
    "nancumprod nanprod": ("F(holed_factors)", "F(holed_factors, axis=AXIS)"),
    "cumulative_prod": ("F(factors, axis=AXIS)",),
    "cumsum": _NARROW_TOO,
    "cumulative_sum diff gradient trapezoid unwrap": ("F(x)", "F(a, axis=AXIS)"),
    "nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin nanstd nansum nanvar": (
        "F(holed)",
        "F(holed, axis=AXIS)",
    ),
    "ediff1d": ("F(x)",),
    "add": (
        *("F(x, y)", "F(a, b.T)", "F.reduceat(a, starts, axis=AXIS)"),
        *("F.at(row, labels, x)", "F.at(a, picks, b)"),
    ),
    "maximum": ("F(x, y)", "F.accumulate(x)", "F.accumulate(a, axis=AXIS)", "F.at(row, labels, x)"),
    "apply_along_axis": ("F(np.sum, AXIS, a)",),
    "apply_over_axes": ("F(np.sum, a, [AXIS])",),
    # Sorting, searching, sets and statistics
    "argsort median sort": ("F(x)", "F(a, axis=AXIS)"),
    "argpartition partition": ("F(x, 10)", "F(a, 10, axis=AXIS)"),
    "percentile": ("F(x, 30)", "F(a, [25, 75], axis=AXIS)"),
    "quantile": ("F(x, 0.3)", "F(a, 0.3, axis=AXIS)"),
    "nanpercentile": ("F(holed, 30)", "F(holed, 30, axis=AXIS)"),
    "nanquantile": ("F(holed, 0.3)", "F(holed, 0.3, axis=AXIS)"),
    "sort_complex unique unique_all unique_counts unique_inverse unique_values": ("F(x)",),
    "lexsort": ("F((x, labels))",),
    "searchsorted": ("F(ordered, x)",),
    "digitize": ("F(x, ordered)",),
    "interp": ("F(x, np.linspace(-4, 4, side), row)",),
    "intersect1d setdiff1d setxor1d union1d": ("F(x, y)",),
    "isin": ("F(x, y)", "F(x, taps)"),
    "bincount": ("F(labels)", "F(labels, x)"),
    "histogram histogram_bin_edges": ("F(x, 50)",),
    "histogram2d": ("F(x, y, 20)",),
    "histogramdd": ("F(points, 8)",),
    "corrcoef cov": ("F(left)", "F(x, y)"),
    # Indexing
    "argwhere flatnonzero nonzero": ("F(x)", "F(a)", "F(blank)"),
    "take": ("F(x, places)", "x[places]", "a[labels, more_labels]", "F(a, picks, axis=AXIS)"),
    "take_along_axis": ("F(a, grid_picks, AXIS)",),
    "put": ("F(x, places, y)",),
    "put_along_axis": ("F(a, grid_picks, b, AXIS)",),
    "place putmask": ("F(x, mask, y)",),
    "copyto": ("F(x, y)", "F(x, y, where=mask)"),
    "compress": ("F(mask, x)", "F(row_mask, a, axis=AXIS)"),
    "extract": ("F(mask, x)", "x[mask]", "a[grid_mask]"),
    "delete": ("F(x, 5)", "F(a, 5, axis=AXIS)", "F(a, starts, axis=AXIS)"),
    "insert": ("F(x, 5, 1)", "F(a, 5, row, axis=AXIS)"),
    "trim_zeros": ("F(x)",),
    "fill_diagonal": ("F(a, 1)",),
    "ravel_multi_index": ("F((labels, more_labels), (side, side))",),
    "unravel_index": ("F(places, (side, side))",),
    "ix_": ("a[F(picks, picks)]",),
    "packbits": ("F(mask)", "F(grid_mask, axis=AXIS)", "F(octets)"),
    "unpackbits": ("F(octets)", "F(octets, axis=AXIS)"),
    # Movement
    "concatenate stack": ("F([x, y])", "F([a, b], axis=AXIS)"),
    "column_stack dstack hstack vstack": ("F([x, y])", "F([a, b])"),
    "append": ("F(x, y)", "F(a, b, axis=AXIS)"),
    "block": ("F([[a, b], [b, a]])",),
    "tile": ("F(x, 2)", "F(row, (side, 1))", "F(taps, n // 9)", "F(a, (2, 2))"),
    "repeat": ("F(x, 3)", "F(x, counts)", "F(row, side)", "F(a, 2, axis=AXIS)"),
    "resize": ("F(row, n + 5)",),
    "pad": ("F(x, 3)", "F(a, 2)", "F(a, 2, 'edge')", "F(a, 2, 'reflect')", "F(a, 2, 'wrap')"),
    "roll": ("F(x, 5)", "F(a, 1, axis=AXIS)"),
    "fft.fftshift fft.ifftshift": ("F(x)", "F(a)"),
    "flip": ("F(a, AXIS)", "F(a, AXIS).copy()"),
    "fliplr flipud rot90 transpose": ("F(a)", "F(a).copy()"),
    "array ascontiguousarray copy ravel": ("F(a)", "F(a.T)", "F(x[::2])"),
    "asfortranarray": ("F(a)", "F(points)"),
    "astype": ("F(x, np.float32)", "F(p, np.int64)"),
    "meshgrid": ("F(row, column)",),
    "tril triu": ("F(a)",),
    "diag": ("F(a)", "F(row)"),
    "diagflat": ("F(row)",),
    "vander": ("F(p[: n // 8], 8)",),
    # Views, and questions that read no element
    "asanyarray asarray atleast_1d atleast_2d atleast_3d diagonal linalg.diagonal": ("F(a)",),
    "linalg.matrix_transpose matrix_transpose squeeze": ("F(a)",),
    "common_type iscomplexobj isrealobj isscalar min_scalar_type ndim shape size": ("F(a)",),
    "may_share_memory result_type shares_memory": ("F(a, b)",),
    "can_cast": ("F(a.dtype, np.float32)",),
    "reshape": ("F(x, (side, side))", "F(a.T, n)"),
    "expand_dims rollaxis": ("F(a, 1)",),
    "moveaxis swapaxes": ("F(a, 0, 1)",),
    "broadcast_arrays": ("F(a, row)",),
    "broadcast_to": ("F(row, (side, side))",),
    "array_split split": ("F(a, 4, axis=AXIS)",),
    "dsplit hsplit vsplit": ("F(cube, 2)",),
    "unstack": ("F(points, axis=1)",),
    "einsum_path": ("F('ij,jk,k', a, b, row)[0]",),
    # Creation
    "ones zeros": ("F(n, dtype)",),
    "full": ("F(n, 3, dtype)",),
    "ones_like zeros_like": ("F(a)",),
    "full_like": ("F(a, 3)",),
    "eye identity tri": ("F(side, dtype=dtype)",),
    "arange": ("F(n, dtype=dtype)",),
    "geomspace linspace logspace": ("F(1, 2, n)",),
    "indices": ("F((side, side))",),
    "diag_indices tril_indices triu_indices": ("F(side)",),
    "diag_indices_from tril_indices_from triu_indices_from": ("F(grid_mask)",),
    "fft.fftfreq fft.rfftfreq": ("F(n)",),
    # Products and polynomials
    "dot inner linalg.matmul matmul": ("F(x, y)", "F(a, row)", "F(left, right)"),
    "linalg.tensordot tensordot": ("F(a, b)", "F(left, right, axes=1)"),
    "linalg.vecdot vecdot": ("F(x, y)", "F(a, b, axis=AXIS)"),
    "vdot": ("F(x, y)",),
    "matvec": ("F(a, row)",),
    "vecmat": ("F(row, a)",),
    "einsum": ("F('ij,ij->i', a, b)", "F('ij,jk', left, right)", "F('bij,bjk->bik', batch, batch)"),
    "kron linalg.outer outer": ("F(row, column)",),
    "cross linalg.cross": ("F(points, others)",),
    "linalg.trace trace": ("F(a)",),
    "convolve correlate": ("F(x, taps)", "F(row, column, 'full')"),
    "polyval": ("F(taps, p)",),
    "polyadd polymul polysub": ("F(row, column)",),
    "polyder polyint": ("F(row)",),
    "polydiv": ("F(coefficients, [2.0, 1.0])",),
    "polyfit": ("F(p, y, 3)",),
    "poly roots": ("F(coefficients)",),
    # Fourier transforms
    "fft.fft fft.hfft fft.ifft fft.ihfft fft.irfft fft.rfft": ("F(x)", "F(a, axis=AXIS)"),
    "fft.fft2 fft.ifft2 fft.irfft2 fft.rfft2": ("F(a)",),
    "fft.fftn fft.ifftn fft.irfftn fft.rfftn": ("F(cube)",),
    # Linear algebra
    "linalg.cholesky linalg.cond linalg.det linalg.inv linalg.slogdet": _MATRICES,
    "linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.qr": _MATRICES,
    "linalg.matrix_rank linalg.pinv linalg.svd linalg.svdvals": _MATRICES,
    "linalg.solve": ("F(square, rhs)", "F(batch, batch)"),
    "linalg.lstsq linalg.tensorsolve": ("F(square, rhs)",),
    "linalg.tensorinv": ("F(square, 1)",),
    "linalg.matrix_power": ("F(square, 3)", "F(batch, 3)"),
    "linalg.multi_dot": ("F([left, right, rhs])",),
    "linalg.matrix_norm": ("F(a)",),
    "linalg.norm linalg.vector_norm": _NARROW_TOO,
}


def resolve(name: str) -> object:
    module, _, last = name.rpartition(".")
    return getattr(getattr(np, module) if module else np, last)


_CALLS = {resolve(name): calls for names, calls in _TABLE.items() for name in names.split()}


def calls_of(name: str) -> list[str]:
    """Python expressions. There are none if the function has no case."""
    function = resolve(name)
    calls = _CALLS.get(function, ())
    if not calls and isinstance(function, np.ufunc) and not function.signature:
        calls = ("F(x)",) if function.nin == 1 else ("F(x, y)",)
    spelled = (call.replace("AXIS", axis) for call in calls for axis in "01")
    return [call.replace("F", f"np.{name}") for call in dict.fromkeys(spelled)]
