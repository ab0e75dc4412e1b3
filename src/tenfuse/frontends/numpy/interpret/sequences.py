"""What a loop can run over without unrolling: things with a length and an item for each index."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from tenfuse.decompositions.extents import bind, is_integer, static_size
from tenfuse.errors import LimitError, UnsupportedError
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.scalars import check, converted, select
from tenfuse.frontends.numpy.values.characters import character_at
from tenfuse.frontends.numpy.values.libraries import is_native
from tenfuse.frontends.numpy.values.locations import variables_of
from tenfuse.frontends.numpy.values.proxies import LONG, DynamicContainer
from tenfuse.ir.indexing import unravel
from tenfuse.ir.sizes import Size, maximum, minimum, provably_le
from tenfuse.tracing.array import FakeArray, FlatIterator
from tenfuse.tracing.dispatch import call
from tenfuse.tracing.number import number
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper

# A bound of a range that comes from data must be within this, so that index arithmetic is exact.
_LIMIT = 2**46
RANGE_TOO_LONG = "a range is too long to compile"


@dataclass(eq=False)
class IndexedIterator(Iterator[Any]):
    """An iterator over `item(0)` to `item(length - 1)`. The length may be negative."""

    length: Size
    item: Callable[[Size], Any]
    calls: bool = False  # Whether making an item runs the program's own code.
    position: Size | None = 0

    def __next__(self) -> Any:
        position = self._position()
        if provably_le(self.length, position):
            raise StopIteration
        if not provably_le(position + 1, self.length):
            raise UnsupportedError("Python needs a number of items that is known only at run time")
        current_interpreter().count_trip()
        self.position = position + 1
        return self.item(position)

    def rest(self) -> IndexedIterator:
        """A new iterator over the items that are left. This one cannot be used again."""
        start = self._position()
        self.position = None
        return IndexedIterator(
            self.length - start, lambda index: self.item(start + index), self.calls
        )

    def reachable(self) -> Iterator[Any]:
        """What making an item may use and change, such as the variables of a mapped function."""
        waiting: list[Any] = [self]
        while waiting:
            held = waiting.pop()
            if isinstance(held, IndexedIterator):
                waiting.append(held.item)
            elif type(held) is list and all(isinstance(x, IndexedIterator) for x in held):
                waiting += held
            elif isinstance(held, partial):
                waiting += [held.func, *held.args, *held.keywords.values()]
            elif is_native(held):
                waiting += [variable.get() for variable in variables_of(held)]
            else:
                yield held

    def _position(self) -> Size:
        if self.position is None:
            raise UnsupportedError("an iterator that a loop has used is used again")
        return self.position


@dataclass(frozen=True, eq=False)
class SymbolicRange:
    """A `range` with run-time bounds."""

    length: Size
    item: Callable[[Size], Any]
    _stands_for = range

    def __iter__(self) -> IndexedIterator:
        return IndexedIterator(self.length, self.item)

    def _refuse(self, *operands: Any) -> NoReturn:
        raise UnsupportedError("this use of a range with run-time bounds is not supported")

    __bool__ = __eq__ = __hash__ = _refuse


def as_indexed(items: Any) -> IndexedIterator | None:
    if isinstance(items, IndexedIterator):
        return items.rest()
    if isinstance(items, SymbolicRange):
        return iter(items)
    if isinstance(items, range):
        return IndexedIterator(len(items), lambda index: number(items.start + items.step * index))
    if isinstance(items, DynamicContainer) and items.is_indexable:
        return IndexedIterator(*items.indexed())
    if isinstance(items, ArrayWrapper) and items.has_rows:
        return IndexedIterator(items.array.extents[0], lambda index: items.row(number(index)))
    if isinstance(items, FlatIterator):
        items = items.line
    if type(items) is str and len(items) > LONG:
        return IndexedIterator(len(items), lambda index: character_at(items, number(index)))
    if isinstance(items, FakeArray) and items.ndim:
        return IndexedIterator(items.extents[0], lambda index: items[number(index)])
    return None


def is_indexable(items: Any) -> bool:
    if isinstance(items, DynamicContainer):
        return items.is_indexable
    if type(items) is str:
        return len(items) > LONG
    return isinstance(items, IndexedIterator | SymbolicRange | range) or (
        isinstance(items, FakeArray) and items.ndim > 0
    )


def _all_indexed(sequences: Iterable[Any]) -> list[IndexedIterator]:
    """An indexed iterator for each of the `sequences`, or none at all if one of them has none."""
    distinct = len({id(x) for x in sequences if isinstance(x, IndexedIterator)})
    if distinct < sum(isinstance(x, IndexedIterator) for x in sequences):
        return []
    return (
        list(filter(None, map(as_indexed, sequences))) if all(map(is_indexable, sequences)) else []
    )


def _bounded(bound: Any) -> Size:
    if isinstance(bound, Fake) and not is_integer(bound):
        raise TypeError("the argument of range cannot be interpreted as an integer")
    size = static_size(converted(int, bound) if isinstance(bound, Fake) else bound)
    if size is not None:
        return size
    bound = call(int, bound)
    check((bound >= -_LIMIT) & (bound <= _LIMIT), LimitError, RANGE_TOO_LONG)
    return bind(bound, -_LIMIT, _LIMIT)


def range_(*bounds: Any) -> Any:
    sizes: list[Any] = list(map(_bounded, bounds))
    if all(isinstance(size, int) for size in sizes) or not 1 <= len(sizes) <= 3:
        return range(*sizes)
    start, stop, step = (0, *sizes, 1) if len(sizes) == 1 else (*sizes, 1)[:3]
    if provably_le(1, step):
        length = (stop - start + step - 1) // step
    elif provably_le(step, -1):
        length = (start - stop - step - 1) // -step
    else:
        stride, span = number(step), number(stop - start)
        check(stride != 0, ValueError, "range() arg 3 must not be zero")
        count = (span + stride - select(stride > 0, 1, -1)) // stride
        length = bind(count, -2 * _LIMIT - 1, 2 * _LIMIT + 1)
        return SymbolicRange(
            length, lambda i: number(bind(number(start) + stride * number(i), -_LIMIT, _LIMIT))
        )
    return SymbolicRange(length, lambda index: number(start + step * index))


def enumerate_(items: Any, start: Any = 0) -> Any:
    if indexed := as_indexed(items):
        return replace(indexed, item=lambda index: (start + number(index), indexed.item(index)))
    return enumerate(items, start)


def zip_(*sequences: Any, strict: bool = False) -> Any:
    if not (iterators := _all_indexed(sequences)):
        return zip(*sequences, strict=strict)
    # Python finds that a sequence has ended only after making another item of each earlier one.
    pairs = itertools.combinations(iterators, 2)
    if not strict and any(a.calls and not provably_le(a.length, b.length) for a, b in pairs):
        return zip(*iterators)
    length = iterators[0].length
    for indexed in iterators[1:]:
        if strict:
            equal = number(maximum(indexed.length, 0)) == number(maximum(length, 0))
            interpreter = current_interpreter()
            unwinds = interpreter.inputs.plan.unwinds is not None
            if equal is not True and (unwinds or interpreter.exceptions.catcher_of(ValueError)):
                raise UnsupportedError("zip() finds that lengths differ only at the end")
            check(equal, ValueError, "the arguments of zip() differ in length")
        length = minimum(length, indexed.length)
    calls = any(indexed.calls for indexed in iterators)
    return IndexedIterator(
        length, lambda index: tuple(indexed.item(index) for indexed in iterators), calls
    )


def reversed_(items: Any) -> Any:
    if not isinstance(items, IndexedIterator) and (indexed := as_indexed(items)):
        return IndexedIterator(
            indexed.length, lambda index: indexed.item(indexed.length - 1 - index)
        )
    return reversed(items)


def map_(function: Callable[..., Any], *sequences: Any) -> Any:
    function, rows = current_interpreter().calls.callee(function), zip_(*sequences)
    if isinstance(rows, IndexedIterator):
        return IndexedIterator(rows.length, lambda index: function(*rows.item(index)), calls=True)
    return itertools.starmap(function, rows)


def product(*sequences: Any, repeat: int = 1) -> Any:
    if not (sequences and all(isinstance(items, range) for items in sequences)):
        return itertools.product(*sequences, repeat=repeat)
    iterators, shape = _all_indexed(sequences) * repeat, tuple(map(len, sequences)) * repeat
    return IndexedIterator(
        math.prod(shape),
        lambda index: tuple(
            indexed.item(i) for indexed, i in zip(iterators, unravel(index, shape))
        ),
    )
