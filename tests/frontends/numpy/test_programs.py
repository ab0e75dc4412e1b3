"""Whole programs, each of which a compiler could get wrong without any error."""

import pytest
from support import numpy_cases
from support.eager import assert_same

import tenfuse


@pytest.mark.parametrize("name", [name for name in vars(numpy_cases) if name.startswith("case_")])
def test_case(name):
    (eager, make_theirs), (function, make_ours) = (vars(numpy_cases)[name]() for _ in range(2))
    compiled = tenfuse.jit(function, strict=True)
    for _ in range(3):
        ours, theirs = make_ours(), make_theirs()
        assert_same((compiled(*ours), ours), (eager(*theirs), theirs))
