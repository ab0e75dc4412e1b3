"""Timing, dumping and verifying the passes of each device."""

import re

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.description import Request
from tenfuse.driver import pipeline
from tenfuse.driver.pass_manager import VerifierError
from tenfuse.ir.graph import Graph


def add_to_tail(a, b):
    a[1:] += b


@pytest.fixture
def printed(monkeypatch, capsys):
    def compile_with(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        tenfuse.jit(add_to_tail, strict=True)(np.ones(1000), np.ones(999))
        return capsys.readouterr().err

    return compile_with


def test_a_dump_shows_the_loops_after_one_pass(printed):
    assert printed(TENFUSE_PASSES="dump=fuse_nests").splitlines() == [
        "tenfuse: after fuse_nests",
        "input0: float64[1000] strides [1]",
        "input1: float64[999] strides [1]",
        "map i0 < 999:",
        "  input0[i0 + 1] = add(input0[i0 + 1], input1[i0])",
    ]


def test_debugging_times_and_dumps_each_pass_even_of_a_cached_program(printed):
    assert not printed()
    text = printed(TENFUSE_DEBUG="1")
    timed = re.findall(r"tenfuse: (\w+) took", text)
    assert timed == re.findall(r"tenfuse: after (\w+)", text)
    assert timed[:2] == ["simplify", "remove_dead_code"] and timed[-1] == "plan_memory"
    assert {"lower", "fuse_nests", "slide_windows"} < set(timed)


def test_the_gpu_has_passes_of_its_own(monkeypatch, capsys):
    monkeypatch.setenv("TENFUSE_PASSES", "time")
    gpu = pipeline.pipeline_for("cuda", "sm_90")
    graph = gpu.prepare(tenfuse.capture(add_to_tail, np.ones(1000), np.ones(999)))
    gpu.schedule(Request(graph, None), graph)
    timed = set(re.findall(r"tenfuse: (\w+) took", capsys.readouterr().err))
    assert {"simplify", "lower", "fuse_epilogues"} < timed and "slide_windows" not in timed


def test_the_verifier_names_the_pass_that_broke_the_graph(printed, monkeypatch):
    def drop_a_node(graph):
        return Graph(graph.parameters, graph.nodes[1:], graph.results, graph.writes)

    monkeypatch.setattr(pipeline, "remove_dead_code", drop_a_node)
    with pytest.raises(VerifierError, match="after drop_a_node"):
        printed(TENFUSE_PASSES="verify,time")


def test_an_unknown_request_is_named(printed):
    with pytest.raises(ValueError, match="TENFUSE_PASSES has 'tiem'; choose from verify, time"):
        printed(TENFUSE_PASSES="tiem")
