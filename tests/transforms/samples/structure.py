"""Views, writes, gathers, scatters, reductions, scans and products."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support.rule_samples import sample

PICKS = [[2, 0], [2, 2]]
WITH_A_ZERO = np.random.default_rng(1).normal(size=(3, 4)) * (np.arange(12).reshape(3, 4) != 8)
COMBINERS = (np.add, np.multiply, np.maximum, np.minimum)


def assigned(x, index, part):
    x = x.copy()
    x[index] = part
    return x


def scattered(ufunc):
    def scatter(x, part, picks):
        x = x.copy()
        ufunc.at(x[:, 1], picks, part)
        return x

    return sample(scatter, WITH_A_ZERO, (2, 2), PICKS)


def through_complex(x, picks):
    z = x + 1j * np.sin(x)
    z = np.where(x < 0, z, z[:, :1])
    return assigned(z, (0, slice(2)), z[1, :2])[picks]


SAMPLES = {
    "slice": sample(lambda x: x[:0:-1, ::2], (3, 4)),
    "stencil": sample(lambda x: x[2:] - x[1:-1] * x[:-2], (5,)),
    "transpose": sample(lambda x: x.T, (3, 4)),
    "reshape": sample(lambda x: x.reshape(2, 6), (3, 4)),
    "broadcast": sample(lambda x: np.broadcast_to(x[:, 1], (5, 3)), (3, 4)),
    "empty": sample(lambda x, y: (np.tile(x, 2), np.roll(x, 1), y), (2, 0), ()),
    "diagonal": sample(np.diagonal, (3, 4)),
    "sliding": sample(lambda x: sliding_window_view(x[0], 2), (3, 4)),
    "row": sample(lambda x, i: x[i], (3, 4), 1),
    "update": sample(lambda x, y: assigned(x, (1, slice(3)), y), (3, 4), (3,)),
    "update_row": sample(assigned, (3, 4), 1, (4,)),
    "gather": sample(lambda x, picks: x[picks], (3, 4), PICKS),
    "scatter": sample(lambda x, y, picks: assigned(x, (picks, 1), y), (3, 4), (2, 2), PICKS),
    **{f"scatter_{c.__name__}": scattered(c) for c in (np.subtract, *COMBINERS)},
    **{
        f"reduce_{c.__name__}": sample(lambda x, c=c: c.reduce(x, 1), WITH_A_ZERO)
        for c in COMBINERS
    },
    **{
        f"scan_{c.__name__}": sample(lambda x, c=c: c.accumulate(x, 1), WITH_A_ZERO)
        for c in COMBINERS
    },
    "sort": sample(np.sort, (3, 4)),
    "search": sample(lambda x, y: np.searchsorted(np.cumsum(x * x), y), (300,), (300,), order=0),
    "partition": sample(lambda x: np.partition(x, 2)[:, 2], (3, 5), order=0),
    "pack_bits": sample(lambda x: np.packbits(x > 0, 1), (2, 11), order=0),
    "solve": sample(np.linalg.solve, (3, 3), (3,), order=0),
    "matmul": sample(np.matmul, (3, 4), (4, 2)),
    "matmul_stack": sample(np.matmul, (2, 3, 4), (4,)),
    "complex": sample(through_complex, (3, 4), PICKS),
    "complex_matmul": sample(lambda x, y: (x + 1j * y) @ (y - 2j * x).T, (3, 4), (3, 4)),
}
