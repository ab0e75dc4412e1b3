"""Calling conventions, recompiling and fallback."""

import functools
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.eager import agrees, assert_same, falls_back, normal

import tenfuse

X = normal(6)


def test_keywords_defaults_and_decorator_forms():
    @tenfuse.jit(strict=True)
    def inner(x, scale=2.0, *rest, shift=1, **others):
        return x * scale + shift + len(rest) + sum(others.values())

    @tenfuse.jit
    def outer(x):
        return inner(x, shift=3) + functools.partial(inner, x)(0.5)

    for args, keywords in [((), {}), ((3.0, 0), {"shift": 2}), ((), {"scale": 4.0, "z": X})]:
        assert_same(inner(X, *args, **keywords), inner.__wrapped__(X, *args, **keywords))
    assert_same(outer(X), X * 2 + 3 + (X * 0.5 + 1))
    assert len(outer.engine(X).kernels) == 1
    with pytest.raises(TypeError, match="missing 1 required"):
        inner()


def test_endless_recompiling_ends_in_a_warning(monkeypatch):
    monkeypatch.setattr("tenfuse.frontends.numpy.jit.dispatch.Compiled._recompile_limit", 2)
    compiled = tenfuse.jit(lambda x, name: x * len(name))
    with pytest.warns(tenfuse.FallbackWarning, match="keeps being recompiled") as caught:
        for n in range(6):
            assert_same(compiled(X, "a" * n), X * n)
    assert len(caught) == 1


def test_an_effect_before_a_fallback_happens_once():
    log = []

    def partly(x):
        log.append(1)
        x += 1
        return id(x) * 0

    x = X.copy()
    with pytest.warns(tenfuse.FallbackWarning):
        tenfuse.jit(partly)(x)
    assert_same((log, x), ([1], X + 1))


def test_the_warning_names_the_line_and_the_cause():
    def opaque(x):
        y = x + 1
        return y * len(threading.current_thread().name)

    warning = falls_back(opaque, X, match="threading.current_thread")
    assert (warning.filename, warning.lineno) == (__file__, opaque.__code__.co_firstlineno + 2)
    assert f"{__file__}:{warning.lineno}" in str(warning.message)


@pytest.mark.parametrize("strict", [False, True])
def test_bad_input_raises_what_numpy_raises(strict):
    def combine(a, b, index):
        a += b
        return a[index]

    compiled, frozen = tenfuse.jit(combine, strict=strict), np.broadcast_to(X, 6)
    for error, line, args in [
        (ValueError, 1, (X.copy(), X[:4], 0)),
        (ValueError, 1, (frozen, X, 0)),
        (IndexError, 2, (X.copy(), X, 6)),
        (IndexError, 2, (X.copy(), X, np.array([0, 6]))),
    ]:
        with warnings.catch_warnings(action="error"), pytest.raises(error) as caught:
            compiled(*args)
        lines = [(step.filename, step.lineno) for step in traceback.extract_tb(caught.tb)]
        assert (__file__, combine.__code__.co_firstlineno + line) in lines


def test_threads_compile_once():
    compiled = tenfuse.jit(lambda x: x * 3 + 1, strict=True)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(compiled, [X] * 8)), [X * 3 + 1 for _ in range(8)])
    assert len(compiled._variants) == 1


def test_debug_says_why_it_recompiled(monkeypatch, capsys):
    compiled = agrees(lambda grid: grid + 1, (X,))
    monkeypatch.setenv("TENFUSE_DEBUG", "1")
    compiled(X[:3])
    assert "assumed that the shape of grid is (6,)" in capsys.readouterr().err
