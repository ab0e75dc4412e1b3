"""Arrays and NumPy scalars with no data."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import DType, part_dtype
from tenfuse.ir.graph import Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ir.sizes import Shape, product
from tenfuse.ops import Constant, Elementwise
from tenfuse.tracing import layout
from tenfuse.tracing.dispatch import call_named
from tenfuse.tracing.number import NUMBER_METHODS, number
from tenfuse.tracing.operand import Fake, Method
from tenfuse.tracing.reinterpretation import Reinterpretation
from tenfuse.tracing.storage import Storage
from tenfuse.tracing.trace import about_layout, emit
from tenfuse.tracing.wrapper import ArrayWrapper

# Methods that take the same arguments as the NumPy function of their name.
_SAME_AS_FUNCTION = frozenset(
    """all any argmax argmin argsort choose cumprod cumsum diagonal dot max mean min nonzero prod
    put ravel repeat round searchsorted squeeze std sum swapaxes take trace var""".split()  # noqa: SIM905
)

# Programs take the same few slices of the same few shapes over and over.
_identity = lru_cache(maxsize=4096)(IndexMap.identity)
_compose = lru_cache(maxsize=4096)(IndexMap.then)


def _in_place(name: str) -> Method:
    def method(self: FakeArray, other: Any) -> Any:
        if isinstance(other, ArrayWrapper) and not isinstance(self, FakeScalar):
            other = other.as_operand()
        if isinstance(self, FakeScalar):
            return NotImplemented
        return call_named(name, self, other)

    return method


class FakeArray(Fake):
    """An ndarray: a view of a storage, or of a `part` of each element.

    A part is "real" or "imag" for a complex storage, or else the same memory as another dtype.
    """

    def __init__(
        self, storage: Storage, index_map: IndexMap, writeable: bool = True, part: Any = None
    ) -> None:
        self.storage, self.index_map = storage, index_map
        self.writeable, self.part = writeable, part

    @classmethod
    def holding(cls, value: Value) -> Self:
        """A new C-ordered array with these contents."""
        return cls(Storage.holding(value), _identity(value.shape))

    @property
    def value(self) -> Value:
        if isinstance(self.part, Reinterpretation):
            return self.part.joined([*map(self.storage.read, self.part.index_maps(self.index_map))])
        whole = self.storage.read(self.index_map)
        return emit(Elementwise(self.part), whole) if self.part else whole

    @property
    def contents(self) -> Any:
        """The real array or scalar, if this is a whole constant or one element of it; else None."""
        node, index = self.storage.value.node, self.index_map.index
        if self.part or not node or not isinstance(node.op, Constant):
            return None
        if self.index_map.is_identity(node.op.type.shape):
            return node.op.array
        fixed = tuple(position for position in index if isinstance(position, int))
        return node.op.array[fixed] if not self.ndim and fixed == index else None

    def view_through(self, view: IndexMap) -> FakeArray:
        return FakeArray(self.storage, _compose(self.index_map, view), self.writeable, self.part)

    def permuted(self, order: Sequence[int]) -> FakeArray:
        return self.view_through(IndexMap.transpose(self.extents, order))

    def require_writeable(self, role: str = "assignment destination") -> None:
        if not self.writeable:
            raise ValueError(f"{role} is read-only")
        overlaps = any(step == 0 and n != 1 for n, step in zip(self.extents, self.steps)) or (
            self.storage.has_overlapping_view and layout.repeats_elements(self.extents, self.steps)
        )
        if overlaps and 0 not in self.extents:
            raise UnsupportedError("a write to an array whose elements overlap in memory")

    def store(self, value: Value) -> None:
        """Replaces the contents by a value of the same dtype and shape."""
        self.require_writeable()
        if 0 in self.extents:
            return
        if isinstance(self.part, Reinterpretation):
            for place, word in zip(self.part.index_maps(self.index_map), self.part.split(value)):
                self.storage.write(place, word)
            return
        if self.part:
            whole = self.storage.read(self.index_map)
            parts = (value if p == self.part else emit(Elementwise(p), whole) for p in _PARTS)
            value = emit(Elementwise("complex"), *parts)
        self.storage.write(self.index_map, value)

    def assign(self, other: Any) -> None:
        self[...] = other

    def stand_in(self) -> Any:
        shape = [extent for extent in self.extents if isinstance(extent, int)]
        if len(shape) < self.ndim:
            raise UnsupportedError("an array of run-time size has no stand-in")
        return as_strided(np.zeros(1, self.dtype), shape, [0] * self.ndim, writeable=self.writeable)

    def combines_with(self, other: object) -> bool:
        return getattr(type(other), "__array_ufunc__", True) is not None

    @property
    def extents(self) -> Shape:
        """The shape in the size algebra."""
        return self.index_map.shape

    @property
    def steps(self) -> Shape:
        """The strides in elements and in the size algebra; 0 along an axis of length one."""
        steps = layout.strides_through(self.index_map, self.storage.strides)
        if isinstance(self.part, Reinterpretation):
            return tuple(-(-step // self.part.count) for step in steps)
        return tuple(2 * step for step in steps) if self.part else steps

    @property
    def has_guessed_layout(self) -> bool:
        if isinstance(self.part, Reinterpretation) and self.ndim > 1:
            # `steps` are rounded where strides are no multiples of the itemsize.
            in_words = layout.strides_through(self.index_map, self.storage.strides)
            if any(step % self.part.count != 0 for step in in_words):
                return True
        return self.storage.order_is_guessed and sum(n != 1 for n in self.storage.value.shape) > 1

    @property
    def as_seen(self) -> FakeArray:
        """The array to ask about a layout that the program can observe."""
        if self.has_guessed_layout:
            raise UnsupportedError("the order of this array in memory may depend on the path")
        if self.storage.seen_strides is None:
            return self
        storage = Storage(self.storage.value, self.storage.seen_strides, order_is_guessed=False)
        return FakeArray(storage, self.index_map, self.writeable, self.part)

    @property
    def is_fixed(self) -> bool:
        """Whether the shape and the strides are known now."""
        return all(isinstance(size, int) for size in (*self.extents, *self.steps))

    def is_packed(self, order: str) -> bool:
        """Whether the elements are sure to follow each other with no gaps, in order "C" or "F"."""
        direction = 1 if order == "C" else -1
        return layout.is_packed(self.extents[::direction], self.steps[::direction])

    @property
    def is_fortran(self) -> bool:
        """Whether NumPy's order "A" means "F"."""
        return self.is_packed("F") and not self.is_packed("C")

    @property
    def dtype(self) -> DType:
        if isinstance(self.part, Reinterpretation):
            return self.part.dtype
        dtype = self.storage.value.dtype
        return part_dtype(dtype) if self.part else dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(number, self.extents))

    @shape.setter
    def shape(self, shape: Any) -> None:
        raise UnsupportedError("assigning to an array's shape is not supported: use reshape")

    @property
    def strides(self) -> tuple[Any, ...]:
        if isinstance(self.part, Reinterpretation) and self.part.count > 1:
            raise UnsupportedError("the strides of a field of mixed records are not supported")
        # No element depends on the stride of an axis of length one: it is that of a packed array.
        steps, span = list(self.as_seen.steps), product(())
        for axis in range(self.ndim)[:: 1 if self.is_fortran else -1]:
            if self.extents[axis] == 1:
                steps[axis] = span
            span = steps[axis] * self.extents[axis]
        return about_layout(self, None, tuple(number(step * self.itemsize) for step in steps))

    @property
    def ndim(self) -> int:
        return len(self.index_map.shape)

    @property
    def size(self) -> Any:
        return number(product(self.extents))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def flags(self) -> Flags:
        return Flags(self.as_seen)

    def setflags(self, write: Any = None, align: Any = None, uic: Any = None) -> None:
        if write is not None:
            self.flags.writeable = write
        if (align, uic) != (None, None):
            raise UnsupportedError("changing an array's flags is not supported")

    @property
    def flat(self) -> FlatIterator:
        return FlatIterator(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        FlatIterator(self)[:] = values

    @property
    def T(self) -> Any:
        return call_named("numpy.transpose", self)

    @property
    def mT(self) -> Any:
        return call_named("numpy.matrix_transpose", self)

    @property
    def real(self) -> Any:
        return call_named("numpy.real", self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real.assign(values)

    @property
    def imag(self) -> Any:
        return call_named("numpy.imag", self)

    @imag.setter
    def imag(self, values: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag.assign(values)

    def __getattr__(self, name: str) -> Any:
        if name in _SAME_AS_FUNCTION:
            return partial(call_named, f"numpy.{name}", self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if not callable(getattr(np.ndarray, name)):
            raise UnsupportedError(f"numpy.ndarray.{name} is not supported")
        return partial(call_named, f"numpy.ndarray.{name}", self)

    def __getitem__(self, key: Any) -> Any:
        return call_named("operator.getitem", self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        values = values.as_operand() if isinstance(values, ArrayWrapper) else values
        call_named("operator.setitem", self, key, values)

    def __index__(self) -> int:
        contents = self.contents
        return super().__index__() if contents is None else operator.index(contents)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return (self[position] for position in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype}, {self.extents})"

    __iadd__ = _in_place("operator.iadd")
    __isub__ = _in_place("operator.isub")
    __imul__ = _in_place("operator.imul")
    __itruediv__ = _in_place("operator.itruediv")
    __ifloordiv__ = _in_place("operator.ifloordiv")
    __imod__ = _in_place("operator.imod")
    __ipow__ = _in_place("operator.ipow")
    __imatmul__ = _in_place("operator.imatmul")
    __iand__ = _in_place("operator.iand")
    __ior__ = _in_place("operator.ior")
    __ixor__ = _in_place("operator.ixor")
    __ilshift__ = _in_place("operator.ilshift")
    __irshift__ = _in_place("operator.irshift")


_PARTS = ("real", "imag")


class FakeScalar(FakeArray):
    """A NumPy scalar, such as `x[1, 2]` or `x.sum()`: a snapshot that nothing can change."""

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(self.dtype.type, name) and not hasattr(np.ndarray, name):
            if name in NUMBER_METHODS:
                return partial(call_named, NUMBER_METHODS[name], self)
            raise UnsupportedError(f"numpy.{self.dtype}.{name} is not supported")
        return super().__getattr__(name)

    def view_through(self, view: IndexMap) -> FakeArray:
        return FakeArray.holding(self.value).view_through(view)

    def require_writeable(self, role: str = "") -> None:
        raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")

    def __setitem__(self, key: Any, values: Any) -> None:
        self.require_writeable()


class Flags:
    """`ndarray.flags`, for reading."""

    def __init__(self, array: FakeArray) -> None:
        c, f = array.is_packed("C"), array.is_packed("F")
        packing = {"c_contiguous": c, "contiguous": c, "c": c, "forc": f or c}
        packing |= {"f_contiguous": f, "fortran": f, "f": f}
        # With run-time sizes, an array that cannot be shown to be packed may still be.
        packing = {name: flag for name, flag in packing.items() if flag or array.is_fixed}
        vars(self).update(_array=array, _packing=packing, aligned=True)
        vars(self).update(writeable=array.writeable and not isinstance(array, FakeScalar))

    def __getattr__(self, name: str) -> bool:
        own = vars(self)
        if name not in own["_packing"]:
            raise UnsupportedError(f"the array flag {name!r} is not known here")
        return bool(about_layout(own["_array"], name, own["_packing"][name]))

    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, name.lower()))

    def __setattr__(self, name: str, flag: object) -> None:
        if name.lower() not in ("writeable", "w") or bool(flag) != vars(self)["writeable"]:
            raise UnsupportedError("changing an array's flags is not supported")

    __setitem__ = __setattr__


class FlatIterator:
    """`ndarray.flat`, for indexing and for iterating afresh."""

    _stands_for = np.flatiter

    def __init__(self, array: FakeArray) -> None:
        self.base = array
        self.line = array.view_through(IndexMap.reshape(array.extents, (product(array.extents),)))

    def __getitem__(self, key: Any) -> Any:
        return self.line[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        if np.ndim(values):
            values = call_named("numpy.resize", values, self.line[key].shape)
        self.line[key] = values

    def __iter__(self) -> Iterator[Any]:
        return iter(self.line)

    def __len__(self) -> int:
        return len(self.line)

    def copy(self) -> Any:
        return self.line.copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.flatiter, name):
            raise AttributeError(f"'numpy.flatiter' object has no attribute {name!r}")
        raise UnsupportedError(f"ndarray.flat.{name} is not supported: use enumerate")

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        raise UnsupportedError("ndarray.flat as an operand is not supported: use ravel")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __array__
