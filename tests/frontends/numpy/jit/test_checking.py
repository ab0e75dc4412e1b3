import re

import numpy as np
import pytest
from support.eager import normal

import tenfuse
from tenfuse.backends.cpu import elementwise

X = normal(50)


@pytest.fixture
def wrong_tanh(monkeypatch, tmp_path):
    right = elementwise.apply
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(elementwise, "apply", lambda f, *x: right("sin" if f == "tanh" else f, *x))


def squash(v, gain=2):
    scaled = v * gain
    bent = np.tanh(scaled)
    return bent + 1


def relax(x):
    total = np.cumsum(x)
    for _ in range(10):
        x = x - total.mean()
        y = squash(x)
        x = x + y
    return x.sum()


def test_it_names_the_first_line_and_its_kernel(wrong_tanh):
    with pytest.raises(tenfuse.MismatchError) as caught:
        tenfuse.checked(relax)(X)
    error = caught.value
    assert (error.file, error.line) == (__file__, squash.__code__.co_firstlineno + 2)
    (kernel,) = (k for k in tenfuse.jit(relax).engine(X).kernels if k.name == error.kernel)
    assert "tanh" in kernel.operators
    assert re.search(r"bent\[0\] is .* compiled, and .* eagerly \(50 of 50 differ\)", str(error))


def test_it_finds_rounding_that_the_tolerance_forbids():
    def norm(x):
        squares = x * x
        return np.sqrt(np.exp(squares))

    x = normal(999).astype(np.float32)
    tenfuse.checked(norm)(x)
    with pytest.raises(tenfuse.MismatchError) as caught:
        tenfuse.checked(norm, rtol=0)(x)
    assert caught.value.line == norm.__code__.co_firstlineno + 2


def test_effects_on_overlapping_arguments_happen_once(capsys):
    def shift(a, b, log, generator):
        a += b + generator.random()
        log.append(a[0])
        print("shifted")

    ours, theirs, log = X.copy(), X.copy(), []
    tenfuse.checked(tenfuse.jit(shift))(ours[1:], ours[:-1], log, np.random.default_rng(0))
    assert (capsys.readouterr().out, len(log)) == ("shifted\n", 1)
    shift(theirs[1:], theirs[:-1], [], np.random.default_rng(0))
    np.testing.assert_array_equal(ours, theirs)


def test_state_that_cannot_be_copied_is_refused():
    total = np.zeros(50)

    def accumulate(x):
        total[:] += x

    with pytest.raises(tenfuse.UnsupportedError, match="changes total"):
        tenfuse.checked(accumulate)(X)
    assert not total.any()
