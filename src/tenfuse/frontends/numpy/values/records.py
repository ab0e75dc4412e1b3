"""Structured arrays and their records, as plain arrays with a last axis for a record's words.

The memory is NumPy's own, so fields, slices and records are views, and an argument is not copied.
If all fields have one dtype, so have the words. Else they are integers, which fields reinterpret.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import as_array, as_dtype, holds_fakes, memory_order
from tenfuse.decompositions.creation import zeros
from tenfuse.decompositions.extents import as_sequence, is_integer
from tenfuse.decompositions.memory import reinterpreted
from tenfuse.ir.dtypes import SUPPORTED, DType
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.wrapper import ArrayWrapper

RECORD_CLASSES = (np.ndarray, np.recarray, np.void, np.record)
_ALL = slice(None)


class RecordType(NamedTuple):
    dtype: Any
    cls: type  # One of `RECORD_CLASSES`.


def is_structured(dtype: Any) -> bool:
    return bool(dtype.names and dtype.itemsize and not dtype.hasobject)


def _leaves(dtype: Any, start: int = 0) -> Iterator[tuple[int, int, Any]]:
    """The offset, the size and the element's dtype of each field that has none of its own."""
    for name in dtype.names:
        field, offset = dtype.fields[name][:2]
        if field.names:
            yield from _leaves(field, start + offset)
        else:
            yield start + offset, field.itemsize, field.base


def word_dtype(dtype: Any) -> DType:
    leaves = list(_leaves(dtype))
    dtypes = {base for _, _, base in leaves}
    unit = math.gcd(dtype.itemsize, *(n for at, _, base in leaves for n in (at, base.itemsize)))
    if len(dtypes) == 1 and dtypes <= SUPPORTED and leaves[0][2].itemsize == unit:
        return as_dtype(leaves[0][2])
    inner = (word_dtype(base).itemsize for base in dtypes if base.names)
    return np.dtype(f"u{math.gcd(unit, 8, *inner)}")


def words_of(records: Any, word: DType) -> Any:
    """A view of the words of a real structured array or record."""
    return np.asarray(records)[..., None].view(word)


