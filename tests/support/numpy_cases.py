"""Programs that each stand for a kind of silent fault. `test_programs.py` runs them."""

import numpy as np


def case_overlapping_slice_assignment():
    """A slice assignment reads its whole source before writing, in either shift direction."""

    def f(history, new_rows):
        for t in range(new_rows.shape[0]):
            history[1:] = history[:-1]
            history[0] = new_rows[t]
        history[:, :-3] = history[:, 3:]
        history[2] = history[2, ::-1]
        return history.sum(axis=0)

    def make_args():
        rng = np.random.default_rng(0)
        return (rng.normal(size=(7, 37)), rng.normal(size=(3, 37)))

    return f, make_args


def case_overlapping_inplace_ufunc():
    """An in-place ufunc on shifted views of one array uses old values, unlike the scalar loop
    after it.
    """

    def f(a, b):
        a[1:] -= a[:-1]
        np.multiply(a[:-2], 0.5, out=a[2:])
        for i in range(1, b.shape[0]):
            b[i] -= b[i - 1]
        return a + b

    def make_args():
        rng = np.random.default_rng(0)
        return (
            rng.integers(-9, 10, 1031).astype(np.float64),
            rng.integers(-9, 10, 1031).astype(np.float64),
        )

    return f, make_args


def case_arguments_overlap_in_memory():
    """A write to one argument is visible through other arguments that share its memory."""

    def f(dst, src, same_as_dst):
        before = src.sum()
        for i in range(dst.shape[0]):
            dst[i] = 0.5 * src[i] + 1.0
        same_as_dst *= 3.0
        return before, src.sum(), dst - src

    def make_args():
        rng = np.random.default_rng(0)
        base = rng.normal(size=50)
        dst = base[2:47]
        return (dst, base[:45], dst)

    return f, make_args


def case_write_through_chain_of_views():
    """Writes through views that are never read again still reach the base, and writes to copies
    do not.
    """

    def f(x):
        grid = x.reshape(6, 8)
        grid.T[1::3, ::-2] = -1.0
        grid.ravel()[::7] += 10.0
        for row in grid[4:]:
            row *= 2.0
        picked = grid[[0, 2]]
        picked += 100.0
        grid.flatten()[:] = 0.0
        return x.sum(), picked

    def make_args():
        rng = np.random.default_rng(0)
        return (rng.normal(size=48),)

    return f, make_args


def case_reversed_broadcast_and_fortran_inputs():
    """Reversed, gapped, Fortran-ordered and broadcast inputs give the same values as packed
    ones.
    """

    def f(rev, fo, stretched):
        mixed = rev * fo - stretched
        rev[::2] += fo[::2]
        return mixed, rev @ fo.T, np.cumsum(rev, axis=0), stretched.sum(axis=0)

    def make_args():
        rng = np.random.default_rng(0)
        rev = rng.normal(size=(9, 39))[::-1, ::-3]
        fo = np.asfortranarray(rng.normal(size=(9, 13)))
        return (rev, fo, np.broadcast_to(rng.normal(size=13), (9, 13)))

    return f, make_args


def case_returned_views_see_later_writes():
    """Returned views show later writes to their base, while earlier copies, scalars and
    expressions do not.
    """

    def f(x):
        column = x[:, 2]
        snapshot = x[:, 2].copy()
        element = x[1, 2]
        doubled = x * 2.0
        local = x + 1.0
        tail = local[3:]
        x[1] = -5.0
        if local.sum() > 0.0:
            local[4] = 9.0
        return column, snapshot, element, doubled, tail, local

    def make_args():
        rng = np.random.default_rng(0)
        return (rng.uniform(size=(5, 4)),)

    return f, make_args


