import numpy as np
import pytest
from support.fakes import run, traced

from tenfuse.decompositions import (
    core_decompositions,
    get_decompositions,
    register_decomposition,
    remove_decompositions,
)
from tenfuse.errors import UnsupportedError
from tenfuse.tracing.dispatch import call


def test_an_operator_may_be_given_by_name_by_alias_or_itself():
    ops = ["numpy.hypot", "numpy.abs", np.linalg.norm, np.ndarray.astype]
    assert set(get_decompositions(ops)) == {
        "numpy.hypot",
        "numpy.absolute",
        "numpy.linalg.norm",
        "numpy.ndarray.astype",
    }


def test_registering_twice_is_an_error_and_changes_nothing():
    table = get_decompositions(np.hypot)
    with pytest.raises(ValueError, match=r"numpy\.hypot already has"):
        register_decomposition([np.exp, np.hypot], table)(abs)
    assert list(table) == ["numpy.hypot"]


def test_an_edited_table_changes_no_other():
    table = core_decompositions()
    remove_decompositions(table, np.hypot)
    with pytest.raises(UnsupportedError, match=r"numpy\.hypot"):
        traced(lambda x: np.hypot(x, x), np.ones(2), table=table)
    assert "numpy.hypot" in core_decompositions()


def test_a_ufunc_gets_promotion_and_out_from_its_plain_function():
    table = core_decompositions()
    remove_decompositions(table, "numpy.hypot")
    register_decomposition("numpy.hypot", table)(lambda a, b: np.abs(a) + np.abs(b))
    out = np.zeros(2)
    run(lambda n, out: np.hypot(n, -4, out=out), np.array([3, -1]), out, table=table)
    assert out.tolist() == [7, 5]


def test_an_overload_wins_over_its_packet_and_goes_with_it():
    table = core_decompositions()
    register_decomposition("mine.scale", table)(lambda x: x * 2)
    register_decomposition("mine.scale.thrice", table)(lambda x: x * 3)

    def both(x):
        return call("mine.scale.default", x), call("mine.scale.thrice", x)

    assert run(both, 1.0, table=table)[-1] == [2.0, 3.0]
    remove_decompositions(table, "mine.scale")
    assert table == core_decompositions()
