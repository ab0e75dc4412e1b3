"""A loop under a progress bar stays a loop, and the bar ends as it does eagerly."""

import io
import re

import numpy as np
import pytest
from support.eager import assert_same, count, normal

import tenfuse

tqdm = pytest.importorskip("tqdm")
auto = pytest.importorskip("tqdm.auto")

X = normal(40)
FORMAT = {"bar_format": "{desc}{n}/{total}{postfix}"}


def over_a_range(x, out):
    for _ in tqdm.trange(300, file=out, **FORMAT):
        x = np.cos(x)
    return x


def leaving_early(x, out):
    for i, item in enumerate(auto.tqdm(x, "scan", file=out, **FORMAT)):
        if item > 1 and i:
            break
    for a, b in tqdm.tqdm(zip(x, x[:0:-1]), total=39, file=out, **FORMAT):
        if a < -2:
            return i, b
    return i, x[0]


def nested(x, out):
    bar = tqdm.tqdm(range(6), file=out, **FORMAT)
    for i in bar:
        bar.set_description(f"round {i}")
        for _ in tqdm.tqdm([0.1, 0.2], file=out, disable=True):
            x = np.cos(x)
        bar.set_postfix(first=x[0])
    else:
        tqdm.tqdm.write("done", file=out)
    return x


def by_hand(x, out):
    with tqdm.tqdm(total=500, file=out, **FORMAT) as bar:
        while bar and bar.n < 300:
            x = np.cos(x)
            bar.update(3)
    bar = tqdm.tqdm(total=9.0, file=out, **FORMAT)
    while x[0] < 5:
        x = x + 1
        bar.update(0.5)
    bar.close()
    return x


def in_a_comprehension(x, out):
    return np.array([np.cos(item) for item in tqdm.tqdm(x, file=out, **FORMAT)])


def last_lines(out):
    return [re.split("\r", line)[-1].strip() for line in out.getvalue().split("\n")]


@pytest.mark.parametrize(
    "program", [over_a_range, leaving_early, nested, by_hand, in_a_comprehension]
)
def test_the_bar_ends_as_it_does_eagerly(program):
    compiled = tenfuse.jit(program, strict=True)
    for x in (X, -X, X * 0):
        ours, theirs = io.StringIO(), io.StringIO()
        assert_same(compiled(x, ours), program(x, theirs))
        assert last_lines(ours) == last_lines(theirs)


def test_a_fast_loop_seldom_calls_the_bar(monkeypatch):
    def long(x, out):
        for _ in tqdm.tqdm(range(200_000), file=out):
            x = x * 0.5 + 1
        return x

    calls, update = [], tqdm.tqdm.update
    monkeypatch.setattr(tqdm.tqdm, "update", lambda bar, n: (calls.append(n), update(bar, n)))
    tenfuse.jit(long, strict=True)(X, out := io.StringIO())
    assert 0 < len(calls) < 2000
    assert "200000/200000" in out.getvalue()
    assert count("loop", lambda x: over_a_range(x, None), X) == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_an_exception_closes_the_one_bar(in_place):
    def failing(x, out):
        x = x if in_place else x.copy()
        for _ in tqdm.tqdm(range(50), file=out, mininterval=0, **FORMAT):
            x += 1
            if x[0] > 20:
                raise ValueError("too large")

    ours, theirs = io.StringIO(), io.StringIO()
    for function, out in ((tenfuse.jit(failing, strict=True), ours), (failing, theirs)):
        with pytest.raises(ValueError, match="too large") as caught:
            function(X.copy(), out)
        assert caught.traceback  # The traceback keeps the bar alive, so it has been closed.
        assert last_lines(out) == ["19/50", ""]
