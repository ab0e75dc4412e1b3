"""`capture` and `source`: a function's graph, and its text as NumPy."""

import dataclasses
import types

import numpy as np
import pytest
from support.eager import assert_same, normal

import tenfuse

X = normal(6)


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray


def helper(x):
    return x + 1


def entry_of(source):
    namespace = {}
    exec(source, namespace)
    return [value for value in namespace.values() if isinstance(value, types.FunctionType)][-1]


def test_source_takes_the_same_arguments():
    def mixed(pair, scale, n):
        total = pair[0]
        for _ in range(n):
            total = total * scale + pair[1] * X
        return {"total": total, "n": n}

    source = tenfuse.jit(mixed).source([X, -X], 0.5, 9)
    assert_same(entry_of(source)([X * 2, X], 0.7, 9), mixed([X * 2, X], 0.7, 9))
    with pytest.raises(ValueError, match="n = 9"):
        entry_of(source)([X, X], 0.7, 8)


def test_arrays_inside_arguments_are_parameters():
    graph = tenfuse.capture(lambda state, y: np.add(y, y, out=state.position), State(X), X)
    assert [parameter.name for parameter in graph.parameters] == ["y", "state.position"]
    assert len(graph.writes) == 1


def test_capture_takes_fakes_and_prints():
    graph = tenfuse.capture(helper, tenfuse.fake((6,), np.float64))
    assert "f64[6] = add" in str(graph)
    assert_same(entry_of(graph.source())(X), X + 1)
