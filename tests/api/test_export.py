import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.engines import X, layers, small_engine
from support.standalone import CAN_RUN_AARCH64, compile_c, exported

import tenfuse
from tenfuse.api.export import export

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

# Two models in one program; each is run from two threads at once, on a pool of two threads.
THREADS = """
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include "first.h"
#include "second.h"

static float x[FIRST_IN_X_COUNT], y[2][FIRST_OUT_OUTPUT0_COUNT];

static void *work(void *result) {
    first_context *one = first_create("first.weights", 2);
    second_context *other = second_create("second.weights", 2);
    for (int n = 0; n < 20; n++)
        if (first_run(one, x, result) || second_run(other, x, result)) return result;
    first_destroy(one), second_destroy(other), first_destroy(NULL);
    return NULL;
}

int main(void) {
    pthread_t thread;
    void *failed;
    for (int n = 0; n < FIRST_IN_X_COUNT; n++) x[n] = n % 7;
    if (first_create("first.weights", 0) || first_create("absent", 1)) return 1;
    pthread_create(&thread, NULL, work, y[1]);
    if (work(y[0]) || pthread_join(thread, &failed) || failed) return 2;
    int threads = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
    fwrite(y, sizeof y, 1, stdout);
    return threads < 3 ? 3 : 0;
}
"""


def test_a_c_program_runs_two_models_on_several_threads(tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.01, (256, 256)).astype("f4")
    x = (np.arange(256 * 256) % 7).reshape(256, 256).astype("f4")
    engine = tenfuse.build(lambda x: np.tanh(x @ weights), x)
    for name in ("first", "second"):
        export(engine, tmp_path, name)
    (tmp_path / "main.c").write_text(THREADS)
    subprocess.run(["cc", "main.c", "first.o", "second.o", "-pthread"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, env={})
    for result in np.frombuffer(printed, "f4").reshape(2, 256, 256):
        np.testing.assert_array_equal(result, engine(x))


def test_other_weights_are_refused(tmp_path):
    run, path = exported(small_engine(), tmp_path), tmp_path / "model.weights"
    np.testing.assert_allclose(run(X)[0], layers(X), rtol=1e-5, atol=1e-6)
    data = path.read_bytes()
    for other in (data[:-64], data[:999] + bytes([data[999] ^ 128]) + data[1000:], b""):
        path.write_bytes(other)
        with pytest.raises(RuntimeError, match="create: Invalid argument"):
            run(X)


def printed_by(folder, statements, target=None):
    """Runs C statements that have `model.h`, and gives their lines of output."""
    includes = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "model"))
    (folder / "main.c").write_text(f"{includes}int main(void) {{ {statements} }}")
    return subprocess.check_output(compile_c(folder, target), cwd=folder, text=True).splitlines()


@pytest.fixture(params=["host", "aarch64"])
def target(request):
    if request.param == "aarch64" and not CAN_RUN_AARCH64:
        pytest.skip("needs qemu-user and a cross compiler")
    return request.param


def test_a_context_outlives_its_weights_file_unless_it_is_mapped(tmp_path):
    weights = np.arange(1e6)
    export(tenfuse.build(lambda at: weights[at], np.array([0])), tmp_path)
    statements = """
        model_context *copied = model_create("model.weights", 1);
        model_context *mapped = model_create_mapped("model.weights", 1);
        int64_t at = 999999;
        double y;
        if (model_run(mapped, &at, &y) || system("grep -c model.weights /proc/$PPID/maps"))
            return 1;
        printf("%g\\n", y);
        model_destroy(mapped);
        fclose(fopen("model.weights", "w"));
        at -= 1;
        if (model_run(copied, &at, &y)) return 2;
        printf("%g\\n", y);"""
    assert printed_by(tmp_path, statements) == ["1", "999999", "999998"]


