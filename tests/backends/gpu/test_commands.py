"""What the commands report of an engine for the GPU."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.gpu_checks import HAS_GPU
from typer.testing import CliRunner

import tenfuse
from tenfuse.cli import app


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.ones((40, 40), "f4")
    tenfuse.build(lambda x: np.tanh(x @ x).sum(0), x, precision="fp16").save("m.engine")


def output_of(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_exec_names_the_device_and_times_each_phase():
    output = output_of("exec --loadEngine=m.engine --warmUp=0 --duration=0 --exportTimes=t.json")
    assert f"Selected Device: {'NVIDIA' if HAS_GPU else 'interpreter'}" in output
    for phase in ("Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"):
        assert f"{phase}: min = " in output
    for query in json.loads(Path("t.json").read_text()):
        assert min(query["h2dMs"], query["computeMs"], query["d2hMs"]) > 0


def test_the_page_shows_each_kernel_in_triton():
    output_of("inspect m.engine --html m.html")
    assert "tl.store(" in Path("m.html").read_text()
