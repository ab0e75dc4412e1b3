"""Decisions can be printed and overridden, and no override that is accepted changes an answer."""

import re
from random import Random

import numpy as np
import pytest

import tenfuse
from tenfuse.cost_model.cpu import CpuCostModel


def whole_numbers(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(float)


def stencil(x):
    t = np.exp(x / 4)
    return t[2:] - t[:-2], t.sum(axis=-1)


def planes(x):
    t = np.exp(x / 4)
    return t[:, 1:] - t[:, :-1]


def recurrences(x):
    for row in range(len(x)):
        for k in range(1, x.shape[1]):
            x[row, k] += x[row, k - 1] / 2
    return x


def attention(q, k, v):
    scores = q @ k.transpose(0, 2, 1) / 8
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


WEIGHTS = whole_numbers(70, 100)
PROGRAMS = {
    "stencil": ("tiling0", stencil, [(203, 67)]),
    "planes": ("tiling0", planes, [(5, 43, 130)]),
    "recurrences": ("loop0", recurrences, [(90, 400)]),
    "product": ("matmul0", lambda x, y: x @ y + 1, [(2, 53, 301), (301, 77)]),
    "transposed": ("matmul0", lambda x, y: x.T @ y, [(211, 95), (211, 77)]),
    "weights": ("matmul0", lambda x: x @ WEIGHTS, [(37, 70)]),
    "attention": ("attention0", attention, [(3, 45, 20), (3, 77, 20), (3, 77, 36)]),
    "fourier": ("fourier0", lambda x: np.fft.rfft(x).real, [(40, 256)]),
}


@pytest.fixture
def decided(monkeypatch, capsys):
    """Checks a program under some overrides, and returns the knobs that it printed."""

    def run(name, overrides=""):
        decision, function, shapes = PROGRAMS[name]
        monkeypatch.setenv("TENFUSE_PASSES", "verify,decisions")
        monkeypatch.setenv("TENFUSE_OVERRIDE", overrides)
        ours, theirs = ([whole_numbers(*shape) for shape in shapes] for _ in range(2))
        got, want = tenfuse.build(function, *ours)(*ours), function(*theirs)
        for a, b in zip(*(r if isinstance(r, tuple) else [r] for r in (got, want)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-12)
        (knobs,) = re.findall(rf"tenfuse: {decision}: ([^(]*)\(", capsys.readouterr().err)
        return {knob: int(value) for knob, value in re.findall(r"(\w+)=(\d+)", knobs)}

    return run


def test_every_knob_is_printed(decided):
    printed = {kind: set() for kind in CpuCostModel.knobs}
    for name, (decision, *_) in PROGRAMS.items():
        printed[decision[:-1]].update(decided(name))
    assert printed == {kind: set(knobs) for kind, knobs in CpuCostModel.knobs.items()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_override_is_obeyed_or_refused(decided, name, seed):
    random, decision = Random(f"{name}{seed}"), PROGRAMS[name][0]
    choices = {"parallel": [1] if seed else [0], "axes": [1, 2]}
    knobs = decided(name) if seed else ["parallel"]
    wanted = {knob: random.choice(choices.get(knob, [1, 2, 3, 5, 7])) for knob in knobs}
    while wanted:
        try:
            knobs = decided(name, " ".join(f"{decision}.{k}={n}" for k, n in wanted.items()))
        except ValueError as error:
            del wanted[re.search(r"\.(\w+)=\d+, which is not possible", str(error))[1]]
        else:
            break
    assert wanted and wanted.items() <= knobs.items()


def test_a_dependent_loop_cannot_be_made_parallel(monkeypatch):
    monkeypatch.setenv("TENFUSE_OVERRIDE", "loop0.parallel=0 loop1.parallel=1")
    with pytest.raises(ValueError, match=r"loop1.parallel=1, which is not possible for 399 trips"):
        tenfuse.build(recurrences, whole_numbers(90, 400))


def test_overrides_are_part_of_the_cache_key(monkeypatch):
    x = whole_numbers(300, 2000)
    usual = tenfuse.build(stencil, x).program
    monkeypatch.setenv("TENFUSE_OVERRIDE", "tiling0.parallel=0")
    assert usual.private_bytes and not tenfuse.build(stencil, x).program.private_bytes


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("fast", "'fast', which is not GROUP.NAME=NUMBER"),
        ("threads.min_wrok=0", "'threads.min_wrok'; choose one of min_work"),
        ("thread.min_work=0", "'thread'; choose one of cpu, lowering"),
        ("matmul0.rows=4", "'matmul0.rows'; choose one of tile_rows"),
        ("cpu.cores=2.5", "whole number for cpu.cores"),
    ],
)
def test_a_mistake_in_an_override_is_named(monkeypatch, override, message):
    monkeypatch.setenv("TENFUSE_OVERRIDE", override)
    with pytest.raises(ValueError, match=message):
        tenfuse.jit(stencil)(whole_numbers(4, 4))
