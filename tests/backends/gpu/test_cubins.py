"""Cubins are built with no GPU, and fit the plan that launches them."""

import re
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
import torch
from support.gpu_checks import HAS_GPU, commands_of, engine_for, thinned, thorough
from support.graphs import Builder

import tenfuse
from tenfuse.backends.gpu import assembly
from tenfuse.driver.compiler import compile_graph
from tenfuse.examples import isoneutral
from tenfuse.ir.dtypes import BFLOAT16
from tenfuse.ops import MatMul
from tenfuse.runtime.cuda import plan

TARGETS = pytest.mark.parametrize("target", thinned(["sm_90", "sm_86"], 2))


@pytest.fixture
def ptx(monkeypatch, tmp_path):
    """The PTX of each kernel that the test builds, by name."""
    texts, assemble = {}, assembly.assemble

    def keeping(kernel, name, architecture):
        compiled = assemble(kernel, name, architecture)
        texts[name] = compiled.asm["ptx"]
        return compiled

    monkeypatch.setattr(assembly, "assemble", keeping)
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path))
    return texts


def assert_launches_fit(engine, ptx):
    program, launches = engine.program, commands_of(engine, plan.Launch)
    functions = plan.LaunchPlan.from_json(program.support).functions
    assert launches
    for launch in launches:
        function = functions[launch.function]
        text = ptx[function.name]
        signature = re.search(rf"\.entry {function.name}\((.*?)\)", text, re.DOTALL)[1]
        widths = re.findall(r"\.param \.[a-z](\d+)", signature)
        assert widths == ["64"] * (len(launch.slots) + plan.SCRATCH_POINTERS)
        assert re.search(r"\.reqntid (\d+)", text)[1] == str(function.threads)
        assert f".target {program.target}" in text
        assert not re.search(r"\.[su]16x2", text)
        assert program.code[function.start : function.stop].startswith(b"\x7fELF")
        assert function.shared_bytes <= 1024 * (227 if program.target == "sm_90" else 99)


@thorough
@TARGETS
def test_full_size_isoneutral_mixing(target, ptx, monkeypatch):
    monkeypatch.setenv("TENFUSE_TARGET", target)
    compiled = tenfuse.jit(isoneutral.isoneutral_mixing, strict=True, device="cuda")
    assert_launches_fit(compiled.engine(*isoneutral.make_inputs((204, 204, 26))), ptx)


@thorough
@pytest.mark.skipif(HAS_GPU, reason="the benchmark builds it for the GPU at hand")
@TARGETS
def test_full_size_demucs(target, ptx):
    model, inputs = run_path(str(Path(__file__).parents[3] / "benchmarks/models.py"))["demucs"]()
    engine = tenfuse.build(model, *inputs, target=target, precision="fp16")
    assert_launches_fit(engine, ptx)
    layers = [k for k in engine.kernels if {"convolution", "matmul", "attention"} & {*k.operators}]
    products = [ptx[kernel.name] for kernel in layers if kernel.name in ptx]
    assert len(products) > 50
    assert all(re.search(r"wgmma\.mma_async|mma\.sync", text) for text in products)


@TARGETS
def test_sizes_checks_scans_and_scatters(target, ptx):
    def program(a, at, n):
        a[at] = np.cumsum(a[:n]).max()
        return a[a > 0]

    engine = engine_for(program, np.zeros(20000), np.zeros(3000, int), 7, target=target)
    assert_launches_fit(engine, ptx)


def any_size(*shape, dtype="f4"):
    return tenfuse.fake(tuple(tenfuse.Dim(n) if isinstance(n, str) else n for n in shape), dtype)


@TARGETS
def test_a_transformer_layer_for_any_size(target, ptx):
    layer = torch.nn.TransformerEncoderLayer(128, 2, 256, batch_first=True).eval()
    engine = tenfuse.build(layer, any_size("batch", "tokens", 128), target=target, precision="fp16")
    assert_launches_fit(engine, ptx)
    heavy = [k.name for k in engine.kernels if {"matmul", "attention"} & {*k.operators}]
    assert len(heavy) == 5
    assert all("mma" in ptx[name] and "cp.async" in ptx[name] for name in heavy)


