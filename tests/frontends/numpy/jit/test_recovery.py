"""A call that raises, or meets a value beyond compiled code, ends as the eager call does."""

import contextlib
import functools
import io
import threading
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from support.eager import agrees, assert_same, normal

import tenfuse
from tenfuse.frontends.numpy.host import transactions
from tenfuse.frontends.numpy.jit import recovery


@pytest.fixture(params=["replayed", "unwound"])
def either_way(request, monkeypatch):
    """A short run that raises is repeated eagerly, and a long one by compiled code."""
    monkeypatch.setattr(recovery, "_LONGEST_REPLAYED", 0 if request.param == "unwound" else np.inf)
    if request.param == "unwound":
        monkeypatch.setattr(recovery.Recovery, "replay", None)


def printed(function, *args):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        return function(*args), args, stream.getvalue()


def falls_back_half_way(function, make_arguments, match):
    with pytest.warns(tenfuse.FallbackWarning, match=match):
        got = printed(tenfuse.jit(function), *make_arguments())
    assert_same(got, printed(function, *make_arguments()))


def test_powers_of_two_past_64_bits_stay_compiled():
    def halving(x, steps):
        for k in range(steps):
            x += np.sin(x) / 2**k
        return x

    agrees(halving, *[(normal(30), steps) for steps in (100, 10, 20, 70, 100)])


def test_a_power_of_ten_that_turns_negative_stays_compiled():
    def scale(x, exponent):
        print(exponent)
        x *= 10**exponent
        return x

    compiled = tenfuse.jit(scale, strict=True)
    for exponent in (1, 2, -1, -3, 2, -1):
        assert_same(*(printed(f, np.arange(3.0), exponent) for f in (compiled, scale)))


def test_a_gradient_gets_past_a_deoptimisation():
    def loss(x):
        total = 0.0
        for k in range(70):
            total += np.sum(x**2) / 2**k
        return total

    np.testing.assert_allclose(tenfuse.grad(loss)(np.arange(3.0)), 4 * np.arange(3.0))


def hashed(x):
    digest = 1
    for i in range(len(x)):
        x[i] += 1
        print("item", i)
        digest = digest * 1_000_003**3 + int(x[i])
    return digest


def test_an_int_from_data_that_outgrows_64_bits():
    falls_back_half_way(hashed, lambda: [np.arange(9.0)], "64 bits")


def test_a_strict_function_that_cannot_go_on_changes_nothing():
    x = np.arange(9.0)
    with pytest.raises(tenfuse.UnsupportedError, match="64 bits"):
        tenfuse.jit(hashed, strict=True)(x)
    np.testing.assert_array_equal(x, np.arange(9.0))


class Loud:
    say = functools.partial(print, end="|")

    def __init__(self):
        self.value = 1.0

    @property
    def heard(self):
        print("read", self.value)
        return self.value

    def __iadd__(self, other):
        Loud.say("added", other)
        self.value += other
        return self


@tenfuse.jit
def doubled(x):
    print("doubling")
    return x * 2


def test_effects_happen_once_however_they_are_reached():
    def program(x, say):
        loud = Loud()
        loud += x[0]
        x += loud.heard + doubled(x)
        list(map(say, [1, 2]))
        warnings.warn("half-way", stacklevel=1)
        return hashed(x)

    with warnings.catch_warnings(record=True, action="always") as caught:
        got = printed(tenfuse.jit(program), np.arange(9.0), print)
    assert [w.category for w in caught] == [UserWarning, tenfuse.FallbackWarning]
    with warnings.catch_warnings(action="ignore"):
        assert_same(got, printed(program, np.arange(9.0), print))
    assert "_tenfuse" not in repr(hashed.__code__.co_names + hashed.__code__.co_consts)
    assert not any(map(callable, hashed.__code__.co_consts))


def test_random_streams_go_on_as_eagerly():
    def program(x, rng, legacy):
        x += rng.integers(9) + legacy.randint(9) + np.random.randint(9)
        x += scipy.stats.norm.rvs(size=9) + rng.spawn(1)[0].random()
        return hashed(x) + int(rng.integers(9))

    def run(function):
        np.random.seed(0)
        generators = np.random.default_rng(1), np.random.RandomState(2)
        result, (x, *_), text = printed(function, np.arange(9.0), *generators)
        later = [*generators, np.random, generators[0].spawn(1)[0]]
        return result, x, text, [generator.random() for generator in later]

    with pytest.warns(tenfuse.FallbackWarning, match="64 bits"):
        assert_same(run(tenfuse.jit(program)), run(program))


def test_an_unseeded_generator_keeps_its_stream():
    def program(x):
        draw = np.random.default_rng().random()
        print(repr(draw))
        return draw, hashed(x)

    with pytest.warns(tenfuse.FallbackWarning):
        (draw, _), _, text = printed(tenfuse.jit(program), np.arange(9.0))
    assert float(text.split()[0]) == draw