def case_captured_values_change_between_calls():
    """Captured scalars and arrays are read afresh on each call (make_args changes them so the
    answer stays fixed).
    """
    gain = 1.0
    table = np.arange(1.0, 9.0)
    log = np.zeros(8)

    def f(x, log_seen_by_caller):
        y = (x * gain) * table
        log[:] = y
        return y + log_seen_by_caller

    def make_args():
        nonlocal gain, log
        rng = np.random.default_rng(0)
        gain = 2.0 * gain if gain < 1000.0 else 1.0
        table[:] = np.arange(1.0, 9.0) / gain
        log = np.zeros(8)
        return (rng.normal(size=8), log)

    return f, make_args


def case_nan_in_max_min_clip():
    """NaN in either operand spreads through maximum, minimum, clip and max, but not through
    fmax.
    """

    def f(a, b):
        return (
            np.maximum(a, b),
            np.minimum(a, b),
            np.fmax(a, b),
            np.clip(a, -0.5, 0.5),
            np.clip(a, b, 3.0),
            np.clip(a, 1.0, -1.0),
            a.max(axis=1),
            a.min(axis=0),
            ~(a < b),
            a >= b,
        )

    def make_args():
        rng = np.random.default_rng(0)
        a = rng.normal(size=(5, 19)).astype(np.float32)
        b = rng.normal(size=(5, 19)).astype(np.float32)
        a[0, 0] = a[1, 9] = a[2, 18] = np.nan
        b[1, 9] = b[3, 4] = b[4, 18] = np.nan
        a[3, 7], a[4, 2] = np.inf, -np.inf
        return (a, b)

    return f, make_args


def case_signed_zero_survives_simplification():
    """The sign of zero follows IEEE rules through x+0, 0-x, -x, x*0, abs and rounding."""

    def f(x):
        return (
            np.signbit(x + 0.0),
            np.signbit(0.0 - x),
            np.signbit(-x),
            np.signbit(x * 0.0),
            np.signbit(np.abs(x)),
            np.signbit(np.ceil(x)),
            np.arctan2(x * -0.0, -1.0),
        )

    def make_args():
        return (np.tile(np.array([0.0, -0.0, 0.25, -0.25, 3.0, -3.0, -0.0]), 3),)

    return f, make_args


def case_integer_floor_division_and_modulo():
    """Integer // rounds down and % takes the divisor's sign, for arrays, constants and loop
    indices.
    """

    def f(a, b):
        ring = np.zeros(6, dtype=np.int64)
        for i in range(6):
            ring[i] = a[(i - 4) % 6] + (i - 4) // 3
        return a // b, a % b, np.fmod(a, b), a // 8, a % 8, a // -3, a >> 1, ring

    def make_args():
        a = np.arange(-20, 21, dtype=np.int32)
        return (a, np.resize(np.array([3, -3, 7, -1, -4, 50], dtype=np.int32), 41))

    return f, make_args


def case_float_floor_division_and_rounding():
    """Float // is not floor(a/b), a/c is not a*(1/c), rounding is half to even and casts
    truncate.
    """

    def f(t, k, halves):
        return (
            t // 0.1,
            t % 0.1,
            np.floor(k / 49.0),
            np.round(halves),
            halves.astype(np.int32),
            halves % -2.0,
        )

    def make_args():
        return (np.arange(-8.0, 9.0), 49.0 * np.arange(1.0, 18.0), np.arange(-8.0, 9.0) + 0.5)

    return f, make_args


def case_python_scalars_are_weak():
    """Python scalars adopt the array's dtype, NumPy scalars do not, and in-place updates keep
    the target's.
    """

    def f(x, n, step):
        y = x.copy()
        y += n / 7
        return (
            x * step,
            x**3,
            x * np.float64(step),
            x == 0.1,
            n + 1,
            n * step,
            n / 2,
            x + n,
            x + n.astype(np.int16),
            (x > 0) + (n > 0),
            np.where(x > 0, x, 0.0),
            y,
        )

    def make_args():
        rng = np.random.default_rng(0)
        x = rng.normal(size=11).astype(np.float32)
        x[4] = 0.1
        return (x, rng.integers(-9, 10, 11).astype(np.int32), 0.3)

    return f, make_args


