"""The meaning of the functions that make iterators: builtins, `itertools` and NumPy's.

Over arrays, ranges and generators they are the loops in `iterator_prelude`. Over anything else,
which Python must unroll, they are Python's own.
"""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tenfuse.decompositions.extents import bind, static_size
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.interpret import iterator_prelude as prelude
from tenfuse.frontends.numpy.interpret import sequences
from tenfuse.frontends.numpy.interpret.current import current_interpreter
from tenfuse.frontends.numpy.interpret.effort import MOST_TRIPS
from tenfuse.frontends.numpy.interpret.generators import Generator, is_inlinable, may_inline
from tenfuse.frontends.numpy.interpret.handlers import Suppress
from tenfuse.frontends.numpy.interpret.scalars import check
from tenfuse.frontends.numpy.interpret.sequences import IndexedIterator, SymbolicRange
from tenfuse.frontends.numpy.values.proxies import ObjectProxy
from tenfuse.ir.sizes import LARGEST_SIZE, Size, maximum, minimum
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.number import number

_MOST_NESTED = 6  # The most loops that one product or combination becomes.
_LONGEST_PERMUTED = 12


def _call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return current_interpreter().calls.call(function, *args, **keywords)


def _callee(function: Any) -> Any:
    return function and current_interpreter().calls.callee(function)


def is_looped(items: Any) -> bool:
    """Whether a `for` over `items` can stay a loop."""
    is_loop = is_inlinable(items) or isinstance(items, ObjectProxy)
    is_loop = is_loop or hasattr(type(items), "run_loop")  # Such as a progress bar.
    return may_inline() and (is_loop or sequences.is_indexable(items))


def _same(item: Any) -> Any:
    return item


def _always(item: Any) -> bool:
    return True


def _source(items: Any) -> prelude.Items:
    return lambda: items


def _at(indexed: IndexedIterator, position: Any) -> Any:
    """The item at a run-time position that is known to be in range."""
    size = static_size(position)
    return indexed.item(bind(position, 0, maximum(indexed.length - 1, 0)) if size is None else size)


def _unrolled(items: Any, length: int) -> Any:
    """Python's own iterator. If a loop over it would be refused, the refusal comes now."""
    if length > MOST_TRIPS:
        raise UnsupportedError(f"a loop that Python must unroll is too long: {length:,} trips")
    return items


def _is_pool(items: Any) -> bool:
    is_array = type(items) is FakeArray and items.ndim > 0
    return may_inline() and (is_array or isinstance(items, range | SymbolicRange))


def _pool(items: Any) -> Any:
    """What `itertools` keeps of an argument: a vector's numbers as they are now."""
    if type(items) is FakeArray:
        return items.copy() if items.ndim == 1 else items
    return items if isinstance(items, range | SymbolicRange) else tuple(items)


# The builtins


