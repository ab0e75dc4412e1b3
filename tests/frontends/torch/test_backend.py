"""The entry point of `torch.compile`, its options, and a whole captured graph."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.torch_checks import (
    assert_like_eager,
    leniently,
)

ISONEUTRAL = Path(__file__).parents[4] / "shared/sources/isoneutral.py"


def test_the_entry_point_needs_no_import():
    program = "import torch; print(torch.compile(torch.neg, backend='tenfuse')(torch.ones(1)))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "tensor([-1.])\n", done.stderr


def test_an_unknown_option_is_an_error():
    with pytest.raises(Exception, match="unknown options \\['strikt'\\]"):
        leniently(lambda x: x + 1, options={"strikt": True})(torch.ones(2))


@pytest.mark.skipif(not ISONEUTRAL.exists(), reason="needs ../shared")
def test_the_captured_isoneutral_graph():
    spec = importlib.util.spec_from_file_location("isoneutral", ISONEUTRAL)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert_like_eager(module.load_forward(), lambda: module.make_inputs((11, 9, 26)))
