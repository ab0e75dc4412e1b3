"""The element types of the graph, which are NumPy's own dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

HALVES = (FLOAT16, BFLOAT16)
SUPPORTED = frozenset(
    [BOOL, *HALVES, FLOAT32, FLOAT64, np.dtype(np.complex64), np.dtype(np.complex128)]
    + [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


def kind(dtype: DType) -> str:
    """NumPy's kind letter, one of "biufc", with bfloat16 counted as a float."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def part_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's two parts; any other dtype is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def short_name(dtype: DType) -> str:
    """A name such as f32 or i64, for listings."""
    return {BOOL: "bool", BFLOAT16: "bf16"}.get(dtype) or f"{dtype.kind}{8 * dtype.itemsize}"
