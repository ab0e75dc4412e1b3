"""What building and running need, and the errors when it is missing."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.gpu_checks import engine_for, needs_gpu

import tenfuse


@pytest.mark.parametrize("target", ["sm_70", "x86-64-v3", "sm_9x"])
def test_a_wrong_target_is_named(target):
    with pytest.raises(ValueError, match=f'from "sm_80" on, not {target!r}'):
        engine_for(lambda x: -x, np.zeros(3), target=target)


def last_error_line(script, **environment):
    inherited = {name: text for name, text in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


CALL = "import numpy as np, tenfuse; tenfuse.jit(np.negative, device='cuda')(np.ones(3))"


def test_no_gpu_is_one_clear_error():
    line = last_error_line(CALL, CUDA_VISIBLE_DEVICES="")
    assert line.endswith(
        'EngineError: device="cuda" needs an NVIDIA GPU and its driver; found none'
    )


@pytest.mark.parametrize("missing", ["cuda", "triton"])
def test_a_missing_extra_is_one_clear_error(missing):
    line = last_error_line(f"import sys; sys.modules[{missing!r}] = None; {CALL}")
    assert line.endswith(
        'EngineError: device="cuda" needs the gpu extra: pip install "tenfuse[gpu]"'
    )


@needs_gpu
def test_running_needs_neither_torch_nor_triton(tmp_path):
    path = tmp_path / "program"
    path.write_bytes(tenfuse.runtime.to_bytes(engine_for(lambda x: -x, np.zeros(2)).program))
    script = f"""
import sys, pathlib, numpy
sys.modules.update(torch=None, triton=None)
from tenfuse.runtime import Engine, from_bytes
sys.exit(str(Engine(from_bytes(pathlib.Path({str(path)!r}).read_bytes()))(numpy.ones(2))))
"""
    assert last_error_line(script) == "[-1. -1.]"
