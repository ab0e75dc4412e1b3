"""Native draws give the library's own bits and errors, and leave its state as it would."""

import copy
import random
import threading

import numpy as np
import pytest
import scipy.stats
from support.eager import assert_same, flattened

import tenfuse
from tenfuse.driver.compiler import compile_graph
from tenfuse.frontends.numpy.host.sampling import agreement
from tenfuse.frontends.numpy.jit import variants
from tenfuse.ops.sampling import continuous, ziggurat
from tenfuse.passes.routines import call_routines_on_host

MAKERS = {
    "legacy": np.random.RandomState,
    "generator": np.random.default_rng,
    "generator-mt": lambda seed: np.random.Generator(np.random.MT19937(seed)),
    "legacy-philox": lambda seed: np.random.RandomState(np.random.Philox(seed)),
    "legacy-pcg": lambda seed: np.random.RandomState(np.random.PCG64(seed)),
    "python": random.Random,
}
both = pytest.mark.parametrize("api", ["legacy", "generator"])


def state_of(g):
    if isinstance(g, random.Random):
        return g.getstate()
    is_legacy = isinstance(g, np.random.RandomState)
    state = g.get_state(legacy=False) if is_legacy else g.bit_generator.state
    return [np.asarray(x).tolist() for x in flattened(state)]


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, OverflowError, IndexError, ZeroDivisionError) as error:
        return type(error)


def assert_identical(got, want):
    assert_same(got, want)
    for ours, theirs in zip(flattened(got), flattened(want)):
        if isinstance(theirs, np.ndarray | float):
            np.testing.assert_array_equal(ours, theirs)
            assert np.asarray(ours).strides == np.asarray(theirs).strides or not np.size(ours)


def follows(program, api, *calls, host_calls=0, compare=assert_identical):
    """Checks results, arguments and the generator's state after each of the calls."""
    compiled, ours, theirs = tenfuse.jit(program, strict=True), MAKERS[api](1), MAKERS[api](1)
    for call in calls or [(), ()]:
        given, expected = copy.deepcopy(call), copy.deepcopy(call)
        got, want = outcome(compiled, ours, *given), outcome(program, theirs, *expected)
        compare((got, given), (want, expected))
        assert state_of(ours) == state_of(theirs)
    first = calls[0] if calls else ()
    assert host_calls is None or len(compiled.engine(ours, *first).program.host_calls) == host_calls


@both
def test_continuous_distributions(api):
    def program(g, a):
        n, b = (len(a), 400), a[::-1]
        return (
            (g.random(n), g.uniform(-1, a, n[::-1]), g.standard_normal(50_000), g.normal(a, 2)),
            (g.standard_exponential(50_000), g.exponential(a), g.lognormal(0.5, a, n[::-1])),
            (g.gamma(a[:, None], 2, n), g.beta(a[:, None], b, (99, len(a), len(a)))),
            (g.chisquare(a), g.f(a, b), g.standard_t(a), g.standard_cauchy(9), g.pareto(a)),
            (g.weibull(a), g.power(a), g.rayleigh(a), g.wald(a, b), g.laplace(a, b)),
            (g.gumbel(a), g.logistic(a), g.vonmises(a, b), g.triangular(-1, a, 50)),
            g.noncentral_chisquare(a[:, None], b),
        )

    with np.errstate(all="ignore"):
        follows(program, api, (np.array([1e-3, 0.3, 0.9, 1.0, 2.5, 40.0]),))


@both
def test_discrete_distributions(api):
    def program(g, p, n):
        return (
            (g.poisson(30 * p, (500, len(p))), g.binomial(n[:, None], p, (2000, len(n), len(p)))),
            (g.geometric(p[1:], (99, 1)[:1] + p[1:].shape), g.negative_binomial(2.5, p[1:])),
            (g.zipf(1.5 + p), g.multinomial(n[3], p / p.sum(), 9), g.dirichlet(p + 0.2, (2, 3))),
        )

    follows(program, api, (np.array([0, 0.01, 0.3, 0.5, 0.8, 1]), np.array([0, 1, 50, 900, 10**6])))