def test_bad_arguments_are_refused_before_anything_is_written(tmp_path):
    def step(x, table):
        x += table.sum()
        return x * 2

    x = tenfuse.fake((tenfuse.Dim("batch", max=8), 4), np.float32)
    table = tenfuse.fake((tenfuse.Dim("rows", min=3, max=5),), np.float32)
    export(tenfuse.build(step, x, table), tmp_path)
    in_range, overlap = "ValueError: {} must be from {} to {}", "is written overlaps another"
    calls = {
        **{f"c, x, t, S({n}, 3), y, &n": in_range.format("batch", 1, 8) for n in (9, 0, -1, 2**62)},
        **{f"c, x, t, S(8, {n}), y, &n": in_range.format("rows", 3, 5) for n in (2, 6, 2**32 + 3)},
        "c, x, t, S(8, 5), x, &n": overlap,
        "c, x, x + 31, S(8, 5), y, &n": overlap,
        "c, x, t, NULL, y, &n": "is NULL",
        "NULL, x, t, S(8, 5), y, &n": "is NULL",
    }
    statements = """
        #define S(...) (int64_t[]){__VA_ARGS__}
        model_context *c = model_create("model.weights", 1);
        float x[64] = {0}, *y = x + 32, t[] = {1, 1, 1, 1, 1};
        int64_t n = 0;"""
    statements += "".join(f"puts(model_error(model_run({call})));" for call in calls)
    statements += """
        for (int k = 0; k < 64; k++) if (x[k] || n) return 1;
        return model_run(c, x, t, S(1, 3), y, &n) || model_run(c, x, t, S(8, 5), y, &n)
            || y[0] != 16 || y[31] != 10;"""
    for line, message in zip(printed_by(tmp_path, statements), calls.values(), strict=True):
        assert message in line


