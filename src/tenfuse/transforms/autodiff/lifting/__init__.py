"""Turns loops whose trips are independent, or only add to totals, into whole-array nodes.

Their reverse is then a few nests and products too, and needs no tape. Inner loops go first.

    for i in range(n):                      windows = view(x, i + k)
        y[i] = sum(x[i : i + 3] * w)   =>   y = sum(windows * w, axis=1)
"""

from tenfuse.transforms.autodiff.lifting.choosing import (
    keeping_loops,
    lift_active_loops,
    lift_triangular_products,
)

__all__ = ["keeping_loops", "lift_active_loops", "lift_triangular_products"]