def case_long_float32_sum():
    """A long contiguous float32 sum or mean is about as accurate as NumPy's pairwise one."""

    def f(x):
        return x.sum(), x.mean(), (x * x).sum(), x.reshape(2, -1).sum(axis=1)

    def make_args():
        x = np.full(2_000_006, 0.7, dtype=np.float32)
        x[::5] = 0.9
        return (x,)

    return f, make_args


def case_empty_and_size_one_dimensions():
    """Empty reductions give their identity, empty results keep their shape and size-1 axes
    broadcast.
    """

    def f(a, b, one):
        steps = 0
        for row in b:
            one += row.sum()
            steps += 1
        return (
            a @ b,
            a.sum(axis=1),
            a.prod(axis=1),
            (a > 0).all(axis=1),
            a.max(axis=0),
            a + one,
            np.concatenate([a, one], axis=1),
            np.diff(one, axis=1),
            one * one.T,
            steps,
        )

    def make_args():
        rng = np.random.default_rng(0)
        return (np.zeros((3, 0)), np.zeros((0, 5)), rng.normal(size=(3, 1)))

    return f, make_args


def case_vector_tails():
    """Lengths around vector widths neither read nor write padding lanes."""

    def f(x, out):
        stats = np.zeros((9, 3), dtype=np.float32)
        for k, n in enumerate((1, 3, 7, 9, 15, 17, 31, 33, 65)):
            part = x[1 : 1 + n]
            stats[k, 0] = part.max()
            stats[k, 1] = np.exp(part).sum()
            stats[k, 2] = part.prod()
            out[k, 1 : 1 + n] = part * 2.0
        return stats

    def make_args():
        rng = np.random.default_rng(0)
        return (
            rng.uniform(-1.2, -0.8, 80).astype(np.float32),
            np.full((9, 80), 7.0, dtype=np.float32),
        )

    return f, make_args


def case_duplicate_scatter_indices():
    """With repeated indices a[i] += c applies once, whereas add.at, maximum.at and bincount use
    every entry.
    """

    def f(once, every, idx, w):
        once[idx] += 1.0
        np.add.at(every, idx, w)
        peak = np.full(7, -np.inf)
        np.maximum.at(peak, idx, w)
        return peak, np.bincount(idx, weights=w, minlength=7)

    def make_args():
        rng = np.random.default_rng(0)
        return (
            np.zeros(7),
            np.ones(7),
            rng.integers(0, 5, 4099),
            rng.integers(-999, 999, 4099) / 4.0,
        )

    return f, make_args


def case_negative_indices_and_clamped_slices():
    """Negative run-time indices wrap, and out-of-range slice bounds clamp, including with
    negative steps.
    """

    def f(x, idx, k):
        back = np.zeros(4)
        for i in range(4):
            back[i] = x[i - 2, -1]
        x[idx[:2], -2] = 50.0
        return (
            x[idx],
            np.take(x, idx, axis=1),
            back,
            x[-100:3],
            x[1:4:-1],
            x[100:-100:-2],
            x[-k:],
            x[:-k],
            x[3 : k - 1 : -1],
        )

    def make_args():
        rng = np.random.default_rng(0)
        return (rng.normal(size=(6, 7)), np.array([-1, 0, -6, 4, -3]), 0)

    return f, make_args


def case_data_dependent_shapes():
    """Boolean selection may yield many, one or no elements, and later code follows the actual
    size.
    """

    def f(x):
        kept = x[x > 0.0]
        single = x[x == x.max()]
        nothing = x[x > 100.0]
        fallback = nothing.mean() if nothing.size else -1.0
        rows, cols = np.nonzero(x < -1.0)
        x[x > 0.0] = np.cumsum(kept)
        return kept - single, nothing, fallback, rows, cols

    def make_args():
        rng = np.random.default_rng(0)
        return (np.asfortranarray(rng.normal(size=(6, 9))),)

    return f, make_args
