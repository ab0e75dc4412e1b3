"""Timing the tiles of a product."""

from support.gpu_checks import assert_like_numpy, commands_of, engine_for, whole_numbers

from tenfuse.backends import gpu
from tenfuse.backends.gpu import autotuning
from tenfuse.runtime.cuda.interpreter import InterpretedDevice
from tenfuse.runtime.cuda.plan import Launch


def test_the_fastest_tiles_win_and_are_remembered(monkeypatch, tmp_path):
    target, timed, time = gpu.resolve_target(None), [], autotuning.time_trial

    def rigged(device, trial, *code):
        assert time(device, trial, *code) > 0
        timed.append(trial.blocks)
        return -trial.blocks

    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    if not target.tuned_on:
        monkeypatch.setattr(gpu, "resolve_target", lambda _: target._replace(tuned_on="none"))
        monkeypatch.setattr(autotuning, "open_device", lambda _: InterpretedDevice())
    monkeypatch.setattr(autotuning, "time_trial", rigged)
    settings = "autotuning.min_work=0 autotuning.launches=1 autotuning.rounds=1"
    monkeypatch.setenv("TENFUSE_OVERRIDE", settings)
    x = whole_numbers((24, 24), "f4")
    for program in (lambda x: x @ x[::-1], lambda x: (x @ x[::-1], x.max())):
        assert_like_numpy(program, x)
        assert max(timed) in [step.blocks for step in commands_of(engine_for(program, x), Launch)]
        assert len(timed) == 4