@TARGETS
def test_sorts_scans_and_sizes_from_data_for_any_size(target, ptx):
    def program(a, at):
        a[at] = np.cumsum(a).max()
        chosen = np.sort(a[a > 0])
        table = chosen[:, None] * chosen
        return table @ table

    engine = tenfuse.build(program, any_size("n"), any_size("m", dtype=int), target=target)
    assert_launches_fit(engine, ptx)


def test_a_loop_that_appends(ptx):
    def halvings(start):
        x, found = float(start), []
        while x > 1:
            found.append(x := x / 2)
        return np.array(found)

    assert_launches_fit(tenfuse.build(halvings, np.array(9.0), target="sm_80"), ptx)


@pytest.mark.parametrize(("columns", "has_vectors"), [(768, True), ("columns", False)])
def test_only_rows_of_a_known_length_are_read_as_vectors(columns, has_vectors, ptx):
    tenfuse.build(lambda x: x[1:] + x[:-1], any_size("rows", columns), target="sm_90")
    (text,) = ptx.values()
    assert ("ld.global.v" in text) == has_vectors
    assert not re.search(r"\b(div|rem)\.", text) and "mul.wide.u32" in text


@TARGETS
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16], ids=str)
def test_products_of_halves_use_tensor_cores(target, dtype, ptx):
    b = Builder()
    graph = b.returning(b(MatMul(), *(b.parameter((2048, 2048), dtype) for _ in range(2))))
    assert_launches_fit(compile_graph(graph, target=target), ptx)
    instruction = "wgmma.mma_async" if target == "sm_90" else "mma.sync"
    assert any(instruction in text for text in ptx.values())


def test_a_product_that_rounds_its_operand_fits_in_shared_memory(ptx):
    a, w = np.zeros((16384, 512), "f4"), np.zeros((512, 40), "f4")
    engine = tenfuse.build(lambda a, w: a @ w, a, w, target="sm_86", precision="fp16")
    assert_launches_fit(engine, ptx)


@thorough
@TARGETS
@pytest.mark.parametrize("precision", [None, "tf32", "fp16", "bf16"])
def test_the_widest_attention(target, precision, ptx):
    q, bias = (torch.zeros(1, 2, 512, width) for width in (128, 512))
    attend = torch.nn.functional.scaled_dot_product_attention
    engine = tenfuse.build(attend, q, q + 1, q + 2, bias, target=target, precision=precision)
    assert_launches_fit(engine, ptx)
    assert any("mma" in text for text in ptx.values()) == bool(precision)


def test_pointwise_code_is_exact_and_moves_whole_vectors(ptx):
    x = np.zeros(1 << 20, "f4")
    engine_for(lambda a, b: np.sqrt(a * b + a) / b, x, x.copy(), target="sm_90")
    (text,) = ptx.values()
    assert all(part in text for part in ("div.rn.f32", "sqrt.rn.f32", "ld.global.v4"))
    assert not re.search(r"\.ftz|fma\.|\.approx", text)


def test_paired_indices_which_ptxas_gets_wrong_are_taken_apart(ptx):
    x, w = torch.randint(-3, 4, (32, 336, 192)).half(), torch.randint(-1, 2, (24, 192, 3)).float()

    def layer(x):
        return torch.nn.functional.conv1d(x.float().mT, w, padding=1).mT

    engine = tenfuse.build(layer, x, target="sm_90", precision="fp16")
    assert_launches_fit(engine, ptx)
    if HAS_GPU and torch.cuda.get_device_capability() == (9, 0):
        np.testing.assert_array_equal(engine(x.numpy()), layer(x))


def test_a_long_body_loads_before_it_computes(ptx):
    def stencil(x):
        return sum(np.tanh(x[k : k - 12] / x[k + 1 : k - 11]) * (k + 2) for k in range(11))

    engine_for(stencil, np.zeros(1 << 16), target="sm_90")
    (text,) = ptx.values()
    assert text.rindex("ld.global") < text.index("div.rn.f64")
