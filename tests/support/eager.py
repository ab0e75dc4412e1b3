"""Compares a compiled function with its eager self: values, types, writes and shared memory."""

import copy
import dataclasses
import itertools
import warnings

import numpy as np
import pytest

import tenfuse
from tenfuse.ir.verify import verify


def flattened(value):
    if dataclasses.is_dataclass(value):
        return [type(value), *flattened(vars(value))]
    if isinstance(value, dict):
        return [tuple(value), *flattened(list(value.values()))]
    if isinstance(value, tuple | list):
        return [type(value), *(leaf for item in value for leaf in flattened(item))]
    return [value]


def sharing(leaves):
    arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
    return [(a is b, np.shares_memory(a, b)) for a, b in itertools.combinations(arrays, 2)]


def assert_same(got, want):
    got, want = flattened(got), flattened(want)
    assert list(map(type, got)) == list(map(type, want))
    for g, w in zip(got, want):
        if isinstance(w, np.ndarray | np.generic | float | complex):
            rtol = 1e-5 if np.asarray(w).dtype in ("f4", "c8") else 1e-11
            np.testing.assert_allclose(g, w, rtol=rtol, atol=rtol, strict=True)
        else:
            assert g == w
    assert sharing(got) == sharing(want)


def agrees(function, *calls):
    """Checks one strictly compiled function on each call's arguments, or on a maker of them."""
    compiled = tenfuse.jit(function, strict=True)
    for call in calls:
        ours, theirs = (call() if callable(call) else copy.deepcopy(call) for _ in range(2))
        assert_same((compiled(*ours), ours), (function(*theirs), theirs))
    return compiled


def count(name, function, *args):
    """How many nodes of a kind the captured graph has."""
    graph = tenfuse.capture(function, *args)
    verify(graph)
    return sum(node.op.name == name for node in graph.walk())


def falls_back(function, *args, match):
    """Checks that two calls give one warning and eager's result. Returns the warning."""
    with pytest.raises(tenfuse.UnsupportedError, match=match):
        tenfuse.jit(function, strict=True)(*copy.deepcopy(args))
    compiled = tenfuse.jit(function)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_same(compiled(*copy.deepcopy(args)), function(*copy.deepcopy(args)))
    (warning,) = caught
    assert warning.category is tenfuse.FallbackWarning
    return warning


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)
