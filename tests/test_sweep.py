"""The benchmark that times each NumPy function."""

import numpy as np
import pytest

from benchmarks.sweep.agreement import agree, settled
from benchmarks.sweep.calls import calls_of
from benchmarks.sweep.cases import Case, cases, covered
from benchmarks.sweep.timing import measure


def test_every_covered_function_has_a_case():
    names = covered()
    assert len(names) > 370
    assert [name for name in names if not calls_of(name)] == []


@pytest.mark.filterwarnings("ignore")
def test_numpy_accepts_every_call_at_some_dtype():
    errors, accepted = {}, set()
    for case in cases(covered(), ["float64", "int64"], ["small"]):
        if case.call not in accepted:
            try:
                case.function()(*case.arguments())
                accepted.add(case.call)
            except Exception as error:
                errors[case.call] = error
    assert {call: error for call, error in errors.items() if call not in accepted} == {}


def test_a_case_is_checked_and_timed():
    result = measure(Case("argsort", "np.argsort(a, axis=0)", "bool", "small"))
    assert result.status == "timed" and result.speed_up > 0
    assert measure(Case("gcd", "np.gcd(x, y)", "float64", "small")).status == "inapplicable"


def test_a_wrong_answer_is_seen():
    x = np.arange(20.0)
    assert agree([x + 1e-12], [x])
    assert not any(agree(got, x) for got in (x + 1e-6, x.astype("f4"), x[None], list(x)))
    case = Case("partition", "np.partition(x, 10)", "float64", "small")
    assert not agree(settled(case, x[::-1], [x]), settled(case, x, [x]))
