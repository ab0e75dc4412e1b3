import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from support.engines import FOREIGN, X, layers, small_engine
from typer.testing import CliRunner

import tenfuse
from tenfuse import Dim
from tenfuse.cli import app
from tenfuse.cli.inspection import samples

PROGRAMS = """
import numpy as np

def step(grid, rate):
    grid[1:] += rate * grid[:-1]
    return {"file": grid.sum()}

def make():
    return step, (np.ones(5), 0.5)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    small_engine().save("small.engine")
    np.save("x.npy", X)


def command(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("name", ["build", "run", "inspect", "export", "exec"])
def test_help_shows_examples(name):
    assert f"  tenfuse {name} " in command(f"{name} --help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(
    "model", ["make", *(f"step grid={n}:float64 rate=scalar:float64" for n in ("2..9", "2..@3"))]
)
def test_a_python_function_is_built_and_run(model):
    Path("heat.py").write_text(PROGRAMS)
    built = json.loads(command(f"build heat.py:{model} -o heat.engine --json").stdout)
    assert [(each["name"], each["written"]) for each in built["inputs"]] == [
        ("grid", True),
        ("rate", False),
    ]
    np.save("grid.npy", np.ones(5))
    command("run heat.engine grid=grid.npy rate=2 -o out.npz")
    assert {name: x.tolist() for name, x in np.load("out.npz").items()} == {
        "file": 13,
        "grid": [1, 3, 3, 3, 3],
    }


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "odd.npy", "x.npz", "wide.npy --cast"])
def test_inputs_are_read_as_people_save_them(given):
    np.save("odd.npy", np.asfortranarray(X).astype(">f4"))
    np.save("wide.npy", X.astype("f8"))
    np.savez_compressed("x.npz", x=X, label=3)
    command(f"run small.engine {given} -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), layers(X), atol=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.engine", "absent.engine: No such file"),
        ("run x.npy", "x.npy is not a tenfuse engine"),
        ("run small.engine", "missing inputs: ['x']"),
        ("run small.engine y=x.npy", "no input 'y', only ['x']"),
        ("run small.engine x=short.npy", "'x' must be float32 of shape (8, 32)"),
        ("run small.engine x=objects.npy", "cannot read objects.npy"),
        ("run small.engine x.npy -o small.engine", "cannot also be the output"),
        ("inspect small.engine --html nowhere/a.html", "there is no folder nowhere"),
        ("build absent.onnx -o a", "absent.onnx: No such file"),
        ("build x.npy -o a", "not a model file"),
        ("build heat.py:nothing -o a", "heat.py has no 'nothing'"),
        ("build heat.py:make -o a --target z80", "unknown CPU target 'z80'"),
        ("export small.engine -o x.npy", "x.npy: File exists"),
    ],
)
def test_a_failure_is_one_clear_line(line, message):
    np.save("short.npy", X[1:])
    np.save("objects.npy", np.array([None]))
    Path("heat.py").write_text(PROGRAMS)
    [printed] = command(line, status=1).output.splitlines()
    assert printed.startswith("error: ") and message in printed


def test_inspect_measures_each_kernel_and_describes_memory():
    report = json.loads(command("inspect small.engine --json").stdout)
    assert [each["name"] for each in report["kernels"]] == [k.name for k in small_engine().kernels]
    assert sum(each["share"] for each in report["kernels"]) == pytest.approx(1)
    assert sum(each["flops"] for each in report["kernels"]) >= 2 * 8 * 64 * (32 + 5)
    assert {"input", "output", "constant"} <= {b["space"] for b in report["memory"]["buffers"]}
    text = command("inspect small.engine").stdout
    assert "x: float32 8x32" in text and "engines.py:" in text and "ms in all" in text


def inspected(function, *shape, more=""):
    tenfuse.build(function, tenfuse.fake(shape, "f4")).save("any.engine")
    return json.loads(command(f"inspect any.engine --json {more}").stdout)


@pytest.mark.parametrize(
    ("dim", "given", "rows"),
    [(Dim("n", max=99), "", 99), (Dim("n", typical=77), "", 77), (Dim("n"), "x.npy", 8)],
)
def test_sizes_that_vary_are_profiled_at_typical_ones_unless_given(dim, given, rows):
    report = inspected(layers, dim, 32, more=given)
    assert report["profile"]["input_shapes"] == {"x": [rows, 32]} and report["sizes"] == {"n": rows}
    assert all(kernel["flops_per_second"] for kernel in report["kernels"])
    assert 1 <= sum(k["flops"] for k in report["kernels"]) / (2 * rows * 64 * (32 + 5)) < 1.2
    assert [rows, 5] in [each["shape"] for each in report["memory"]["buffers"]]


def patches(x):
    return x.reshape(len(x), x.shape[1] // 14, 14, x.shape[2] // 7, 7).max(axis=(2, 4))


def positions(x):
    return x + np.ones((40, 3), "f4")[np.arange(x.shape[1])]


def exact(x):
    return x + np.ones((1, 48_001, 3), "f4")


def large_window(x):
    return np.lib.stride_tricks.sliding_window_view(x, 300, axis=1)[:, ::300].sum(-1)


@pytest.mark.parametrize(
    ("function", "last"),
    [(patches, Dim("w")), (positions, 3), (exact, 3), (large_window, Dim("w"))],
)
def test_inspect_finds_sizes_that_the_model_accepts(function, last):
    report = inspected(function, Dim("batch"), Dim("h", min=2), last)
    shape = report["profile"]["input_shapes"]["x"]
    assert shape[1] > 16 and len(function(np.ones(shape, "f4"))) == shape[0]


def test_inspect_stops_at_a_size_that_is_still_quick(monkeypatch):
    monkeypatch.setattr(samples, "seconds_of", lambda _, inputs: len(inputs[0]) ** 2 / 2**20)
    assert inspected(np.tanh, Dim("n"))["sizes"] == {"n": 1024}


def test_sizes_are_shown_by_name_and_the_heap_is_reported():
    def spread(x):
        return x[:, 1:] * 2, x[x > 0], np.sort(np.sin(np.arange(int(x[0, 0] + 9))))[0]

    shape = Dim("batch", typical=2), Dim("n", 2, 9)
    report = inspected(spread, *shape, more="--html a.html")
    assert [each["shape"] for each in report["outputs"]] == [["batch", "n - 1"], [None], []]
    text = command("inspect any.engine").stdout
    for part in ("batch x (n - 1)", "batch: 1 or more, typically 2", "n: 2 to 9", "The heap gives"):
        assert (
            part in text and part.removeprefix("batch: ").removeprefix("n: ") in Page("a.html").text
        )
    assert "Loops" in Page("a.html").text


def test_each_run_starts_from_the_saved_state():
    class Recorder:
        seen = np.zeros((0, 3), "f4")

        def __call__(self, x):
            self.seen = np.concatenate([self.seen, x])
            if len(self.seen) > 70:
                raise ValueError("too many rows")
            return self.seen * 2

    report = inspected(Recorder(), Dim("n"), 3, more="--html a.html")
    assert report["profile"]["input_shapes"] == {"x": [64, 3]} and report["state_bytes"]
    log = command("exec --loadEngine=any.engine --shapes=x:50x3 --warmUp=0 --duration=0").stdout
    assert "output0 with dimensions 50x3" in log


def test_a_kernel_is_named_for_its_product_and_lists_only_its_own_lines():
    def two_steps(a, b):
        first = np.sort(a * 3)
        return first, (b @ b + 1) * 3 + 2

    kernels = tenfuse.build(two_steps, np.ones(9), np.ones((64, 64))).kernels
    [product] = [kernel for kernel in kernels if "matmul" in kernel.operators]
    assert product.name.split("_")[1] == "matmul"
    assert [source.line for source in product.sources] == [two_steps.__code__.co_firstlineno + 2]


def test_an_engine_for_another_machine_is_shown_as_it_is():
    small_engine(FOREIGN).save("far.engine")
    result = command("inspect far.engine --json --html far.html")
    assert json.loads(result.stdout)["target"] == FOREIGN and "no profile" in result.stderr
    assert "Loops" in Path("far.html").read_text()
    assert "warning: far.engine: " in command("run far.engine x.npy").stderr


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for key, value in attributes if key in ("href", "src")}

    def handle_data(self, data):
        self.text += data


def test_the_page_is_whole_and_names_stay_text():
    name = '"></svg><script>alert(1)</script>\n\x1b[2J'

    def spread(**named):
        return {name: np.tanh(named[name] @ named[name]).std(axis=0)}  # <img src=x>

    tenfuse.build(spread, **{name: np.ones((200, 200))}).save("a.engine")
    command("inspect a.engine --html a.html")
    page = Page("a.html")
    assert not page.tags & {"script", "img", "link"} and all(x[0] == "#" for x in page.links)
    for part in (name, "# <img src=x>", "Roofline", "Arena", "Fused graph", "define internal"):
        assert part in page.text
    assert "\x1b" not in command("inspect a.engine --no-profile").stdout


def test_export_names_its_files_after_the_engine():
    Path("small.engine").rename("2-net.engine")
    files = json.loads(command("export 2-net.engine -o out --json").stdout)["files"]
    assert files == [f"out/model_2_net.{suffix}" for suffix in ("o", "h", "weights")]
    assert "model_2_net_run(" in Path(files[1]).read_text()
