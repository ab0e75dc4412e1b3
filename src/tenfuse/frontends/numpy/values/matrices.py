"""`np.matrix`: a two-dimensional array whose `*` is a matrix product."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import as_array, python_type
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.wrapper import ArrayWrapper


def _numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return current_context().evaluator.call(function, *args, **keywords)


def _is_scalar(x: Any) -> bool:
    return bool(python_type(x)) or isinstance(x, FakeScalar | np.generic)


def _plain(tree: Any) -> Any:
    if isinstance(tree, list | tuple) and any(type(x) is Matrix for x in SEQUENCES.leaves(tree)):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree.array if isinstance(tree, Matrix) else tree


def _wrapped(result: Any) -> Any:
    """Each array in `result` as a matrix, of which a vector is the row."""
    if type(result) is not FakeArray:
        if isinstance(result, tuple):
            return tuple.__new__(type(result), map(_wrapped, result))
        return result
    matrix = Matrix(None, np.atleast_2d(result))
    if result.ndim > 2:
        matrix.refuse("a third axis")
    return matrix


def make_matrix(data: Any, dtype: Any = None, copy: bool = True) -> Matrix:
    if isinstance(data, str):
        data = np.matrix(data).tolist()
    array = _plain(data)
    if type(array) is not FakeArray:
        array = as_array(_numpy(np.array, array, dtype))
        if array.ndim > 2:
            raise ValueError("matrix must be 2-dimensional")
    elif dtype is not None and array.dtype != dtype:
        array = array.astype(dtype)
    elif copy:
        array = array.copy("K" if isinstance(data, Matrix) else "C")
    elif isinstance(data, Matrix):
        return data
    return _wrapped(array[...])  # type: ignore[no-any-return]


as_matrix = partial(make_matrix, copy=False)


class Matrix(ArrayWrapper):
    @staticmethod
    def realised(description: None, array: Any) -> Any:
        return array.view(np.matrix)

    @property
    def eager_type(self) -> type:
        return np.matrix

    @property
    def length(self) -> Any:
        return self.array.shape[0]

    @property
    def has_rows(self) -> bool:
        return True

    def as_operand(self) -> Any:
        return self.array

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        a = self.array
        views: dict[Hashable, Callable[[], Any]] = {
            "A": lambda: a[...],
            "A1": a.ravel,
            "T": lambda: _wrapped(a.T),
            "H": lambda: _wrapped(a.T.conj()),
            "I": self._inverse,
        }
        methods = {
            **{f"get{name}": view for name, view in views.items()},
            **{name: partial(self._method, name) for name in _KEEPING_METHODS},
            **{name: partial(self._reduced, name) for name in _REDUCTIONS},
            **{name: getattr(a, name) for name in ("item", "tolist", "fill")},
            "dot": partial(self.given_to, np.dot, self),
        }
        return {
            **views,
            **{name: partial(methods.__getitem__, name) for name in methods},
            **{name: partial(getattr, a, name) for name in ("shape", "ndim", "size", "dtype")},
            "real": lambda: self if a.dtype.kind != "c" else _wrapped(a.real),
            "imag": lambda: _wrapped(a.imag),
        }

    def _inverse(self) -> Any:
        rows, columns = self.array.shape
        return _wrapped(_numpy(np.linalg.inv if rows == columns else np.linalg.pinv, self.array))

    def _method(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        result = getattr(self.array, name)(*args, **keywords)
        return self if result is self.array else _wrapped(result)

    def _reduced(self, name: str, /, axis: Any = None, **keywords: Any) -> Any:
        if axis not in (None, 0, 1) or not keywords.keys() <= {"dtype", "ddof"}:
            self.refuse(f"{name} with these arguments")
        return _wrapped(getattr(self.array, name)(axis, **keywords, keepdims=axis is not None))

    def __getitem__(self, key: Any) -> Any:
        result = self.array[_plain(key)]
        if not result.ndim:
            return result[()]
        if result.ndim == 1 and isinstance(key, list):
            self.refuse("this index")
        is_column = isinstance(key, tuple) and len(key) > 1 and _is_scalar(key[1])
        return _wrapped(result[:, None] if result.ndim == 1 and is_column else result)

    def __setitem__(self, key: Any, values: Any) -> None:
        self.array[_plain(key)] = _plain(values)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __mul__(self, other: Any) -> Any:
        if not (_is_scalar(other) or isinstance(other, FakeArray | Matrix | list | tuple)):
            return NotImplemented
        return self.given_to(np.dot, self, other if _is_scalar(other) else as_matrix(other))

    def __rmul__(self, other: Any) -> Any:
        return self.given_to(np.dot, other, self)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is not int:
            self.refuse("a run-time power")
        if exponent == 1:
            return self
        return _wrapped(_numpy(np.linalg.matrix_power, self.array, exponent))

    def __imul__(self, other: Any) -> Matrix:
        self[:] = self * other
        return self

    def __ipow__(self, exponent: Any) -> Matrix:
        self[:] = self**exponent
        return self

    def given_to(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        name = getattr(function, "__name__", "")
        is_first = bool(args) and args[0] is self
        is_method = name in (*_REDUCTIONS, "transpose", "reshape") and function is vars(np)[name]
        if is_method and is_first:
            return self.attribute(name)(*args[1:], **keywords)
        if function is np.linalg.solve and len(args) == 2:
            solution = _numpy(function, *_plain(args))
            return _wrapped(solution) if isinstance(args[1], Matrix) else solution
        if function in _FACTORISATIONS and len(args) == 1 and not keywords:
            factors = _numpy(function, self.array)
            return factors._make(_wrapped(x) if x.ndim == 2 else x for x in factors)
        is_ufunc = isinstance(function, np.ufunc) and len(args) == function.nin
        keeps = (is_ufunc and not function.signature) or function in _KEEPING
        if "out" in keywords or "subok" in keywords or not (keeps or function in _DROPPING):
            return super().given_to(function)
        result = _numpy(function, *_plain(args), **{k: _plain(x) for k, x in keywords.items()})
        if function in _KEEPING_FIRST and not is_first:
            self.refuse(f"{name} with these arguments")
        if result is self.array:
            result = result[...]
        return _wrapped(result) if keeps else result


_REDUCTIONS = ("sum", "prod", "mean", "std", "var", "any", "all", "max", "min", "argmax", "argmin")
_KEEPING_METHODS = (
    *("copy", "astype", "transpose", "reshape", "ravel", "flatten", "conj", "conjugate"),
    "diagonal",
)
_FACTORISATIONS = (np.linalg.eig, np.linalg.eigh, np.linalg.svd, np.linalg.qr)
# The functions that give matrices for matrices, and those that give what they do for arrays.
_KEEPING_FIRST = (np.zeros_like, np.ones_like, np.empty_like, np.round, np.clip)
_KEEPING = (
    *_KEEPING_FIRST,
    *(np.dot, np.matmul, np.concatenate, np.vstack, np.hstack),
    *(np.linalg.inv, np.linalg.pinv, np.linalg.cholesky),
)
_DROPPING = (
    *(np.array, np.asarray, np.ascontiguousarray, np.shape, np.ndim, np.size, np.ravel, np.trace),
    *(np.diag, np.outer, np.allclose, np.array_equal, np.where),
    *(
        np.linalg.det,
        np.linalg.slogdet,
        np.linalg.norm,
        np.linalg.eigvals,
        np.linalg.eigvalsh,
        np.linalg.matrix_rank,
    ),
)


def _elementwise(function: Any, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Matrix, *others: Any) -> Any:
        if any(isinstance(x, ArrayWrapper) and not isinstance(x, Matrix) for x in others):
            self.refuse()
        result = function(*_plain((self, *others)[:: -1 if reflected else 1]))
        return self if result is self.array else _wrapped(result)

    return method


for _name in ("add", "sub", "truediv", "floordiv", "mod", "and", "or", "xor", "matmul"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Matrix, f"__{_name}__", _elementwise(_function))
    setattr(Matrix, f"__r{_name}__", _elementwise(_function, reflected=True))
    setattr(Matrix, f"__i{_name}__", _elementwise(getattr(operator, f"__i{_name}__")))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Matrix, f"__{_name}__", _elementwise(getattr(operator, f"__{_name}__")))
