"""Arguments that share memory with each other, or with themselves."""

import numpy as np
from support.eager import agrees, normal


def shifted(destination, source):
    destination += source
    return source.sum(), destination, source[1:]


def views_of_one_array(*slices):
    def make():
        base = normal(20)
        return tuple(base[part] for part in slices)

    return make


def test_overlap_is_noticed_whenever_it_comes():
    def apart():
        return normal(8), normal(8, seed=1)

    def same():
        return (normal(8),) * 2

    overlapping = [views_of_one_array(np.s_[k : k + 8], np.s_[4:12]) for k in (2, 5, 4, 12)]
    agrees(
        shifted, apart, *overlapping, same, views_of_one_array(np.s_[:16:2], np.s_[15::-2]), apart
    )


def test_elements_of_an_array_that_overlaps_itself():
    def bump(rows):
        for i in range(5):
            for j in range(3):
                rows[i, j] += 1
        return rows.sum()

    agrees(bump, lambda: (np.lib.stride_tricks.as_strided(np.zeros(7), (5, 3), (8, 8)),))