@pytest.mark.parametrize("api", [api for api in MAKERS if api != "python"])
def test_one_draw_a_trip(api):
    def program(g, n):
        integers = g.randint if api.startswith("legacy") else g.integers
        out = np.zeros((n, 5))
        for i in range(n):
            g.random()  # Nothing uses it.
            out[i, 0], out[i, 1] = g.normal(i, 2.0), integers(-3, i + 1)
            if out[i, 0] > i:
                out[i, 2] = g.gamma(0.5 + i % 3)
            out[i, 3], out[i, 4] = g.exponential(), g.poisson(i % 20)
        return out, g.random(), g.binomial(5, 0.5), integers(7), g.random(()), g.normal(size=0)

    follows(program, api, (701,), (701,))


@both
def test_integers_of_each_width(api):
    def program(g, high):
        draw = g.randint if api == "legacy" else g.integers
        narrow = [draw(1, 100, 37, dtype) for dtype in (np.int8, np.uint16, np.int32)]
        wide = draw(high, size=(99, len(high))), draw(-(2**63), 2**63, 5), draw(-high, high)
        single = draw(2, dtype=bool), draw(5, dtype=int), draw(200, dtype=np.uint8), draw(7.5)
        return narrow, wide, single, draw(2, size=70, dtype=bool), draw(256, size=9, dtype="u1")

    follows(program, api, (np.array([1, 2, 2**31 + 1, 2**32, 2**32 + 1, 2**62 + 1]),))


def test_what_only_generator_has():
    def program(g, x):
        single = g.random(9, np.float32), g.standard_normal(dtype=np.float32)
        along = g.choice(x, 3, axis=1), g.permutation(x, axis=1), g.shuffle(x, 1), g.choice(x)
        rare = g.hypergeometric(9, 30, 12, 5), g.logseries(0.7), g.noncentral_f(2, 3, 1.5)
        unshuffled = g.choice(20_000, 1500, False, shuffle=False), g.integers(3, endpoint=True)
        return single, along, rare, unshuffled, g.standard_exponential(9, np.float32)

    follows(program, "generator", (np.arange(20.0).reshape(4, 5),))


@both
def test_choices_and_permutations(api):
    def program(g, x, p):
        g.shuffle(x)
        g.shuffle(items := [3, 1, 4, 1, 5])
        return (
            (items, g.permutation(700), g.permutation(x.T), g.permutation(np.argmax(p))),
            (g.choice(9), g.choice([-1, 1]), g.choice(x[:, 0], (2, 3)), g.choice(len(p), p=p)),
            (g.choice(x[:, 1], 500, p=p), g.choice(len(p), 4, False, p), g.choice(5, 5, False)),
            (g.choice(20_000, 500, replace=False), g.choice(20_000, (9, 9), replace=False)),
        )

    x, p = np.arange(18.0).reshape(6, 3), np.array([0.0, 0.9, 0.05, 0, 0.03, 0.02])
    follows(program, api, (x, p), (x, p[::-1].copy()), (x, 2 * p), (x, np.round(p)))


@both
def test_multivariate_normal(api):
    def program(g, cov):
        return g.multivariate_normal([1, 2], cov), g.multivariate_normal(cov[0], cov, (3, 4))

    follows(program, api, (np.array([[2, 0.5], [0.5, 1]]),), host_calls=None, compare=assert_same)
    with pytest.warns(RuntimeWarning, match="semidefinite"):
        follows(program, api, (np.array([[1, 3.0], [3, 1]]),), host_calls=None, compare=assert_same)


def test_pythons_generator():
    def program(g, x, n):
        out = np.zeros((n, 9))
        for i in range(n):
            out[i, :4] = g.random(), g.uniform(-1, i), g.gauss(i, 2), g.normalvariate(0, 1)
            out[i, 4:7] = g.randint(-2, i), g.randrange(9, -i - 1, -2), g.expovariate(0.5)
            out[i, 7:] = g.gammavariate(0.5 + i % 4 / 2, 2), g.betavariate(2, 0.5)
        g.shuffle(x)
        rare = g.lognormvariate(0, 1), g.paretovariate(2), g.weibullvariate(1, 2)
        wide = g.triangular(0, 3, 1), g.getrandbits(45), g.randrange(2**50), g.uniform(x[0], 2)
        samples = [g.sample(range(n), k) for n, k in ((21, 5), (22, 5), (85, 6), (86, 6))]
        picked = g.choice(x), g.choices([1, 2, 3], k=4), g.choices(x, x, k=9)
        return out, rare, wide, samples, picked

    follows(program, "python", (np.arange(50.0), 301), (np.arange(50.0), 301))


