"""A seeded slice of ONNX's node tests. `support.onnx_suite` runs them all."""

import random

import pytest
from support import onnx_suite
from support.sweep_log import Log

# Beside the slice, tests that once went wrong.
FOUND = [
    "test_attention_4d_gqa_scaled",
    "test_attention_4d_gqa_softcap",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal",
    "test_attention_23_fullymasked_qk_matmul_output_mode3_zero",
    "test_det_nd",
    "test_loop11",
    "test_nonmaxsuppression_two_classes",
    "test_nonmaxsuppression_limit_output_size",
]


@pytest.mark.parametrize("deployed", [False, True], ids=["as written", "symbolic sizes"])
def test_a_slice_passes_or_is_refused(deployed):
    names = [*random.Random(deployed).sample(list(onnx_suite.counted()), 60), *FOUND]
    records = onnx_suite.sweep(Log(), names, deployed).values()
    failures = [each for each in records if each["status"] != "pass"]
    assert [each for each in failures if each["status"] == "wrong" or each["name"] in FOUND] == []
    assert len(failures) <= 3, failures
