import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from typer.testing import CliRunner

import tenfuse
from tenfuse import Dim
from tenfuse.cli import app
from tenfuse.cli.trtexec.timing import percentile
from tenfuse.portable import graph_of

TABLE = np.random.default_rng(0).normal(size=(3, 4)).astype("f4")
QUICK = "--warmUp=0 --duration=0"


def write_model(path, table=TABLE):
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        lookup (int64[batch] ids, float[batch, 4] x) => (float[batch, 4] y) {
            rows = Gather(table, ids)
            y = Add(rows, x)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    model.graph.input[1].name = model.graph.node[1].input[1] = "x:0"
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("m.onnx")


def execute(line, verdict="PASSED"):
    result = CliRunner().invoke(app, ["exec", *shlex.split(line)], catch_exceptions=False)
    lines = result.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING ") and lines[-1].startswith(f"&&&& {verdict} "), (
        result.output
    )
    assert result.exit_code == (verdict == "FAILED")
    return result.output


def read(path):
    return json.loads(Path(path).read_text())


def test_the_report_has_the_lines_that_scripts_parse():
    built = execute("--onnx=m.onnx --saveEngine=m.engine --skipInference --useCudaGraph")
    assert "overriding shape to: 1x4" in built and "[W] --useCudaGraph has no meaning" in built
    assert "Throughput" not in built
    log = execute("--loadEngine=m.engine --dumpLayerInfo --warmUp=20 --duration=0.05 --dumpProfile")
    number, stamp = r"[\d.e+-]+", r"^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] "
    figures = ("min", "max", "mean", "median", *(rf"percentile\({n}%\)" for n in (90, 95, 99)))
    spread = ", ".join(f"{figure} = {number} ms" for figure in figures)
    for line in (
        *(f"=== {title} Options ===" for title in ("Model", "System", "Inference", "Reporting")),
        "=== Device Information ===",
        f"Engine deserialized in {number} sec.",
        f"Created execution context with device memory size: {number} MiB",
        "Using random values for input ids",
        "Output binding for y with dimensions 1x4 is created.",
        r"Layers:\n(k\d.*\n)+\nBindings:\nids\nx:0\ny",
        r"Warmup completed \d+ queries over 20 ms",
        f"Average on 10 runs - GPU latency: {number} ms - Host latency: .*",
        f"Throughput: {number} qps",
        *(f"{title}: {spread}" for title in ("Latency", "Enqueue Time", "GPU Compute Time")),
        *(f"{title} Latency: {spread}" for title in ("H2D", "D2H")),
        r"=== Profile \(\d+ iterations \) ===",
    ):
        assert re.search(f"{stamp}{line}$", log, re.MULTILINE), line
    assert float(re.search(f"Total Host Walltime: ({number}) s", log)[1]) >= 0.05


def test_ranges_files_and_exports():
    ids, x = np.array([2, 0, 1]), np.arange(12, dtype="f4").reshape(3, 4)
    ids.tofile("ids.bin")
    np.save("x.npy", x)
    execute(
        f"""--onnx=m.onnx --minShapes=ids:1 --optShapes=ids:2 --maxShapes=ids:8 --shapes=ids:3
        "--loadInputs=ids:ids.bin,'x:0':x.npy" --saveEngine=m.engine {QUICK} --iterations=7
        --infStreams=2 --exportTimes=t --exportProfile=p --exportOutput=o --exportLayerInfo=l"""
    )
    expected = (TABLE[ids] + x).ravel().tolist()
    assert read("o") == [{"name": "y", "dimensions": "3x4", "values": expected}]
    spans = (
        f"{edge}{part}Ms" for part in ("Enq", "H2d", "Compute", "D2h") for edge in ("start", "end")
    )
    assert list(read("t")[0]) == [*spans, "h2dMs", "computeMs", "d2hMs", "latencyMs"]
    count, *layers = read("p")
    assert len(read("t")) == count["count"] == 14
    assert list(layers[0]) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
    assert read("l") == {"Layers": [x["name"] for x in layers], "Bindings": ["ids", "x:0", "y"]}
    assert tenfuse.load("m.engine")(np.zeros(8, int), np.zeros((8, 4), "f4")).shape == (8, 4)
    assert "batch from 1 to 8" in execute("--loadEngine=m.engine --shapes=ids:9", "FAILED")
    log = execute(f"--loadEngine=m.engine {QUICK} --dumpLayerInfo --profilingVerbosity=detailed")
    assert re.search(r"^Name: k\d.*Inputs: \[.*x:0", log, re.MULTILINE)


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("--minShapes=ids:2 --optShapes=ids:3 --maxShapes=ids:8", Dim("batch", 2, 8, 3)),
        ("--optShapes=ids:3 --maxShapes=x:0:8x4", Dim("batch", 1, 8, 3)),
        ("--optShapes=x:0:3x4", Dim("batch", typical=3)),
        ("--minShapes=ids:2", Dim("batch", 2)),
        ("--maxShapes=ids:8", Dim("batch", 1, 8)),
    ],
)
def test_only_the_flags_for_limits_limit_a_size(flags, size):
    execute(f"--onnx=m.onnx {flags} {QUICK} --saveEngine=exec.engine")
    CliRunner().invoke(app, f"build m.onnx {flags} -o build.engine", catch_exceptions=False)
    for name in ("exec.engine", "build.engine"):
        assert [each.shape[0] for each in tenfuse.load(name).inputs] == [size, size]


