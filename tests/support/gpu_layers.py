"""Compares PyTorch's layers, built for the GPU, with their eager results."""

import numpy as np
import torch
from support.gpu_checks import decibels

import tenfuse

rng = np.random.default_rng(0)


def normal(*shape):
    return torch.from_numpy(rng.normal(size=shape).astype("f4"))


def checked(program, *examples, precision=None, least=110):
    """The engine, once its result is at least so many decibels above its error."""
    engine = tenfuse.build(program, *examples, precision=precision)
    with torch.no_grad():
        assert decibels(engine(*(x.numpy() for x in examples)), program(*examples)) > least
    return engine
