"""Products of a sparse matrix and a vector, as loops that a capture compiles.

They add in SciPy's order. A host call would cost more than the product of a small matrix.
"""

from typing import Any

import numpy as np

REWRITE_AS_USER_CODE = True  # Unlike the rest of the compiler, these functions get hooks.


def csr(rows: int, indptr: Any, indices: Any, data: Any, x: Any) -> Any:
    y = np.zeros(rows, np.result_type(data, x))
    for i in range(rows):
        total = y[i]
        for k in range(indptr[i], indptr[i + 1]):
            total += data[k] * x[indices[k]]
        y[i] = total
    return y


def csc(rows: int, indptr: Any, indices: Any, data: Any, x: Any) -> Any:
    y = np.zeros(rows, np.result_type(data, x))
    for j in range(len(x)):
        for k in range(indptr[j], indptr[j + 1]):
            y[indices[k]] += data[k] * x[j]
    return y


def dia(rows: int, offsets: Any, data: Any, x: Any) -> Any:
    y = np.zeros(rows, np.result_type(data, x))
    for d in range(len(offsets)):
        k = int(offsets[d])
        for j in range(max(k, 0), min(rows + k, len(x), data.shape[1])):
            y[j - k] += data[d, j] * x[j]
    return y