def test_an_opaque_function_is_called_once_and_its_results_are_used_again():
    calls = []

    def opaque(x, out):
        calls.append(len(calls))
        out[:] = x + len(calls)
        return out[:2] * len(calls)

    tenfuse.register_fake(opaque, writes=["out"])(lambda x, out: x[:2].copy())

    def program(x):
        work = np.zeros(9)
        for _ in range(5):
            x[:2] += opaque(x, work) % 7 + work[3]
        return hashed(x), opaque(x, work)

    def arguments():
        assert len(calls) in (0, 6)
        calls.clear()
        return [np.arange(9.0)]

    falls_back_half_way(program, arguments, "64 bits")


def test_two_threads_may_replay_one_function():
    compiled, code, results = tenfuse.jit(hashed), hashed.__code__, []

    def call():
        results.extend(compiled(np.arange(9.0)) for _ in range(20))

    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()) as out:
        threads = [threading.Thread(target=call) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert out.getvalue().count("item") == 60 * 9
        assert results == [hashed(np.arange(9.0))] * 60
    assert hashed.__code__ is code


class Simulation:
    def __init__(self, size):
        self.u, self.t, self.history, self.seen = np.ones(size), 0.0, [], {"steps": 0}

    def run(self, steps, fail):
        for step in range(steps):
            self.u *= 2
            self.t += 1.0
            self.history.append(self.t)
            print(step)
            fail(self.u)
            self.seen["steps"] += 1


def diverged(u):
    if u[0] > 100:
        raise RuntimeError("diverged")


def diverged_at(u):
    assert u[0] < 100, f"diverged to {u[0]}"


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (diverged, RuntimeError),
        (diverged_at, AssertionError),
        (lambda u: u[:10][int(u[0]) // 12], IndexError),
        (lambda u: 1 / (float(u[0]) - 128), ZeroDivisionError),
        (lambda u: np.linalg.inv(np.eye(2) * (u[0] - 128)), np.linalg.LinAlgError),
    ],
)
def test_an_exception_leaves_everything_as_far_on_as_eagerly(either_way, size, fail, error):
    sim, stream = Simulation(size), io.StringIO()
    with pytest.raises(error), contextlib.redirect_stdout(stream):
        tenfuse.jit(Simulation.run, strict=True)(sim, 20, fail)
    assert (set(sim.u), sim.t, sim.seen) == ({128}, 7, {"steps": 6})
    assert (sim.history, stream.getvalue().split()) == ([*range(1, 8)], [*"0123456"])


def test_an_exception_of_the_users_is_made_once(either_way, capsys):
    class Diverged(Exception):
        def __init__(self, where):
            print("made")
            self.where = where

    def program(x):
        for i in range(9):
            x[i] += 1
            if x[i] > 5:
                raise Diverged("here")

    with pytest.raises(Diverged) as raised:
        tenfuse.jit(program, strict=True)(np.arange(9.0))
    assert (raised.value.where, capsys.readouterr().out) == ("here", "made\n")


def test_a_loop_that_threads_share_fails_where_it_would_eagerly(either_way):
    def gather(out, x, at):
        for i in range(len(out)):
            out[i] = np.sin(x[at[i]]) + 2

    out, at = np.zeros((500, 400)), np.zeros(500, int)
    at[100] = 9
    with pytest.raises(IndexError):
        tenfuse.jit(gather, strict=True)(out, np.zeros((3, 400)), at)
    assert (out[:100] == 2).all() and not out[100:].any()


def test_a_write_that_a_later_one_would_replace_is_made_before_an_exception(either_way):
    def program(x, at):
        for _ in range(5):
            x[:] = 1
            x[:] = x[at] + 1

    x = np.zeros(5)
    with pytest.raises(IndexError):
        tenfuse.jit(program, strict=True)(x, np.array(7))
    assert (x == 1).all()


def test_an_engine_for_all_sizes_is_taken_back_too():
    def program(x, at):
        x += 1
        x[at] += 1

    compiled = tenfuse.jit(program, strict=True)
    for size in range(5, 10):
        compiled(np.zeros(size), np.array(0))
    x = np.zeros(11)
    assert compiled.engine(x, np.array(0)).convention.dims
    with pytest.raises(IndexError):
        compiled(x, np.array(20))
    assert (x == 1).all()


def test_more_opaque_results_than_are_kept_do_not_spoil_an_exception(monkeypatch):
    for module in (transactions, recovery):
        monkeypatch.setattr(module, "MOST_RECORDED_BYTES", 1000)
    calls = []

    def opaque(u):
        calls.append(u[0])
        if u[0] > 100:
            raise RuntimeError("diverged")
        return u

    tenfuse.register_fake(opaque)(np.copy)
    sim = Simulation(50)
    with pytest.raises(RuntimeError):
        tenfuse.jit(Simulation.run, strict=True)(sim, 20, opaque)
    assert (set(sim.u), sim.t, len(sim.history), len(calls)) == ({128}, 7, 7, 7)


def test_a_root_that_turns_complex_after_a_write():
    def root(m, count):
        count += 1
        return scipy.linalg.sqrtm(m) * 2

    compiled = tenfuse.jit(root)
    with warnings.catch_warnings(action="ignore"):
        for shift in (3, -3, 3, -3):
            m = normal(4, 4) / 9 + shift * np.eye(4)
            assert_same(*(printed(f, m, np.zeros(1)) for f in (compiled, root)))
