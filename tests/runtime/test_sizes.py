"""Engines whose arrays take the sizes that they have."""

import numpy as np
import pytest
from support.native_programs import run_python

import tenfuse
from tenfuse import Dim, fake
from tenfuse.runtime import formulas, heap

N, M = Dim("n"), Dim("m")
VECTOR, MATRIX = fake((N,), np.float64), fake((N, M), np.float64)


def centred(x):
    kept = np.tanh(x)
    return kept - kept.mean(axis=0)


def test_a_dim_with_no_max_has_no_limit():
    engine = tenfuse.build(lambda x: x.sum(), fake((N,), np.int8))
    assert engine.inputs[0].shape[0].max is None
    assert engine(np.ones(5_000_000, np.int8)) == 5_000_000


def test_scratch_follows_the_latest_call():
    general = tenfuse.build(centred, MATRIX)
    for shape in [(300, 200), (900, 1000), (400, 70)]:
        x = np.random.default_rng(0).normal(size=shape)
        np.testing.assert_allclose(general(x), centred(x), atol=1e-12)
        assert x.nbytes <= general.scratch_bytes <= 1.25 * tenfuse.build(centred, x).scratch_bytes


def test_an_argument_is_read_and_written_where_it_lies():
    def step(x):
        x += 1

    x, engine = np.zeros((3, 5)), tenfuse.build(step, MATRIX)
    engine(x)
    assert (x == 1).all() and engine.scratch_bytes == 0
    (workspace,) = engine._executor.workspaces.values()
    assert workspace.loan.slots[0] == x.ctypes.data


def test_written_arguments_are_told_apart_at_their_true_sizes():
    def add(x, y):
        x += y

    engine, whole = tenfuse.build(add, VECTOR, VECTOR), np.arange(8.0)
    engine(whole[:4], whole[4:])
    assert whole.tolist() == [4, 6, 8, 10, 4, 5, 6, 7]
    with pytest.raises(ValueError, match="shares memory"):
        engine(whole[:5], whole[3:])


def test_outputs_name_their_sizes():
    engine = tenfuse.build(lambda x: (x[1:], x.T * 2, x[x > 0]), MATRIX)
    assert [each.shape for each in engine.outputs] == [("n - 1", M), (M, N), (None,)]


def test_a_result_sized_by_data_owns_just_its_elements():
    result = tenfuse.build(lambda x: x[x > 0], MATRIX)(np.eye(300))
    assert result.shape == (300,) and result.flags.owndata


def pairs(counts, x):
    counts += 1
    return np.sort(x[:, None] * x, axis=1)[:, 0]


def pairs_of_some(counts, x):
    counts += 1
    kept = x[x > 0]
    return np.sort(kept[:, None] * kept, axis=1)[:, 0]


def too_large_a_result(counts, x):
    counts += 1
    return x[:, None] * x


def past_64_bits(counts, x):
    counts += 1
    return x[:, None, None] * x[:, None] * x


@pytest.mark.parametrize("program", [pairs, pairs_of_some, too_large_a_result, past_64_bits])
def test_too_large_a_size_raises_before_an_argument_is_written(program):
    engine, counts = tenfuse.build(program, fake((M,), np.int64), VECTOR), np.zeros(5000, np.int64)
    with pytest.raises(MemoryError):
        engine(counts, np.ones(4_000_000))
    assert not counts.any()
    x = np.array([1.0, -2.0, 3.0])
    np.testing.assert_array_equal(engine(counts, x), program(np.zeros(1), x))
    assert (counts == 1).all()


def test_a_size_from_data_takes_only_its_own_memory():
    x = np.zeros(1_000_000)
    x[::10_000] = np.arange(1.0, 101.0)
    engine = tenfuse.build(pairs_of_some, np.zeros(1), x)
    np.testing.assert_array_equal(engine(np.zeros(1), x), pairs_of_some(np.zeros(1), x))
    assert engine.scratch_bytes < 16 * x.nbytes


def test_a_power_of_a_size_never_wraps_round():
    engine = tenfuse.build(lambda x: len(x) ** 3, fake((N,), np.int8))
    assert engine(np.empty(2_000_000, np.int8)) == 2_000_000**3
    with pytest.raises(MemoryError, match="64 bits"):
        engine(np.empty(3_000_000, np.int8))


def test_engines_share_their_scratch():
    heap.idle.clear()
    x = np.ones((500, 400))
    engines = [tenfuse.build(centred, x[k:]) for k in range(4)]
    for k, engine in enumerate(engines):
        engine(x[k:])
    (memory,) = heap.idle
    assert sum(map(len, memory.blocks.values())) < 2 * engines[0].scratch_bytes


def test_scratch_that_is_no_longer_needed_is_freed(monkeypatch):
    monkeypatch.setattr(heap, "_KEPT_SECONDS", 0)
    heap.idle.clear()
    engine = tenfuse.build(centred, MATRIX)
    engine(np.ones((3000, 2000)))
    assert heap.idle[0].is_large
    engine(np.ones((3, 2)))
    assert not heap.idle[0].is_large


def test_a_general_engine_reserves_no_address_space():
    source = """
        import resource, numpy as np, tenfuse
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        x = tenfuse.fake((tenfuse.Dim("a"), tenfuse.Dim("b"), tenfuse.Dim("c")), np.float64)
        print(tenfuse.build(np.sort, x)(np.ones((2, 3, 4))).sum())
    """
    assert run_python(source, OPENBLAS_NUM_THREADS="1") == "24.0"


def test_a_typical_size_must_be_in_range():
    with pytest.raises(ValueError, match="cannot be typical"):
        Dim("n", max=8, typical=9)


def test_a_formula_means_the_same_however_it_is_run():
    formula = ["+", ["+", ["//", ["+", "a", 3], "b"], ["*", -2, ["min", "a", "b"]]], -1]
    assert formulas.text(formula, {"a": "n"}) == "(n + 3) // b - 2 * min(n, b) - 1"
    for a, b in [(7, 2), (0, 0), (1, 9)]:
        want = (a + 3) // max(b, 1) - 2 * min(a, b) - 1
        assert formulas.evaluate(formula, {"a": a, "b": b}) == want
        assert formulas.as_function(["a", "b"], (formula,))(a, b) == (want,)
