"""The cost model's decisions can be printed and overridden, and results stay right."""

import numpy as np
import pytest
import torch.nn.functional as F
from support.gpu_checks import assert_like_numpy, commands_of, engine_for, whole_numbers
from support.gpu_layers import checked, normal
from support.overrides import overriding

from tenfuse.runtime.cuda.plan import Launch

X = whole_numbers((70, 90), "f4")


def blocks_of(engine):
    return [launch.blocks for launch in commands_of(engine, Launch)]


@pytest.mark.parametrize(
    ("program", "settings", "blocks"),
    [
        (lambda x: x + 1, "tiling0.columns=2048", 4),
        (lambda x: x + 1, "tiling.warps=8", 25),
        (lambda x: x + 1, "gpu.multiprocessors=1", 13),
        (lambda x: x.T.copy(), "tiling0.rows=64 tiling0.columns=8", 2 * 9),
        (lambda x: x.sum(1), "tiling0.rows=32 tiling0.columns=16", 3),
        (lambda x: x.cumsum(1), "tiling0.rows=32 tiling0.columns=16", 3),
        (lambda x: x @ x[:40].T, "matmul0.rows=32 matmul0.columns=64 matmul0.depth=16", 3),
        (lambda x: x @ x[:40].T, "matmul0.rows=32 matmul0.columns=16 matmul.group_rows=2", 9),
    ],
)
def test_an_override_changes_the_tiles_and_not_the_result(program, settings, blocks):
    assert blocks_of(engine_for(program, X)) != [blocks]
    with overriding(settings):
        assert blocks_of(engine_for(program, X)) == [blocks]
        assert_like_numpy(program, X)


def test_attention_takes_other_tiles():
    arguments = [normal(1, 2, 70, 24) for _ in range(3)]
    with overriding("attention0.rows=16 attention0.keys=64"):
        assert blocks_of(checked(F.scaled_dot_product_attention, *arguments)) == [2 * 5]


def test_a_scan_is_split_into_chunks_again_and_again():
    x = whole_numbers(1000)
    with overriding("scans.chunk=8 launches.max_serial_scalars=0"):
        assert len(engine_for(lambda x: np.cumsum(x), x).kernels) == 5
        assert_like_numpy(lambda x: np.cumsum(x), x)


@pytest.mark.parametrize("setting", ["matmul0.rows=24", "matmul0.depth=8", "matmul0.warps=3"])
def test_a_tile_that_triton_cannot_take_is_refused(setting):
    with overriding(setting), pytest.raises(ValueError, match=f"{setting}, which is not possible"):
        engine_for(lambda x: x @ x.T, X)


def test_decisions_and_thresholds_are_printed(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TENFUSE_PASSES", "verify,decisions,thresholds")
    engine_for(lambda x: (x @ x.T).max(1), X)
    printed = capsys.readouterr().err
    for expected in ("matmul0: rows=", "tiling0: rows=", "gpu.multiprocessors=128"):
        assert f"tenfuse: {expected}" in printed
