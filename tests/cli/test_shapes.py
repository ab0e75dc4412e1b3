import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfuse.cli.shapes import matched, pairs, parse_ranges, parse_shape, shape_text
from tenfuse.cli.trtexec import flags

fuzzed = settings(
    max_examples=int(os.environ.get("FUZZ_SEEDS", 50)), derandomize=True, deadline=None
)


def test_names_are_split_as_trtexec_splits_them():
    text = r"a:1x3, input:0:2,'b,c:1':scalar,\'d\':,'e':c:\data,"
    assert pairs(text) == [
        ("a", "1x3"),
        ("input:0", "2"),
        ("b,c:1", "scalar"),
        ("d", ""),
        ("e", r"c:\data"),
    ]


@pytest.mark.parametrize("text", ["1x", "x1", "-1x3", "1x²", "1.5", "1..2", "1X3", "9" * 30])
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(ValueError, match="not a shape"):
        parse_shape(text)


def test_an_exact_name_comes_before_a_wildcard():
    assert matched([("ab", 1), ("a*", 2)], ["ab", "ac", "b"], "input") == {"ab": 1, "ac": 2}
    with pytest.raises(ValueError, match=r"no input 'c\*', only \['b'\]"):
        matched([("c*", 1)], ["b"], "input")


@fuzzed
@given(st.lists(st.tuples(st.text("ab:,x1 /é", min_size=1), st.lists(st.integers(0, 10**9)))))
def test_quoted_names_and_their_shapes_come_back(shapes):
    text = ",".join(f"'{name}':{shape_text(shape)}" for name, shape in shapes)
    options = flags.parse(["--onnx=m", f"--shapes={text}"], print)
    assert options.shapes == [(name, tuple(shape)) for name, shape in shapes]


@fuzzed
@given(st.sampled_from(sorted(flags._FLAGS)), st.text("'\"\\:,x.-019e~/ \n\0٣naif") | st.text())
def test_any_text_is_read_or_refused_with_a_value_error(flag, text):
    with contextlib.suppress(ValueError):
        flags.parse(["--onnx=m", f"{flag}={text}"], print)
    with contextlib.suppress(ValueError):
        flags.parse([text, flag], print)
    with contextlib.suppress(ValueError):
        assert all(high is None or low <= high for low, high, _ in parse_ranges(text))
