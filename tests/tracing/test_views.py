"""Random chains of views, then reads and writes through them, against NumPy."""

import numpy as np
import pytest
from support.fakes import check_sample
from support.samples import Sample, normal


def random_entry(rng, length, advanced):
    kind = rng.choice(["int", "slice", "slice", "all", *(["array", "mask"] if advanced else [])])
    if kind == "int" and length:
        return int(rng.integers(-length, length))
    if kind == "array" and length:
        return rng.integers(-length, length, [(2,), (3, 1), (1,)][rng.integers(3)])
    if kind == "mask" and length > 1:
        return rng.permutation(length) < 2
    if kind == "slice":
        start, stop = (rng.choice([None, None, int(rng.integers(-6, 7))]) for _ in range(2))
        return slice(start, stop, rng.choice([None, None, 2, -1, -2]))
    return slice(None)


def random_key(rng, shape, advanced=False):
    key = [random_entry(rng, length, advanced) for length in shape]
    if rng.random() < 0.3:
        start, stop = sorted(rng.integers(len(key) + 1, size=2))
        key[start:stop] = [...]
    if rng.random() < 0.3 or all(isinstance(entry, int) or entry is ... for entry in key):
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(3)):
        shape.append(int(rng.choice([n for n in range(1, 9) if size % n == 0])))
        size //= shape[-1]
    return [*shape, size]


def random_step(rng, x):
    kind = rng.choice(["key", "key", "transpose", "reshape", "ravel", "copy", "add"])
    if kind == "key":
        return x[random_key(rng, x.shape)]
    if kind == "transpose":
        return x.transpose(rng.permutation(x.ndim).tolist())
    if kind == "reshape":
        return x.reshape(random_shape(rng, x.size), order=str(rng.choice(["C", "F", "A"])))
    if kind == "ravel":
        return x.ravel(str(rng.choice(["C", "F", "A", "K"])))
    return x.copy(str(rng.choice(["C", "F", "A", "K"]))) if kind == "copy" else x + x[..., :1]


def random_program(seed):
    def program(x):
        rng, arrays = np.random.default_rng(seed), [x]
        for _ in range(5):
            arrays.append(random_step(rng, arrays[-1]))
        target = arrays[rng.integers(len(arrays))]
        key = random_key(rng, target.shape, advanced=True)
        picked = target[key].copy()
        target[key] = picked * 2 if rng.random() < 0.7 else 1.5
        return arrays[1:], picked

    return Sample(f"views-{seed}", program, (normal(4, 6, 2),), True)


@pytest.mark.parametrize("seed", range(200))
def test_views_agree_with_numpy(seed):
    check_sample(random_program(seed))