def test_the_program_in_the_manual_runs(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/engines.md").read_text()
    weights = np.ones((64, 10), "f4")
    rows = tenfuse.fake((tenfuse.Dim("batch", max=256), 64), np.float32)
    export(tenfuse.build(lambda x: np.tanh(x @ weights), rows), tmp_path / "out")
    for program in re.findall("```c\n(.*?)```", manual, re.DOTALL)[:2]:
        (tmp_path / "main.c").write_text(program)
        subprocess.run(
            "cc main.c out/model.o -I out -pthread", shell=True, cwd=tmp_path, check=True
        )
        assert subprocess.check_output(["./a.out"], cwd=tmp_path, text=True) == "success\n"
    header = (tmp_path / "out/model.h").read_text()
    assert "MODEL_IN_X_COUNT 16384" in header and "MODEL_OUT_OUTPUT0_COUNT 2560" in header


def test_arrays_are_compact_and_may_be_empty(target, tmp_path):
    def step(grid, scale):
        grid *= scale
        return grid[:, 1:] - grid[:, :-1], grid.T @ grid, grid[grid > 1], scale.sum()

    rows, columns = tenfuse.Dim("rows", min=0), tenfuse.Dim("columns", min=2)
    examples = tenfuse.fake((rows, columns), np.float64), tenfuse.fake((columns,), np.float64)
    run = exported(tenfuse.build(step, *examples, target=target), tmp_path)
    assert "IN_GRID_COUNT" not in (tmp_path / "model.h").read_text()
    for shape in [(3, 5), (0, 2), (1, 2), (301, 130)]:
        grid, scale = np.random.default_rng(0).random(shape), np.arange(shape[1]) + 0.5
        copy = grid.copy()
        for got, want in zip(run(grid, scale), step(copy, scale), strict=True):
            np.testing.assert_allclose(got, want, 1e-12, strict=True)
        np.testing.assert_array_equal(grid, copy)


def test_extents_are_known_ahead_and_overlap_is_by_true_sizes(tmp_path):
    x = tenfuse.fake((tenfuse.Dim("n"), 2), np.float32)
    export(tenfuse.build(lambda x: (x[::2] + 1, x[x > 0]), x), tmp_path)
    statements = """
        model_context *c = model_create("model.weights", 1);
        float a[16] = {1, -1, 2, -2, 3, -3};
        int64_t n = 3, e[MODEL_OUT_EXTENTS_COUNT];
        if (model_extents(&n, e)) return 1;
        printf("%ld %ld\\n", e[0], e[1]);
        puts(model_error(model_run(c, a, &n, a + 6, a + 9, e)));
        puts(model_error(model_run(c, a, &n, a + 6, a + 10, e)));
        printf("%ld %ld %g %g\\n", e[0], e[1], a[8], a[12]);
        n = 0;
        puts(model_error(model_extents(&n, e)));
        n = INT64_MAX;
        puts(model_error(model_extents(&n, e)));"""
    ahead, overlap, fits, after, small, large = printed_by(tmp_path, statements)
    assert (ahead, fits, after) == ("2 6", "success", "2 3 4 3")
    assert "overlaps" in overlap and small == "ValueError: n must be at least 1"
    assert large.startswith("MemoryError")


def test_a_lack_of_scratch_is_a_status_and_the_context_stays_usable(tmp_path):
    def step(x):
        x += 1
        return np.sort((x[:, None, None] * x[:, None] + x).ravel())[-1]

    export(tenfuse.build(step, tenfuse.fake((tenfuse.Dim("n"),), np.float64)), tmp_path)
    statements = """
        model_context *c = model_create("model.weights", 1);
        double *x = calloc(1 << 22, sizeof *x), y = 0;
        for (int k = 0; k < 4; k++) {
            int64_t n = (int64_t[]){1 << 22, 1 << 14, 9, 2}[k];
            const char *outcome = model_error(model_run(c, x, &n, &y));
            printf("%.11s %g %g\\n", outcome, x[0], y);
        }"""
    refused, run = "MemoryError 0 0", ["success 1 2", "success 2 6"]
    assert printed_by(tmp_path, statements) == [refused, refused, *run]


def test_an_output_with_no_limit_is_lent_and_its_failure_is_undone(target, tmp_path):
    def step(counts, large):
        counts += 1
        large[counts[0]] += 1
        large[counts[0]] += 1
        return np.arange(counts[1] + large[1].astype(int)) * 2

    examples = np.array([0, 2]), tenfuse.fake((tenfuse.Dim("n"),), np.float32)
    export(tenfuse.build(step, *examples, target=target), tmp_path)
    statements = """
        model_context *c = model_create("model.weights", 1);
        int64_t n = 100000, length, *y = NULL;
        float *large = calloc(n, sizeof *large);
        if (model_extents(&n, &length) || length != -1) return 1;
        for (int k = 0; k < 3; k++) {
            int64_t counts[] = {0, (int64_t[]){2, 1L << 44, 999995}[k]};
            int status = model_run(c, counts, large, &n, &y, &length);
            printf("%.11s %ld %g ", model_error(status), counts[0], large[1]);
            printf("%ld\\n", status ? 0 : y[length - 1]);
        }
        puts(model_error(model_run(c, y, large, &n, &y, &length)));
        model_destroy(c);"""
    *runs, reused = printed_by(tmp_path, statements, target)
    assert runs == ["success 1 2 8", "MemoryError 0 2 0", "success 1 4 1999998"]
    assert "overlaps" in reused


def test_a_list_grows_and_keeps_its_contents(target, tmp_path):
    def history(x):
        states = []
        while x.max() > 1e-3:
            x *= 0.99
            states.append(x + 1)
        return np.array(states)

    any_length = tenfuse.fake((tenfuse.Dim("n"),), np.float64)
    run = exported(tenfuse.build(history, any_length, target=target), tmp_path)
    for length in (3, 1000):
        ours, theirs = np.linspace(0, 1, length), np.linspace(0, 1, length)
        np.testing.assert_array_equal(run(ours)[0], history(theirs), strict=True)
        np.testing.assert_array_equal(ours, theirs)


def test_a_general_engine_for_other_strides_takes_c_order(tmp_path):
    function, grid = (
        tenfuse.jit(lambda x: x[1:] - x[:-1].sum(axis=0)),
        np.arange(900.0).reshape(30, 30),
    )
    for n in range(3, 9):
        function(grid[::2, ::3].T[:n, : n + 2])
    engine = function.engine(grid[::2, ::3].T[:7, :11])
    assert any(variable.is_stride for variable in engine.program.variables)
    x = grid[:4, :6].copy()
    for pair in zip(exported(engine, tmp_path)(x), engine.flat_call(x), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_names_stay_text_and_checks_and_run_time_sizes_work(tmp_path):
    hostile = '*/ #error "\\\n??/ é'

    def pick(**arrays):
        x, at = arrays[hostile], arrays["int"]
        at += 1
        if x[0] < 0:
            raise ValueError(hostile + "{}")
        return {hostile: x[x > x[at[0]]], hostile.upper(): x.astype("c8")}

    x, at = np.arange(9.0), np.array([4])
    run = exported(tenfuse.build(pick, **{hostile: x, "int": at}), tmp_path)
    larger, same = run(x, at)
    assert (larger.tolist(), same.tolist(), at.tolist()) == ([6, 7, 8], x.tolist(), [5])
    with pytest.raises(RuntimeError) as caught:
        run(x - 1, at)
    assert str(caught.value) == f"1: ValueError: {hostile}{{}}"
    with pytest.raises(RuntimeError, match="IndexError: index _ is out of bounds"):
        run(x, at + 9)


def test_what_cannot_be_exported_is_explained(tmp_path):
    with pytest.raises(tenfuse.UnsupportedError, match=r"linalg\.svd, which needs Python"):
        export(tenfuse.build(lambda a: np.linalg.svdvals(a), np.eye(2)), tmp_path)
    with pytest.raises(ValueError, match="C identifier"):
        export(small_engine(), tmp_path, "../up")
