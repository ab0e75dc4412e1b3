"""The written-out check passes only what the full check would, and sends the rest on to it."""

import numpy as np
import pytest

from tenfuse.runtime.contracts import Contract, ContractError
from tenfuse.runtime.program import HostArray
from tenfuse.runtime.quick_contracts import quick

X = np.arange(6.0).reshape(2, 3)


def written_out(usual, is_pure):
    """The quick function for what `usual` does, and a list whose item is what it calls."""
    unfilled = Contract("f", [[3, 1]], [], is_pure)
    outcome, _ = unfilled.outcome(lambda arrays: usual(*arrays), [X.copy()])
    contract = Contract("f", [[3, 1]], [], is_pure, outcome.descriptions, [*outcome.written])
    callee = [usual]
    return quick(contract, lambda arrays: callee[0](*arrays), [HostArray(X.dtype, 2)]), callee


def read_only(array):
    array.setflags(write=False)
    return array


def pair(x):
    return x + 1, x * 2


def twice(x):
    return (y := x + 1), y[...]


def negating_zero(x):
    x[0, 0] = -0.0
    return x + 1


@pytest.mark.parametrize("is_pure", [False, True])
@pytest.mark.parametrize(
    "usual", [np.sqrt, np.sum, pair, lambda x: [x.T.copy().T, None, x.size, float(x[0, 1])]]
)
def test_usual_results_need_no_full_check(usual, is_pure, monkeypatch):
    function, _ = written_out(usual, is_pure)
    monkeypatch.delattr(Contract, "accept")
    expected = usual(X) if isinstance(usual(X), tuple | list) else [usual(X)]
    for operand in (X.copy(), np.asfortranarray(X)):
        np.testing.assert_equal(function(operand), [x for x in expected if x is not None])


@pytest.mark.parametrize(
    ("usual", "unusual"),
    [
        (np.sqrt, lambda x: x),
        (np.sqrt, lambda x: x[...]),
        (np.sqrt, lambda x: x.astype(np.float32)),
        (np.sqrt, lambda x: x.T.copy()),
        (np.sqrt, np.asfortranarray),
        (np.sqrt, lambda x: read_only(x + 1)),
        (np.sqrt, lambda x: np.ma.array(x + 1)),
        (np.sqrt, negating_zero),
        (np.sum, lambda x: float(x.sum())),
        (np.size, lambda x: 2**63),
        (pair, twice),
        (pair, lambda x: [*pair(x)]),
        (pair, lambda x: (*pair(x), x + 3)),
    ],
)
def test_any_other_outcome_breaks_the_contract(usual, unusual):
    function, callee = written_out(usual, is_pure=False)
    callee[0] = unusual
    with pytest.raises(ContractError):
        function(X.copy())