def iter_(items: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(_callee(items), *sentinel)
    if not _is_pool(items):
        return iter(items)
    current_interpreter().has_speculated = True
    indexed: Any = sequences.as_indexed(items)
    return _call(prelude.Cursor, lambda position: _at(indexed, position), number(indexed.length))


def next_(items: Any, *default: Any) -> Any:
    if is_inlinable(items) and items.is_filter:
        return _call(prelude.first, _source(items), default)
    if not isinstance(items, ObjectProxy):
        return next(items, *default)
    if default:
        return _call(prelude.next_or, items, *default)
    return current_interpreter().attributes.call_special(items, "__next__")


def of_object(items: ObjectProxy) -> Any:
    """What a `for` over one of the program's objects runs over."""
    iterator = current_interpreter().attributes.call_special(items, "__iter__")
    is_followed = isinstance(iterator, ObjectProxy) and may_inline()
    return _call(prelude.drained, iterator) if is_followed else iterator


def reduced(function: Any, items: Generator, empty: type[Exception]) -> Any:
    return _call(prelude.reduced, function, _source(items), empty)


def comprehended(element: Any, test: Any, items: Any, is_nested: bool) -> Any:
    """A generator expression. If it `is_nested`, each element is the generator of further loops."""
    generator = _call(
        prelude.flattened if is_nested else prelude.filtered, element, test, _source(items)
    )
    generator.is_filter = True
    return generator


def filter_(test: Any, items: Any, keeps: bool = True) -> Any:
    if not may_inline():
        return (filter if keeps else itertools.filterfalse)(_callee(test), items)
    truth = current_interpreter().calls.callee(bool)
    return comprehended(_same, lambda x: truth(_call(test or _same, x)) ^ (not keeps), items, False)


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if is_looped(iterable) and not sequences.is_indexable(iterable):
        return _call(prelude.enumerated, _source(iterable), _call(operator.index, start))
    return current_interpreter().effort.measured(sequences.enumerate_(iterable, start), iterable)


def zip_(*given: Any, strict: bool = False) -> Any:
    """One generator can drive a loop in which the other sequences are indexed."""
    lazy = [n for n, items in enumerate(given) if not sequences.is_indexable(items)]
    iterators = [items for items in given if isinstance(items, IndexedIterator)]
    is_plain = not (
        strict or len(set(iterators)) < len(iterators) or any(x.calls for x in iterators)
    )
    if not (is_plain and len(lazy) == 1 and is_looped(given[lazy[0]])):
        return current_interpreter().effort.measured(sequences.zip_(*given, strict=strict), *given)
    (split,) = lazy
    others: list[Any] = [sequences.as_indexed(x) for n, x in enumerate(given) if n != split]

    def row(position: Any, item: Any) -> tuple[Any, ...]:
        items = [_at(indexed, position) for indexed in others]
        return *items[:split], item, *items[split:]

    before, after = (
        number(reduce(minimum, (x.length for x in part))) if part else None
        for part in (others[:split], others[split:])
    )
    return _call(prelude.zipped, _source(given[split]), row, before, after)


def map_(function: Any, *given: Any) -> Any:
    if all(map(sequences.is_indexable, given)) or not all(map(is_looped, given)):
        return sequences.map_(function, *given)
    return starmap(function, zip_(*given))


# itertools


def starmap(function: Any, items: Any) -> Any:
    if not is_looped(items):
        return itertools.starmap(_callee(function), items)
    return _call(prelude.filtered, lambda row: _call(function, *row), _always, _source(items))


def _unless_unrolled(native: Callable[..., Any], inlined: Callable[..., Any]) -> Callable[..., Any]:
    def meaning(*args: Any, **keywords: Any) -> Any:
        return _call(inlined, *args, **keywords) if may_inline() else native(*args, **keywords)

    return meaning


def _with_test(
    native: Callable[..., Any], inlined: Callable[..., Any], test: Any, items: Any
) -> Any:
    return _call(inlined, test, _source(items)) if may_inline() else native(_callee(test), items)


def chain(*parts: Any) -> Any:
    if not any(map(is_looped, parts)):
        return itertools.chain(*parts)
    return _call(prelude.flattened, lambda n: parts[n], _always, _source(tuple(range(len(parts)))))


def chain_from_iterable(parts: Any) -> Any:
    if not may_inline():
        return itertools.chain.from_iterable(parts)
    return _call(prelude.flattened, _same, _always, _source(parts))


def cycle(items: Any) -> Any:
    is_fixed = may_inline() and isinstance(items, range | SymbolicRange | tuple | str)
    return _call(prelude.cycle, items) if is_fixed else itertools.cycle(items)


def islice(items: Any, *bounds: Any) -> Any:
    if not is_looped(items):
        return itertools.islice(items, *bounds)
    given = slice(*bounds)
    limits: Any = (
        default if bound is None else _call(operator.index, bound)
        for bound, default in zip((given.start, given.stop, given.step), (0, None, 1))
    )
    start, stop, step = limits
    is_valid = (start >= 0) & (step >= 1) & (stop is None or stop >= 0)
    check(is_valid, ValueError, "the arguments of islice() must not be negative, nor its step zero")
    return _call(prelude.islice, _source(items), start, stop, step)


def pairwise(items: Any) -> Any:
    return (
        _call(prelude.pairwise, _source(items)) if is_looped(items) else itertools.pairwise(items)
    )


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    if not is_looped(iterable):
        return itertools.accumulate(iterable, _callee(func), initial=initial)
    return _call(prelude.accumulate, _source(iterable), func or operator.add, initial)


def compress(data: Any, selectors: Any) -> Any:
    return comprehended(lambda x: x[0], lambda x: x[1], zip_(data, selectors), False)


def product(*given: Any, repeat: int = 1) -> Any:
    are_ranges = all(isinstance(items, range) for items in given)
    if are_ranges or not any(map(_is_pool, given)) or not 0 <= len(given) * repeat <= _MOST_NESTED:
        return sequences.product(*given, repeat=repeat)
    return _call(prelude.product, tuple(map(_pool, given)) * repeat)


def _combinations(native: Callable[..., Any], gap: int, iterable: Any, r: Any) -> Any:
    if not (_is_pool(iterable) and type(r) is int and 0 <= r <= _MOST_NESTED):
        pool = tuple(iterable)
        items = native(pool, r)
        return _unrolled(items, math.comb(max(len(pool) + (1 - gap) * (r - 1), 0), r))
    indexed: Any = sequences.as_indexed(_pool(iterable))
    length = number(maximum(indexed.length, 0))
    return _call(prelude.combinations, lambda index: _at(indexed, index), length, r, 0, gap)


def permutations(iterable: Any, r: Any = None) -> Any:
    """One loop, whose counter has the digits of each permutation in the factorial base."""
    if not _is_pool(iterable):
        pool = tuple(iterable)
        return _unrolled(itertools.permutations(pool, r), math.perm(len(pool), r))
    indexed: Any = sequences.as_indexed(_pool(iterable))
    size = indexed.length if r is None else r
    if type(size) is not int or not 0 <= size <= _LONGEST_PERMUTED:
        return itertools.permutations(iterable, r)
    choices: list[Any] = [maximum(indexed.length - k, 0) for k in range(size)]
    if isinstance(length := math.prod(choices), int) and length > LARGEST_SIZE:
        return itertools.permutations(iterable, r)

    def item(index: Size) -> tuple[Any, ...]:
        chosen: list[Any] = []
        for count in choices[::-1]:
            index, digit = index // maximum(count, 1), number(index % maximum(count, 1))
            chosen = [digit, *(later + (later >= digit) for later in chosen)]
        return tuple(_at(indexed, position) for position in chosen)

    return IndexedIterator(length, item)


def ndindex(*shape: Any) -> Any:
    sizes = shape[0] if shape and isinstance(shape[0], tuple) else shape
    return product(*map(sequences.range_, sizes))


def ndenumerate(array: FakeArray) -> Any:
    return map_(lambda index: (index, array[index]), ndindex(array.shape))


ITERATORS: dict[Any, Callable[..., Any]] = {
    iter: iter_,
    next: next_,
    range: sequences.range_,
    enumerate: enumerate_,
    zip: zip_,
    reversed: sequences.reversed_,
    map: map_,
    filter: filter_,
    itertools.filterfalse: partial(filter_, keeps=False),
    itertools.starmap: starmap,
    itertools.count: _unless_unrolled(itertools.count, prelude.count),
    itertools.repeat: _unless_unrolled(itertools.repeat, prelude.repeat),
    itertools.takewhile: partial(_with_test, itertools.takewhile, prelude.takewhile),
    itertools.dropwhile: partial(_with_test, itertools.dropwhile, prelude.dropwhile),
    itertools.chain: chain,
    itertools.chain.from_iterable: chain_from_iterable,
    itertools.cycle: cycle,
    itertools.islice: islice,
    itertools.pairwise: pairwise,
    itertools.accumulate: accumulate,
    itertools.compress: compress,
    itertools.product: product,
    itertools.combinations: partial(_combinations, itertools.combinations, 1),
    itertools.combinations_with_replacement: partial(
        _combinations, itertools.combinations_with_replacement, 0
    ),
    itertools.permutations: permutations,
    itertools.zip_longest: itertools.zip_longest,
    np.ndindex: ndindex,
    np.ndenumerate: ndenumerate,
    contextlib.suppress: lambda *classes: Suppress(classes),
}
