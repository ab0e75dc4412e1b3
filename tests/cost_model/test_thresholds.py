"""Thresholds follow from the hardware, and each states its unit."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

import tenfuse
from tenfuse import cost_model
from tenfuse.backends.description import Request
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.cost_model.hardware import Processor
from tenfuse.driver.pipeline import pipeline_for

AVX2 = Processor(vector_bytes=32, vector_registers=16)


@pytest.mark.parametrize(
    ("fact", "followers"),
    [
        ("l1_bytes", ["tiling.tile_bytes", "matmul.tile_row_bytes", "attention.score_bytes"]),
        ("l2_bytes", ["matmul.block_bytes", "attention.block_bytes", "tiling.max_row_bytes"]),
        ("l3_bytes", ["caches.far_bytes", "caches.min_nontemporal_bytes"]),
        ("cores", ["threads.max_matmul_shares", "threads.min_matmul_tasks", "threads.min_rows"]),
        ("vector_registers", ["fourier.max_radix"]),
        ("fma_latency", ["matmul.min_tile_sums", "attention.min_tile_sums"]),
    ],
)
def test_thresholds_follow_the_hardware(fact, followers):
    usual = CpuCostModel(AVX2, {}).thresholds()
    halved = CpuCostModel(AVX2, {"cpu": {fact: getattr(AVX2, fact) // 2}}).thresholds()
    assert [2 * halved[name] for name in followers] == [usual[name] for name in followers]


def test_many_cores_get_more_shares_of_a_product_with_few_rows(monkeypatch):
    graph = tenfuse.capture(np.matmul, np.ones((8, 1 << 16)), np.ones((1 << 16, 64)))

    def parts(cores):
        monkeypatch.setenv("TENFUSE_OVERRIDE", f"cpu.cores={cores}")
        pipeline = pipeline_for("cpu", "x86-64-v3")
        pipeline.schedule(Request(graph, None), pipeline.prepare(graph))
        return pipeline.costs.decisions[0].knobs["parts"]

    assert (parts(8), parts(64)) == (16, 128)


def test_every_threshold_has_a_unit_and_a_reason():
    checked = 0
    for path in Path(cost_model.__file__).parent.glob("*.py"):
        text = path.read_text()
        tree, lines = ast.parse(text), text.splitlines()
        groups = [node for node in tree.body if getattr(node, "name", "").endswith("Costs")]
        for node in (n for top in groups + [tree] * (path.stem == "fixed") for n in ast.walk(top)):
            if isinstance(node, ast.Assign) and re.match(r"self\.\w+ =|[A-Z]", ast.unparse(node)):
                above = "\n".join(line.strip() for line in lines[: node.lineno - 1])
                comment = re.search(r"(\n#.*)+$", above)
                assert comment and re.match(r"\n# [A-Z][a-z' ]+: \S", comment[0]), ast.unparse(node)
                checked += 1
    assert checked > 100
