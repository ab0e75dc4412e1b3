"""Operands that try the edges of each dtype."""

import numpy as np

from tenfuse.ir.dtypes import BOOL, HALVES, SUPPORTED, kind

REAL = sorted((dtype for dtype in SUPPORTED if dtype.kind != "c"), key=str)
COMPUTED = [dtype for dtype in REAL if dtype not in HALVES]


def edges(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if kind(dtype) == "f":
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 255, 65519, 65520, 2.0**31, 1e17, np.inf, np.nan]
        if dtype not in HALVES:
            info = np.finfo(dtype)
            sizes += [info.smallest_subnormal * 3, info.tiny, info.max / 3, info.max]
        return np.array([sign * size for size in sizes for sign in (1, -1)]).astype(dtype)
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7, -8]).astype(dtype)
    return np.append(small, np.array([info.min, info.min + 1, info.max - 1, info.max], dtype))


def samples(dtype, seed=0):
    """Any bits at all, then everyday numbers."""
    random = np.random.default_rng(seed)
    if dtype == BOOL:
        return random.random(2000) < 0.5
    noise = np.frombuffer(random.bytes(1000 * dtype.itemsize), dtype)
    everyday = random.normal(0, 30, 1000)
    return np.append(
        noise, (everyday if kind(dtype) == "f" else everyday.astype(int)).astype(dtype)
    )


def pairs(dtype):
    grid = np.meshgrid(edges(dtype), edges(dtype))
    return [np.append(axis.ravel(), samples(dtype, seed)) for seed, axis in enumerate(grid)]