@pytest.mark.parametrize(("flags", "size"), [("", Dim("batch", typical=1)), ("--shapes=ids:3", 3)])
def test_shapes_alone_fix_a_size_and_no_flag_leaves_it_open(flags, size):
    execute(f"--onnx=m.onnx {flags} --skipInference --saveEngine=m.engine")
    assert tenfuse.load("m.engine").inputs[1].shape == (size, 4)


def test_a_size_that_cannot_stay_open_is_fixed_with_a_warning():
    head = '<ir_version: 9, opset_import: ["" : 17]> g (float[n, 4] x) => (float[?] y)'
    onnx.save(parser.parse_model(f"{head} {{ s = Squeeze(x) y = Neg(s) }}"), "m.onnx")
    log = execute(f"--onnx=m.onnx {QUICK}")
    assert "are fixed" in log and "y with dimensions 4 is" in log


def test_random_indices_fit_a_table_of_one_row():
    write_model("one.onnx", TABLE[:1])
    assert "y: (64x4)" in execute(f"--onnx=one.onnx --shapes=ids:64 --dumpOutput {QUICK}")


def test_a_mismatch_fails():
    line = f"--shapes=ids:5 {QUICK} --saveEngine=m.engine"
    execute(f"--onnx=m.onnx {line} --compareOnnxRuntime --exportOutput=o")
    write_model("other.onnx", TABLE + np.float32(0.01))
    other = f"--loadEngine=m.engine --onnx=other.onnx {line} --compareOnnxRuntime"
    assert "[E] Output mismatch in y" in execute(other, "FAILED")
    execute(f"{other} --atol=0.02")
    reference = np.array(read("o")[0]["values"], "f4")
    reference.tofile("y.bin")
    execute(f"--loadEngine=m.engine {QUICK} --loadRefOutputs=y:y.bin")
    reference[3] = np.nan
    np.save("y.npy", reference.reshape(5, 4))
    assert "1 of 20" in execute(f"--loadEngine=m.engine {QUICK} --loadRefOutputs=y:y.npy", "FAILED")


def write_body(body, path="m.onnx"):
    head = '<ir_version: 9, opset_import: ["" : 17]> g (float[1000] x) => (float[1000] y)'
    onnx.save(parser.parse_model(f"{head} <float c = {{-22}}> {{ {body} }}"), path)


def against(x, reference):
    """The flags that check a copy of `x` against `reference`."""
    write_body("y = Identity(x)")
    for name, values in {"x": x, "y": reference}.items():
        np.broadcast_to(values, 1000).astype("f4").tofile(name)
    return f"--onnx=m.onnx {QUICK} --loadInputs=x:x --loadRefOutputs=y:y"


def but_five(value, rest=1):
    return np.where(np.arange(1000) < 5, value, rest)


@pytest.mark.parametrize(
    ("algorithm", "loss"),
    {
        "l0": 0.005,
        "l1": 4.995,
        "l2": 4990.005,
        "lInf": 999,
        "cos": 1 - 5995 / np.sqrt(1000 * 5000995),
    }.items(),
)
def test_each_loss_is_held_to_its_threshold(algorithm, loss):
    line = f"{against(1, but_five(1000))} --accuracyAlgorithm={algorithm} --accuracyThreshold"
    assert re.search(rf"tensor y \(\w+\): {loss:.6f}\n", execute(f"{line}={loss * 1.001}"))
    assert "[FAIL: >= threshold" in execute(f"{line}={loss * 0.999}", "FAILED")


def test_a_loss_that_equals_the_threshold_fails():
    execute(f"{against(1, but_five(2))} --accuracyThreshold=0.005", "FAILED")


def test_the_tolerances_for_files_are_trtexecs():
    execute(against(but_five(100, 0), but_five(100.001, 0.9e-5)))
    execute(against(but_five(100, 0), but_five(100.0011, 0)), "FAILED")
    line = against(but_five(100, 0), but_five(100, 1.1e-5))
    assert "995 of 1000" in execute(line, "FAILED")
    execute(f"{line} --atol=2e-5")


@pytest.mark.parametrize("algorithm", ["l0", "l1", "l2", "lInf", "cos"])
def test_no_nan_passes_and_an_infinity_matches_only_itself(algorithm):
    flags = f"--accuracyAlgorithm={algorithm} --accuracyThreshold"
    nan, inf = but_five(np.nan), but_five(np.inf)
    for x, reference in [(nan, 1), (1, nan), (nan, nan)]:
        assert "NaN" in execute(f"{against(x, reference)} {flags}=100", "FAILED")
    for x, reference in [(inf, 1), (1, inf), (but_five(-np.inf), inf)]:
        execute(f"{against(x, reference)} {flags}=0.001", "FAILED")
    execute(f"{against(inf, inf)} {flags}=0.001")


