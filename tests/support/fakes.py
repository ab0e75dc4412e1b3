"""Runs a NumPy function on fake arrays with no front end, and compares the outcome with NumPy's."""

import functools
import itertools
import types
import warnings

import numpy as np

from tenfuse.backends.python import to_function
from tenfuse.decompositions import core_decompositions
from tenfuse.decompositions.extents import bind
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.verify import verify
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.dispatch import call, lookup, name_of
from tenfuse.tracing.number import FakeNumber, number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import Trace


class Recorded:
    """Stands for a NumPy function, type or grid, and records it even if no argument is fake."""

    def __init__(self, op):
        self.op = op

    def __call__(self, *args, **keywords):
        return call(self.op, *args, **keywords)

    def __getitem__(self, key):
        return call(self.op, key)

    @property
    def dtype(self):
        return np.dtype(self.op)


class RecordedNumPy:
    def __getattr__(self, name):
        op = f"numpy.{name}" if name in ("mgrid", "ogrid", "r_", "c_") else getattr(np, name)
        recorded = (isinstance(op, str) or callable(op)) and not isinstance(op, np.ufunc)
        return Recorded(op) if recorded and lookup(name_of(op)) else op


def _recorded_builtin(function):
    def recorded(*args):
        return call(function, *args) if isinstance(args[0], Fake) else function(*args)

    return recorded


def on_fakes(function):
    """`function` with its own calls of NumPy and of Python's conversions recorded."""
    names = {f.__name__: _recorded_builtin(f) for f in (int, float, bool, complex, len)}
    names["np"] = RecordedNumPy()
    scope, closure = function.__globals__ | names, function.__closure__
    return types.FunctionType(function.__code__, scope, None, function.__defaults__, closure)


def fake_argument(trace, argument):
    """A new parameter. Small Python ints become symbols, and other numbers run-time values."""
    array = np.asarray(argument)
    value = Value(ArrayType(array.dtype, array.shape))
    trace.graph.parameters.append(value)
    if type(argument) is int and abs(argument) <= 100:
        return number(bind(FakeArray.holding(value), -100, 100))
    if isinstance(argument, np.generic):
        return FakeScalar.holding(value)
    if not isinstance(argument, np.ndarray):
        return FakeNumber(value)
    storage = Storage(value, tuple(stride // array.itemsize for stride in array.strides))
    return FakeArray(storage, IndexMap.identity(array.shape), array.flags.writeable)


def leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def traced(function, *arguments, table=None):
    """The graph, the fake arguments and the fake results."""
    trace = Trace(table or core_decompositions())
    with trace.active():
        fakes = [fake_argument(trace, argument) for argument in arguments]
        results = leaves(on_fakes(function)(*fakes))
        graph = trace.graph
        graph.results = [result.value for result in results if isinstance(result, Fake)]
    for parameter, fake in zip(graph.parameters, fakes):
        if type(fake) is FakeArray and fake.storage.value is not parameter:
            graph.writes[parameter] = fake.storage.value
    verify(graph)
    return graph, fakes, results


def reference(graph, arrays):
    return to_function(graph)(*arrays)


def run(function, *arguments, execute=reference, table=None):
    """The fake arguments, the fake results, and the real results that they stand for."""
    graph, fakes, results = traced(function, *arguments, table=table)
    values = iter(execute(graph, [np.asarray(argument) for argument in arguments]))

    def real(result):
        if isinstance(result, FakeNumber):
            return next(values).item()
        if isinstance(result, FakeArray):
            return np.asarray(next(values))[() if isinstance(result, FakeScalar) else ...]
        return result

    return fakes, results, list(map(real, results))


def assert_same(got, want, exact=False):
    """The same type, dtype, shape and values: to the bit if `exact`, else within rounding."""
    assert type(got) is type(want)
    if not isinstance(want, np.ndarray | np.generic | float | complex):
        assert got == want
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "fc" and not exact:
        tolerance = float(np.finfo(want.dtype).eps) * (4 if want.dtype == np.float16 else 32)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        return
    np.testing.assert_array_equal(got, want)
    if want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def eagerly(function, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def check_sample(sample, execute=reference):
    """Asserts that results, writes, sharing and layout are all as in NumPy."""
    expected_arguments, arguments = sample.arguments(), sample.arguments()
    expected = leaves(eagerly(sample.function, *expected_arguments))
    fakes, results, values = eagerly(
        functools.partial(run, execute=execute), sample.function, *arguments
    )
    pairs = zip([*values, *arguments], [*expected, *expected_arguments], strict=True)
    for place, (got, want) in enumerate(pairs):
        try:
            assert_same(got, want, sample.exact)
        except AssertionError as error:
            raise AssertionError(f"value {place}: got {got!r}, not {want!r}\n{error}") from None
    arrays = [
        (place, fake, real)
        for place, (fake, real) in enumerate(
            zip([*results, *fakes], [*expected, *expected_arguments])
        )
        if isinstance(real, np.ndarray) and real.size
    ]
    for place, fake, real in arrays:
        assert fake.writeable == real.flags.writeable, f"value {place} differs in being writeable"
        if all(isinstance(extent, int) for extent in (*fake.extents, *fake.steps)):
            steps = [n * fake.itemsize for n in fake.steps]
            want = [0 if n == 1 else stride for n, stride in zip(real.shape, real.strides)]
            assert steps == want or real.size == 1, f"value {place} has strides {steps}, not {want}"
    for (i, fake, real), (j, other_fake, other) in itertools.combinations(arrays, 2):
        if fake.storage is other_fake.storage:
            assert _owner(real) is _owner(other), f"values {i} and {j} must not share memory"
        else:
            assert not np.shares_memory(real, other), f"values {i} and {j} must share memory"


def _owner(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array
