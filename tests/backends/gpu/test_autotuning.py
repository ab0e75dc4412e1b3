"""Timing the tiles of a product."""

import numpy as np
import pytest
from support.gpu_checks import assert_like_numpy, commands_of, engine_for, whole_numbers

import tenfuse
from tenfuse.backends import gpu
from tenfuse.backends.gpu import autotuning
from tenfuse.runtime.cuda.interpreter import InterpretedDevice
from tenfuse.runtime.cuda.plan import Launch


@pytest.fixture(autouse=True)
def timing_every_product(cuda_by_default, monkeypatch, tmp_path):
    target = gpu.resolve_target(None)
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    if not target.tuned_on:
        monkeypatch.setattr(gpu, "resolve_target", lambda _: target._replace(tuned_on="none"))
        monkeypatch.setattr(autotuning, "open_device", lambda _: InterpretedDevice())
    settings = "autotuning.min_work=0 autotuning.launches=1 autotuning.rounds=1"
    monkeypatch.setenv("TENFUSE_OVERRIDE", settings)


def test_the_fastest_tiles_win_and_are_remembered(monkeypatch):
    timed, time = [], autotuning.time_trial

    def rigged(device, trial, *code):
        assert time(device, trial, *code) > 0
        timed.append(trial.blocks)
        return -trial.blocks

    monkeypatch.setattr(autotuning, "time_trial", rigged)
    x = whole_numbers((24, 24), "f4")
    for program in (lambda x: x @ x[::-1], lambda x: (x @ x[::-1], x.max())):
        assert_like_numpy(program, x)
        assert max(timed) in [step.blocks for step in commands_of(engine_for(program, x), Launch)]
        assert len(timed) == 4


def test_a_product_of_any_size_is_timed_at_its_typical_one(monkeypatch):
    grids, time = [], autotuning.time_trial
    monkeypatch.setattr(
        autotuning, "time_trial", lambda *trial: grids.append(trial[1].blocks) or time(*trial)
    )
    w, x = whole_numbers((16, 16), "f4"), whole_numbers((70, 16), "f4")
    engine = tenfuse.build(np.matmul, tenfuse.fake((tenfuse.Dim("n", typical=32), 16), "f4"), w)
    assert sorted(grids) == [1, 2] and (engine(x, w) == x @ w).all()