def test_every_pair_of_references_is_checked():
    against(1, 2)
    line = f"--onnx=m.onnx {QUICK} --accuracyThreshold=0.1"
    line += " --refPair={} --loadInputs=x:x --loadRefOutputs=y:{}"
    line += " --refPair={} --loadRefOutputs=y:{} --loadInputs=x:y"
    assert execute(line.format(0, "x", 1, "y")).count("Accuracy loss") == 2
    for pairs in [(0, "x", 1, "x"), (0, "y", 1, "y"), (1, "y", 0, "y")]:
        assert "Output mismatch in y" in execute(line.format(*pairs), "FAILED")
    assert "--refPair=1 needs both" in execute(line.format(0, "x", 2, "y"), "FAILED")
    assert "given twice" in execute(line.format(0, "x", 0, "y"), "FAILED")


def test_onnx_runtime_may_differ_by_rounding_and_no_more():
    write_body("t = Add(x, c)  y = Sigmoid(t)")
    execute(f"--onnx=m.onnx {QUICK} --compareOnnxRuntime")
    execute(f"{against(but_five(1e9, -0.5), but_five(1e9, -0.5))} --saveEngine=m.engine")
    write_body("y = Abs(x)")
    line = f"--loadEngine=m.engine --onnx=m.onnx {QUICK} --loadInputs=x:x --compareOnnxRuntime"
    assert "995 of 1000" in execute(line, "FAILED")


def test_flags_that_cannot_change_the_results_only_get_a_notice():
    formats = "--inputIOFormats=fp16:hwc8 --outputIOFormats=fp32:chw --exportOutput=o"
    log = execute(f"--onnx=m.onnx {QUICK} {formats} --sparsity=enable --profile=0 --int8")
    assert log.count("has no meaning") == 5
    log = execute("--onnx=m.onnx --skipInference --fp16 --layerPrecisions=norm:fp32")
    assert "keeps every layer" in log and "Precision: FP32\n" in log


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--onnx=m.onnx --accuracyAlgorithm=linf", "not one of l0, l1, l2, lInf, cos"),
        ("--onnx=m.onnx --accuracyAlgorithm=l1 --atol=1", "only for --accuracyAlgorithm=l0"),
        ("--onnx=m.onnx --accuracyAlgorithm=l1 --compareOnnxRuntime", "needs a positive"),
        ("--onnx=m.onnx --inputIOFormats=fp32:hwc --loadInputs=ids:plan", "in C order"),
        ("--onnx=m.onnx --outputIOFormats=chw,chw4 --dumpOutput", "in C order"),
        ("--onnx=m.onnx --sparsity=force --dumpOutput", "never pruned"),
        ("--onnx=m.onnx --loadEngine=plan --refitFromOnnx", "build again"),
        ("--onnx=m.onnx --batch=8", "give the batch in --shapes"),
        ("--onnx=m.onnx --warmup=5", "Unknown option: --warmup. Did you mean --warmUp?"),
        ("m.onnx", "Did you mean --onnx=m.onnx?"),
        ("--fp16", "Model missing"),
        ("--loadEngine=plan", "a TensorRT plan"),
        ("--onnx=m.onnx --percentile=101", "--percentile: '101' is not a number from 0 to 100"),
        ("--onnx=m.onnx --shapes=x:0:2x5", "input 'x:0' is batch x 4, not 2x5"),
        ("--onnx=m.onnx --shapes=idz:2", "no input 'idz'"),
        ("--onnx=m.onnx --minShapes=ids:4 --maxShapes=ids:2", "out of order"),
        ("--onnx=m.onnx --loadInputs=ids:plan", "plan has 12 bytes, but 'ids' takes 8"),
        ("--onnx=m.onnx --saveEngine=m.onnx", "cannot also be the output"),
    ],
)
def test_a_failure_says_why(line, message):
    Path("plan").write_bytes(b"ftrt" + bytes(8))
    assert message in execute(line, "FAILED")


def test_percentiles_are_chosen_as_trtexec_chooses_them():
    assert [percentile(range(28), each) for each in (0, 50, 90, 95, 99)] == [0, 13, 25, 26, 27]


@pytest.mark.parametrize("flag", ["", "--winograd"])
def test_winograds_convolution_is_used_on_request(flag):
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        layer (float[1, 32, 26, 26] x) => (float[1, 32, 24, 24] y) { y = Conv(x, w) }""")
    filters = np.resize(TABLE, (32, 32, 3, 3))
    model.graph.initializer.append(numpy_helper.from_array(filters, "w"))
    onnx.save(model, "layer.onnx")
    execute(f"--onnx=layer.onnx --saveEngine=exec.engine --skipInference {flag}")
    CliRunner().invoke(app, f"build layer.onnx -o build.engine {flag}", catch_exceptions=False)
    for name in ("exec.engine", "build.engine"):
        operators = [node.op.name for node in graph_of(tenfuse.load(name)).walk()]
        assert ("winograd_transform" in operators) == bool(flag)
