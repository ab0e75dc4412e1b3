"""An engine's own copy of the state: cloning, resetting, saving, failing and exporting."""

import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support.engines import FOREIGN
from support.standalone import compile_c
from support.state import scheduled

import tenfuse
from tenfuse import Dim, RecompileWarning, fake
from tenfuse.api.export import export
from tenfuse.loopir.statements import Save, walk
from tenfuse.runtime import state

TABLE = np.arange(10.0)


class Log:
    """It fails on a number past the table only after it has changed its state."""

    def __init__(self):
        self.rows, self.calls = np.full((1, 1), 7.0), np.zeros(1)

    def __call__(self, x):
        self.calls += 1
        self.rows = np.concatenate([self.rows, x[:, None]])
        return self.rows[:, 0] + 0, self.calls[0] + TABLE[int(self.rows[-1, 0])] * 0


@cache
def _built(target=None):
    return tenfuse.build(Log(), fake(Dim("n"), np.float64), target=target)


@pytest.fixture
def engine():
    return _built().clone()


def call(engine, *numbers):
    rows, calls = engine(np.array(numbers, float))
    return rows.tolist(), calls


def test_a_clone_goes_its_own_way_and_resets_to_the_state_as_built(engine):
    assert [each.name for each in engine.inputs] == ["x"]
    call(engine, 1, 2)
    clone = engine.clone()
    assert call(engine, 3) == ([7, 1, 2, 3], 2) and call(clone, 4) == ([7, 1, 2, 4], 2)
    clone.reset()
    assert call(clone, 5) == ([7, 5], 1) and call(engine, 6) == ([7, 1, 2, 3, 6], 3)
    assert clone.program is engine.program


def test_an_engine_with_no_state_clones_and_resets():
    plain = tenfuse.build(np.negative, np.ones(2))
    plain.reset()
    assert plain.clone()(np.ones(2)).tolist() == [-1, -1]


def test_memory_doubles(engine, monkeypatch):
    sizes, regrown = [], state._regrown
    monkeypatch.setattr(state, "_regrown", lambda *a: sizes.append(a[1][0]) or regrown(*a))
    for _ in range(100):
        rows, _ = call(engine, 1)
    assert rows == [7] + [1] * 100 and sizes == [2, 3, 5, 9, 17, 33, 65]


def test_a_failed_call_leaves_the_state(engine):
    call(engine, 1)
    with pytest.raises(IndexError):
        call(engine, 2, 99)
    with pytest.raises(ValueError, match="must be float64"):
        engine(np.ones(2, int))
    with pytest.raises(MemoryError):
        engine.run(np.broadcast_to(1.0, 2**46))
    assert call(engine, 3) == ([7, 1, 3], 2)


@pytest.mark.parametrize("grows", [False, True])
def test_a_check_after_a_write_saves_only_the_new_row(grows):
    rows, at = np.ones((64, 64)), 0

    def lookup(x):
        nonlocal rows, at
        if grows:
            rows = np.concatenate([rows, x[None]])
        else:
            rows[at], at = x, at + 1
        return TABLE[int(np.tanh(rows @ x).max() * x[0])] + rows.sum()

    engine, x = tenfuse.build(lookup, np.ones(64)), np.full(64, 2.0)
    saves = [stmt for stmt in walk(scheduled(engine).body) if isinstance(stmt, Save)]
    assert any(save.address is not None for save in saves if save.log.argument.shape)
    with pytest.raises(IndexError):
        engine(x * 50)
    assert engine(x) == lookup(x)


def test_a_profile_leaves_the_state(engine):
    call(engine, 1)
    engine.profile(np.ones(3), runs=2)
    assert call(engine, 2) == ([7, 1, 2], 2)


def test_calls_take_turns(engine):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: call(engine, 1), range(200)))
    assert sorted((len(rows), calls) for rows, calls in results) == [
        (n + 1, n) for n in range(1, 201)
    ]


@pytest.mark.parametrize("way", ["file", "mapped", "pickle", "recompiled"])
def test_a_saved_engine_has_both_states(engine, way, tmp_path):
    call(engine, 1, 2)
    engine.save(path := tmp_path / "log.engine")
    if way == "pickle":
        loaded = pickle.loads(pickle.dumps(engine))
    elif way == "recompiled":
        tenfuse.load(path, target=FOREIGN).save(path)
        with pytest.warns(RecompileWarning):
            loaded = tenfuse.load(path)
    else:
        loaded = tenfuse.load(path, mapped=way == "mapped")
    with pytest.raises(IndexError):
        call(loaded, 99)
    assert call(loaded, 3) == ([7, 1, 2, 3], 2)
    loaded.reset()
    assert call(loaded, 4) == ([7, 4], 1)


def test_a_gpu_engine_keeps_state(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    engine = tenfuse.build(Log(), fake(Dim("n"), np.float64), device="cuda")
    call(engine, 1, 2)
    with pytest.raises(IndexError):
        call(engine, 99)
    assert call(engine, 3) == ([7, 1, 2, 3], 2)


def printed(engine, folder, source):
    export(engine, folder)
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "model"))
    (folder / "main.c").write_text(includes + source)
    return subprocess.check_output(compile_c(folder), cwd=folder, text=True).splitlines()


LOG = """
static void step(model_context *context, double value, int64_t count) {
    double *x = malloc(count * sizeof *x), calls, sum = 0;
    int64_t length;
    for (int64_t n = 0; n < count; n++) x[n] = value;
    if (model_extents(context, &count, &length)) exit(1);
    double *rows = malloc(length * sizeof *rows);
    if (model_run(context, x, &count, rows, &calls, &length)) puts("failed");
    else {
        for (int64_t n = 0; n < length; n++) sum += rows[n];
        printf("%d %g %g\\n", (int)length, sum, calls);
    }
    free(x), free(rows);
}

int main(void) {
    model_context *first = model_create("model.weights", 2);
    step(first, 2, 5000);
    step(first, 99, 1);
    model_context *second = model_clone(first);
    step(first, 3, 1);
    model_destroy(first);
    step(second, 4, 1);
    if (model_reset(second)) return 1;
    step(second, 5, 2);
    model_destroy(second);
    return 0;
}
"""

COLUMNS = """
int main(void) {
    model_context *context = model_create("model.weights", 1);
    double x[3] = {1, 2, 3}, y;
    for (int64_t n = 3; n > 0; n--) {
        if (model_run(context, x, &n, &y)) return 1;
        printf("%g\\n", y);
    }
    model_destroy(context);
    return 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_exported_c_keeps_state(engine, tmp_path):
    call(engine, 1)
    expected = ["5002 10008 2", "failed", "5003 10011 3", "5003 10012 3", "3 17 1"]
    assert printed(engine, tmp_path, LOG) == expected


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_state_may_grow_along_two_axes(tmp_path):
    table = np.ones((1, 2))

    def widen(x):
        nonlocal table
        table = np.pad(table, ((0, len(x)), (0, len(x))), constant_values=1) * x.sum()
        return table.sum()

    engine = tenfuse.build(widen, fake(Dim("n"), np.float64))
    lines, inputs = printed(engine, tmp_path, COLUMNS), [np.arange(1.0, n + 1) for n in (3, 2, 1)]
    assert [*map(float, lines)] == [*map(engine, inputs)] == [*map(widen, inputs)]