class Records(ArrayWrapper):
    """A structured array, or one record, which in NumPy is a view too."""

    description: RecordType

    @classmethod
    def zeros(cls, shape: Any, dtype: Any, word: DType | None = None) -> Records:
        word = word_dtype(dtype) if word is None else word
        words = zeros((*as_sequence(shape), dtype.itemsize // word.itemsize), word)
        return cls(RecordType(dtype, np.ndarray), words)

    @classmethod
    def converted(cls, values: Any, dtype: Any, word: DType | None = None) -> Records:
        """`np.array(values, dtype)`."""
        word, kind = word_dtype(dtype) if word is None else word, RecordType(dtype, np.ndarray)
        if not holds_fakes(values):
            real = np.array(values, dtype)
            return cls(kind, as_array(words_of(real, word)).copy())
        if isinstance(values, list):
            return cls(kind, np.stack([cls.converted(x, dtype, word).array for x in values]))
        if isinstance(values, Records) and (values.dtype, values.array.dtype) == (dtype, word):
            return cls(kind, values.array.copy("K"))
        if isinstance(values, Records):
            shape, items = values.shape, [values.field(name) for name in values.dtype.names]
        elif isinstance(values, tuple):
            shape, items = (), list(values)
        else:
            shape, items = as_array(values).shape, [values] * len(dtype.names)
        if len(items) != len(dtype.names):
            error = ValueError if isinstance(values, tuple) else TypeError
            raise error(f"cannot assign {len(items)} values to {len(dtype.names)} fields")
        result = cls.zeros(shape, dtype, word)
        source = values.array if isinstance(values, Records) else values
        if len(shape) > 1 and memory_order(source) != tuple(range(source.ndim)):
            result.refuse("a conversion that keeps the order in memory")
        for name, item in zip(dtype.names, items):
            if shape and isinstance(item, FakeArray) and item.ndim - len(shape) != dtype[name].ndim:
                result.refuse("broadcasting into a field")
            result.field(name)[()] = item
        return result

    @staticmethod
    def realised(description: RecordType, array: Any) -> Any:
        if array.strides[-1] != array.itemsize and array.shape[-1] > 1:
            array = np.ascontiguousarray(array)
        records = array.view(description.dtype)[..., 0]
        is_record = issubclass(description.cls, np.void)
        return records[()] if is_record else records.view(description.cls)

    @property
    def eager_type(self) -> type:
        return self.description.cls

    @property
    def label(self) -> str:
        return "a record" if self.is_record else "a structured array"

    @property
    def is_record(self) -> bool:
        return issubclass(self.description.cls, np.void)

    @property
    def dtype(self) -> Any:
        return self.description.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.array.shape[:-1])

    @property
    def length(self) -> Any:
        if not (self.is_record or self.shape):
            raise TypeError("len() of unsized object")
        return len(self.dtype.names) if self.is_record else self.shape[0]

    @property
    def has_rows(self) -> bool:
        return self.array.ndim > 1  # type: ignore[no-any-return]

    def holding(self, words: Any) -> Records:
        return Records(self.description, words)

    def field(self, name: str) -> Any:
        """The view of one field, as an array even if this is a record."""
        if name not in self.dtype.fields:
            raise ValueError(f"no field of name {name}")
        (dtype, offset), unit = self.dtype.fields[name][:2], self.array.itemsize
        base = dtype.base
        if not (base in SUPPORTED or is_structured(base)):
            self.refuse(f"the field {name!r}, which holds {base},")
        words = self.array[..., offset // unit : (offset + dtype.itemsize) // unit]
        if dtype.shape:
            words = words.reshape((*self.shape, *dtype.shape, base.itemsize // unit), copy=False)
        if not base.names:
            return reinterpreted(words, base)
        if self.dtype.type is np.record:
            self.refuse("a nested record")
        return Records(RecordType(base, np.ndarray), words)

    def _some_fields(self, names: list[str]) -> Records:
        if self.dtype.type is np.record:
            self.refuse("a list of fields")
        return Records(self.description._replace(dtype=self.dtype[list(names)]), self.array[...])

    def _of_words(self, key: Any, words: slice = _ALL) -> tuple[Any, ...]:
        entries = key if isinstance(key, tuple) else (key,)
        if self.is_record:
            self.refuse("this index")
        if self._is_element(key):  # A 0-d array would give a copy.
            entries = tuple(x[()] if isinstance(x, FakeArray) else x for x in entries)
        return (*entries, *([] if any(x is ... for x in entries) else [...]), words)

    def _is_element(self, key: Any) -> bool:
        entries = key if isinstance(key, tuple) else (key,)
        return len(entries) == len(self.shape) and all(map(is_integer, entries))

    def _name(self, key: Any) -> str | None:
        """The field that `key` picks, if any. A record takes its position too."""
        if self.is_record and is_integer(key):
            return str(self.dtype.names[operator.index(key)])
        return key if isinstance(key, str) else None

    def __getitem__(self, key: Any) -> Any:
        if (name := self._name(key)) is not None:
            field = self.field(name)
            return field[()] if self.is_record and not field.shape else field
        if _are_names(key):
            return self._some_fields(key)
        words = self.array[self._of_words(key)]
        if self._is_element(key):
            return Records(RecordType(self.dtype, self.dtype.type), words)
        return self.holding(words)

    def __setitem__(self, key: Any, values: Any) -> None:
        if (name := self._name(key)) is not None:
            field = self.field(name)
            field[() if self.is_record else ...] = values
        elif _are_names(key):
            Records(RecordType(self._some_fields(key).dtype, np.ndarray), self.array)[...] = values
        else:
            words = Records.converted(values, self.dtype, self.array.dtype).array
            for span in self._spans():
                self.array[self._of_words(key, span)] = words[..., span]

    def _spans(self) -> list[slice]:
        """The runs of words that fields fill. The others may belong to fields that are left out."""
        spans, unit = list[slice](), self.array.itemsize
        for offset, size in sorted(leaf[:2] for leaf in _leaves(self.dtype)):
            start, stop = offset // unit, (offset + size) // unit
            if spans and start <= spans[-1].stop:
                start, stop = spans[-1].start, max(stop, spans.pop().stop)
            spans.append(slice(start, stop))
        return spans

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, Records) or self.dtype.names != other.dtype.names:
            self.refuse("this comparison")
        if any(self.dtype[name].shape or other.dtype[name].shape for name in self.dtype.names):
            self.refuse("a comparison of sub-arrays")
        if not self.is_plain or not other.is_plain:
            self.refuse("this comparison")
        return reduce(operator.and_, (self.field(x) == other.field(x) for x in self.dtype.names))

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    @property
    def is_plain(self) -> bool:
        """Whether fields are not attributes, as they are in a `np.recarray` and its records."""
        return self.dtype.type is np.void and self.description.cls is not np.recarray

    def _is_field_attribute(self, name: str) -> bool:
        cls = self.description.cls
        has_fields = cls in (np.recarray, np.record)
        return has_fields and name in self.dtype.fields and not hasattr(cls, name)

    def attribute(self, name: str) -> Any:
        return self[name] if self._is_field_attribute(name) else super().attribute(name)

    def set_attribute(self, name: str, value: Any) -> None:
        if not self._is_field_attribute(name):
            super().set_attribute(name, value)
        self[name] = value

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        size = partial(math.prod, self.shape)
        methods: dict[str, Any] = {"copy": self.copy, "tolist": self.tolist}
        if self.is_record:
            methods["item"] = self.tolist
        else:
            methods |= {name: getattr(self, name) for name in _ARRAY_METHODS}
        return {
            **{name: partial(methods.__getitem__, name) for name in methods},
            "dtype": lambda: self.dtype,
            "shape": lambda: self.shape,
            "ndim": lambda: len(self.shape),
            "size": size,
            "itemsize": lambda: self.dtype.itemsize,
            "nbytes": lambda: size() * self.dtype.itemsize,
        }

    def copy(self) -> Records:
        return self.holding(self.array.copy())

    def tolist(self) -> Any:
        if self.shape:
            return [row.tolist() for row in self]
        fields = map(self.field, self.dtype.names)
        return tuple(x.copy() if x.shape else x.tolist() for x in fields)

    def fill(self, value: Any) -> None:
        if isinstance(value, list) or len(getattr(value, "shape", ())):
            self.refuse("filling with a sequence")
        self[...] = value

    def reshape(self, first: Any, *rest: Any) -> Records:
        shape = (first, *rest) if rest else as_sequence(first)
        return self.holding(self.array.reshape((*shape, self.array.shape[-1])))

    def ravel(self) -> Records:
        return self.holding(self.array.ravel().reshape(-1, self.array.shape[-1]))

    def flatten(self) -> Records:
        return self.ravel().copy()

    def view(self, cls: Any) -> Records:
        if cls is not np.recarray:
            self.refuse("this view")
        return Records(RecordType(np.dtype((np.record, self.dtype)), cls), self.array[...])

    def argsort(self, *, order: Any = (), kind: Any = None) -> Any:
        """As in NumPy, the fields that `order` leaves out break its ties."""
        first = [order] if isinstance(order, str) else list(order or ())
        names = [*first, *(name for name in self.dtype.names if name not in first)]
        if len(self.shape) != 1 or any(self.dtype[x] not in SUPPORTED for x in self.dtype.names):
            self.refuse("this sort")
        return call(np.lexsort, [self.field(name) for name in reversed(names)])

    def sort(self, **options: Any) -> None:
        self[...] = self[self.argsort(**options)]

    def given_to(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not keywords:
            return self.attribute(function.__name__)
        if function is np.append and len(args) == 2:
            function, args = np.concatenate, ([_as_vector(x) for x in args],)
        if function in (np.concatenate, np.hstack) and len(args) == 1 and not keywords:
            return self._joined(list(args[0]), function is np.hstack)
        is_first = args and args[0] is self and self.is_plain and not self.is_record
        if is_first and len(args) == 1 and function in (np.argsort, np.sort):
            order = self.argsort(**keywords)
            return order if function is np.argsort else self[order]
        if is_first and len(args) == 1 and not keywords:
            if function in (np.asarray, np.asanyarray):
                return self
            if function in (np.array, np.copy):
                return self.__copy__()
            if function in (np.zeros_like, np.empty_like):
                return self.holding(np.zeros_like(self.array))
        if is_first and function in _REARRANGING and len(self.shape) == 1:
            return self[call(function, call(np.arange, self.shape[0]), *args[1:], **keywords)]
        return super().given_to(function)

    def _joined(self, pieces: list[Any], only_vectors: bool) -> Records:
        alike = all(
            isinstance(x, Records)
            and x.description == RecordType(self.dtype, np.ndarray)
            and (x.is_plain and x.array.dtype == self.array.dtype)
            and (len(x.shape) == 1 if only_vectors else x.shape)
            for x in pieces
        )
        # NumPy packs the fields of the result.
        if not alike or np.result_type(self.dtype, self.dtype) != self.dtype:
            self.refuse("this joining")
        words = np.concatenate([x.array for x in pieces])
        return Records(RecordType(self.dtype, np.ndarray), words)


_ARRAY_METHODS = ("fill", "reshape", "ravel", "flatten", "view", "argsort", "sort")
# These give a copy that holds only elements of their first argument.
_REARRANGING = (np.delete, np.repeat, np.roll, np.take, np.tile)


def _as_vector(x: Any) -> Any:
    if isinstance(x, Records) and x.is_plain:
        return Records(RecordType(x.dtype, np.ndarray), x.array).ravel()
    return x


def _are_names(key: Any) -> bool:
    return isinstance(key, list) and len(key) > 0 and all(isinstance(x, str) for x in key)