@both
def test_bad_parameters_raise_after_the_earlier_draws(api):
    def program(g, out, a, p):
        out[0] = g.standard_normal()
        out[1] = g.normal(0, a)
        out[2] = g.binomial(3, p)
        return g.uniform(1, a), g.poisson(a), g.beta(a, 1), g.choice(int(4 * p))

    bad = [(2.0, 0.5), (-0.0, 0.5), (np.nan, 0.5), (1.0, np.nan), (0.0, 1.0), (1e19, 1.0)]
    follows(program, api, *((np.zeros(3), a, p) for a, p in [*bad, (2.0, 0.0), (np.inf, 1.0)]))


def test_pythons_errors():
    def program(g, x, n):
        first = g.gauss(0, 1), g.expovariate(x), g.lognormvariate(x, 1), g.gammavariate(x, 1)
        try:
            return first, g.randrange(n[0])
        except ValueError:
            return first, g.random()

    calls = [(1.0, 3), (0.0, 3), (1.0, 0), (1e4, 3), (-1.0, 3), (1.0, 3)]
    follows(program, "python", *((x, np.array([n])) for x, n in calls), host_calls=None)


@pytest.mark.parametrize("api", ["legacy", "generator", "legacy-philox", "python"])
def test_a_run_that_is_made_again_draws_the_same(api):
    def program(g, out, start):
        draw = g.gauss if api == "python" else g.normal
        total = int(start[0])
        for i in range(len(out)):
            out[i], total = draw(0, 1) + g.random(), total * 3
        return total

    calls = [(np.zeros(7), np.array([start])) for start in (1, 2**60, 1)]
    follows(program, api, *calls)


def test_native_draws_alternate_with_the_librarys():
    @tenfuse.register_fake(opaque := lambda: random.gauss(0, 1))
    def _():
        return 0.0

    def program(seed):
        np.random.seed(seed)
        legacy = np.random.randn(), scipy.stats.norm.rvs(), np.random.randn(), np.random.rand(2)
        pythons = [random.gauss(0, 1), opaque(), random.gauss(0, 1), random.seed(seed)]
        return legacy, pythons, random.gauss(0, 1), np.random.hypergeometric(5, 5, 3)

    def run(function):
        random.seed(0)
        return function(3), function(4), np.random.randn(), random.gauss(0, 1)

    assert_identical(run(tenfuse.jit(program, strict=True)), run(program))


def test_generators_that_share_their_bits():
    def program(a, b, c):
        return a.integers(9), b.normal(), c.integers(9), np.random.default_rng(a).random()

    def run(function):
        g = np.random.Generator(bits := np.random.PCG64(0))
        other = np.random.Generator(np.random.SFC64(0))
        calls = (g, np.random.RandomState(bits), g), (other, np.random.RandomState(1), g)
        return [function(*call) for call in calls], state_of(g), state_of(other)

    assert_identical(run(tenfuse.jit(program, strict=True)), run(program))


def test_generators_that_are_made_inside():
    def program(n):
        out = np.zeros((n, 3))
        for i in range(n):
            rng, legacy, pythons = (
                np.random.default_rng(i),
                np.random.RandomState(i),
                random.Random(i),
            )
            out[i] = rng.normal(), legacy.normal(), pythons.gauss(0, 1)
        (child,) = (rng := np.random.default_rng(n)).spawn(1)
        return out, child.random(3), rng.random(), rng

    compiled = tenfuse.jit(program, strict=True)
    *got, ours = compiled(40)
    *want, theirs = program(40)
    assert_identical((got, state_of(ours)), (want, state_of(theirs)))
    assert not any("normal" in call.label for call in compiled.engine(40).program.host_calls)


