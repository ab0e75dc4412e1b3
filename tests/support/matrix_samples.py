"""Matrices with some structure, as smooth functions of samples that have none."""

import numpy as np


def Z(parts):
    return parts[0] + 1j * parts[1]


def regular(a):
    """Either triangle of it is that of a positive definite matrix."""
    return a / a.shape[-1] + 3 * np.eye(a.shape[-1])


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-2])


def low_rank(a):
    return a[:, :2] @ a[2:]
