"""Arithmetic of pandas data with differentiated arrays, as in `frame["y"] - model(x)`.

Python hands over the values and keeps the labels. The result is compiled, and becomes a real
`Series` again if it is given to Python.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, check, python_type
from tenfuse.decompositions.shapes import read_only
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.differentiable.rules import may_be_active
from tenfuse.frontends.numpy.host.python import helpers
from tenfuse.frontends.numpy.values.containers import leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

# The operators for which pandas gives what NumPy does.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_OTHERS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs")
_ELEMENTWISE = [getattr(operator, name) for name in _ARITHMETIC + _OTHERS]
# These give for a series what they do for its values.
_ON_VALUES = (
    *(np.array, np.where, np.dot, np.outer, np.interp, np.diff, np.linalg.norm),
    *(np.nansum, np.nanmean, np.average, np.median),
)
_DISTRIBUTIONS = tuple(
    f"scipy.stats._{name}"
    for name in ("distn_infrastructure", "continuous_distns", "discrete_distns", "multivariate")
)


def _numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return current_context().evaluator.call(function, *args, **keywords)


def _is_a(name: str, value: Any) -> bool:
    """Whether `value` is an object of Python's, of this class of pandas."""
    cls = getattr(sys.modules.get("pandas"), name, object())
    return isinstance(value, OpaqueObject) and getattr(value, "kind", None) is cls


def _is_data(value: Any) -> bool:
    return _is_a("Series", value) or _is_a("DataFrame", value)


def _split(data: Any) -> Any:
    """The values, and an object of Python's that has the labels."""
    return data.calls.operate(helpers.values_and_labels, data, is_pure=True)


def _compiled(operand: Any) -> Any:
    return Series(None, *_split(operand)) if _is_a("Series", operand) else operand


def _values(operand: Any) -> Any:
    if isinstance(operand, Series):
        return operand.array
    return _split(operand)[0] if _is_data(operand) else operand


def _common(a: Any, b: Any) -> Any:
    return a if a is b else a.calls.operate(helpers.common_labels, a, b, is_pure=True)


def _elementwise(function: Any, *operands: Any) -> Series:
    given = [*map(_compiled, operands)]
    series = [x for x in given if isinstance(x, Series)]
    for x in given:
        if not (isinstance(x, Series | np.generic) or python_type(x) or isinstance(x, Fake)):
            series[0].refuse("this arithmetic")
    labels = reduce(_common, (x.labels for x in series))
    result = function(*map(_values, given))
    if result.ndim != 1:
        series[0].refuse("broadcasting")
    check(as_array(result.size == series[0].length), ValueError, "Lengths must match")
    return Series(None, result, labels)


def _product(data: Any, other: Any) -> Any:
    """`data @ other`, for a plain vector."""
    if not (isinstance(other, Fake) and np.ndim(other) == 1):
        raise UnsupportedError("this product with an object of pandas is not supported")
    if not _is_a("DataFrame", data):
        return _values(data) @ other
    values, labels = _split(data)
    return Series(None, values @ other, labels)


def meaning(function: Any, args: Any, keywords: Any) -> Callable[[], Any] | None:
    """If a call mixes pandas data with what has a derivative, a function that gives its result."""
    operands = [*args, *keywords.values()]
    if not any(isinstance(x, Series) or _is_data(x) for x in operands):
        return None
    fakes = [x.value for x in leaves(operands) if isinstance(x, Fake)]
    if not (Series in map(type, operands) or may_be_active(*fakes)):
        return None
    owner, name = args[:2] if function is helpers.call_method else (None, None)
    if any(function is x for x in _ON_VALUES):
        values, named = as_values(args, keywords)
        return partial(_numpy, function, *values, **named)
    if keywords:
        return None
    if function is operator.matmul or (_is_data(owner) and name == "dot" and len(args) == 3):
        return partial(_product, args[0], args[-1])
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    is_ufunc = is_ufunc and (function.nin, function.nout) == (len(args), 1)
    if (is_ufunc or any(function is x for x in _ELEMENTWISE)) and not any(
        _is_a("DataFrame", x) for x in args
    ):
        return partial(_elementwise, function, *args)
    return None


def as_values(args: Any, keywords: Any) -> tuple[Any, Any]:
    return tuple(map(_values, args)), {name: _values(x) for name, x in keywords.items()}


def is_distribution(owner: Any) -> bool:
    """Whether this is one of SciPy's, which take only the values of what they are given."""
    cls = type(owner.sample if isinstance(owner, OpaqueObject) else owner)
    return cls.__module__.startswith(_DISTRIBUTIONS)


class Series(ArrayWrapper):
    label = "a pandas.Series that has a derivative"
    has_rows = True

    def __init__(self, description: None, array: Any, labels: Any) -> None:
        super().__init__(description, array)
        self.labels = labels

    @property
    def contents(self) -> list[Any]:
        return [self.array, self.labels]

    @staticmethod
    def realised(description: None, array: Any, *labels: Any) -> Any:
        return sys.modules["pandas"].Series(array, labels[0].index, name=labels[0].name, copy=True)

    @property
    def eager_type(self) -> type:
        return sys.modules["pandas"].Series  # type: ignore[no-any-return]

    @property
    def length(self) -> Any:
        return self.array.size

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        a = self.array
        methods: dict[str, Callable[..., Any]] = {
            "to_numpy": lambda: read_only(a.copy()),
            "abs": lambda: _elementwise(operator.abs, self),
            "pow": lambda other: _elementwise(operator.pow, self, other),
            "dot": self.__matmul__,
            # pandas leaves NaN out of its reductions.
            "sum": lambda: _numpy(np.nansum, a),
            "mean": lambda: _numpy(np.nanmean, a),
        }
        return {
            "values": methods["to_numpy"],
            **{name: partial(methods.__getitem__, name) for name in methods},
            **{name: partial(getattr, a, name) for name in ("shape", "ndim", "size", "dtype")},
        }

    def attribute(self, name: str) -> Any:
        if not (name in self.attributes() or name.startswith("_")):
            self.refuse(f"the attribute {name}")  # It may be a label.
        return super().attribute(name)

    def as_operand(self) -> Any:
        return self.array

    def given_to(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if function in (np.sum, np.mean) and len(args) == 1 and not keywords:
            return self.attribute(function.__name__)()
        if function is np.asarray and len(args) == 1 and not keywords:
            return self.attribute("values")
        return (meaning(function, args, keywords) or partial(super().given_to, function))()

    def row(self, position: Any) -> Any:
        return self.array[position].item()

    def __iter__(self) -> Iterator[Any]:
        return map(self.row, range(len(self)))

    def __copy__(self) -> Series:
        return Series(None, self.array.copy(), self.labels)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Series) or _is_a("Series", other):
            return _elementwise(operator.mul, self, other).array.sum()
        return _product(self, other)


def _operator(function: Any, is_reflected: bool = False) -> Callable[..., Series]:
    return lambda *operands: _elementwise(function, *operands[:: -1 if is_reflected else 1])


def _in_place(function: Any) -> Callable[[Series, Any], Series]:
    def method(self: Series, other: Any) -> Series:
        result = _elementwise(function, self, other).array
        if result.dtype != self.array.dtype:
            self.refuse("changing the dtype")
        self.array[...] = result
        return self

    return method


for _name in _ARITHMETIC + _OTHERS:
    setattr(Series, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in _ARITHMETIC:
    setattr(Series, f"__r{_name}__", _operator(getattr(operator, _name), is_reflected=True))
    setattr(Series, f"__i{_name}__", _in_place(getattr(operator, _name)))