def test_a_gradient_draws_once():
    def loss(x, g):
        total, i = 0.0, 0
        while g.random() < 0.9 or i < 5:
            total, i = total + np.sin(x[i % 3] * g.normal()), i + 1
        return total + (g.permutation(x) * g.random(3)).sum()

    x, g = np.array([0.3, 0.5, 0.9]), np.random.default_rng(0)
    got = tenfuse.grad(loss)(x, g)
    ends = [
        [loss(x + h * e, eager := np.random.default_rng(0)) for h in (1e-6, -1e-6)]
        for e in np.eye(3)
    ]
    np.testing.assert_allclose(got, [(a - b) / 2e-6 for a, b in ends], rtol=1e-6)
    assert state_of(g) == state_of(eager)


@pytest.mark.parametrize("api", ["legacy", "python"])
def test_threads_that_share_a_generator_get_different_draws(api):
    @tenfuse.jit
    def program(g, out):
        for i in range(len(out)):
            out[i] = g.random()

    g, out, want = MAKERS[api](0), np.zeros((3, 200_000)), np.zeros(600_000)
    program(MAKERS[api](0), want)
    program(MAKERS[api](0), out[0])
    threads = [threading.Thread(target=program, args=(g, row)) for row in out]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(np.sort(out, None), np.sort(want))


def test_a_sampler_that_disagrees_with_the_library_is_not_used(monkeypatch):
    def exponential(g: object, scale: float) -> float:
        return np.nextafter(scale * continuous.standard_exponential(g), 0)

    monkeypatch.setattr(continuous, "exponential", exponential)
    agreement.agrees.cache_clear()
    try:
        follows(lambda g: g.exponential(2.0, 5), "legacy", host_calls=1)
    finally:
        agreement.agrees.cache_clear()


def test_nearly_every_layer_of_the_ziggurats_is_native():
    for start in (ziggurat.NORMAL_LIMITS, ziggurat.EXPONENTIAL_LIMITS):
        assert np.count_nonzero(ziggurat.tables()[start : start + 256]) == 255


@both
def test_a_choice_among_words(api):
    def program(g, n):
        x = 0
        for _ in range(n):
            step = g.choice(["up", "down", "stay"], p=[0.5, 0.3, 0.2])
            x += 1 if step == "up" else -1 if step == "down" else 0
        return x, repr(g.choice(("heads", "tails")))

    follows(program, api, (200,), (200,), host_calls=None)


@both
def test_a_built_engine_draws_natively_from_its_own_copy(api):
    def program(x):
        inner, pythons = np.random.default_rng(5), random.Random(5)
        for _ in range(50):
            x = x + g.normal() * inner.random() + pythons.randrange(5) + g.permutation(len(x))
        return x + pythons.gauss(0, 1)

    g, x = MAKERS[api](0), np.zeros(3)
    engine = tenfuse.build(program, x)
    first, clone = engine(x), engine.clone()
    assert_identical([first, engine(x)], [program(x), second := program(x)])
    assert_identical(clone(x), second)
    labels = " ".join(call.label for call in engine.program.host_calls)
    assert not any(name in labels for name in ("normal", "randrange", "permutation"))


def test_other_devices_ask_the_library(monkeypatch):
    def program(g, x):
        g.shuffle(x)
        return g.normal(x, 2), g.randint(0, 5, len(x)), g.choice(3, p=[0.2, 0.3, 0.5]), g.rand()

    def compile_on_host(graph, *args, **keywords):
        return compile_graph(call_routines_on_host(graph), *args, **keywords)

    monkeypatch.setattr(variants, "compile_graph", compile_on_host)
    follows(program, "legacy", (np.arange(5.0),), host_calls=5)


@pytest.mark.parametrize("target", ["x86-64-v4", "aarch64"])
def test_code_is_generated_for_other_processors(target):
    def program(x):
        legacy, g = np.random.RandomState(0), np.random.default_rng(0)
        return x + legacy.randn(len(x)) + g.gamma(2.0) + g.integers(9)

    engine = tenfuse.build(program, np.zeros(99), target=target)
    assert not any("gamma" in call.label for call in engine.program.host_calls)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_skipped_call_still_advances_a_generator_that_is_made_inside(make):
    @tenfuse.register_fake(opaque := lambda g: g.random())
    def _(g):
        return 0.0

    def program(start):
        g = make(0)
        return g.random(), opaque(g), g.random(), int(start[0]) * 2**10

    start = np.array([2**60])
    assert_identical(tenfuse.jit(program, strict=True)(start), program(start))
