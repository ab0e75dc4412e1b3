"""Python's and NumPy's functions that loop, written so that a capture can keep the loop a loop."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.values.union_ops import dtype_of

REWRITE_AS_USER_CODE = True  # Unlike the rest of the compiler, these functions get hooks.


def fold(function: Callable[[Any, Any], Any], items: Any, total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def pair_with(pairs: list[Any], keys: Any, value: Any) -> None:
    for key in keys:
        pairs.append((key, value))


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def vectorized(
    function: Callable[..., Any], otypes: Any, excluded: Any, /, *args: Any, **keywords: Any
) -> Any:
    """`np.vectorize`. As in NumPy, an extra call on NumPy's own scalars finds the dtypes."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
    mapped = [key for key in given if key not in excluded]
    if not mapped:
        return function(*args, **keywords)
    arrays = np.broadcast_arrays(*[given[key] for key in mapped])

    def call(items: list[Any]) -> Any:
        found = {**given, **dict(zip(mapped, items))}
        result = function(*[found[n] for n in range(len(args))], **{k: found[k] for k in keywords})
        parts = result if isinstance(result, tuple) else (result,)
        if any(np.ndim(part) for part in parts) or (len(parts) < 2 and parts is result):
            raise UnsupportedError("numpy.vectorize of a function that gives a sequence")
        return parts

    dtypes = otypes or [dtype_of(part) for part in call([array.flat[0] for array in arrays])]
    results = tuple([np.empty(arrays[0].shape, dtype) for dtype in dtypes])
    for index in np.ndindex(arrays[0].shape):
        parts = call([array[index].item() for array in arrays])
        if len(parts) != len(results):
            raise UnsupportedError("numpy.vectorize needs an output type for each result")
        for n in range(len(results)):
            results[n][index] = parts[n]
    return results if len(results) > 1 else results[0]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **keywords: Any
) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    places = np.ndindex(rows.shape[:-1])
    start = next(places)
    first = func1d(rows[start], *args, **keywords)
    result = np.empty(rows.shape[:-1] + np.shape(first), dtype_of(first))
    result[start] = first
    for index in places:
        result[index] = np.asarray(func1d(rows[index], *args, **keywords))
    new = range(np.ndim(first))
    return np.moveaxis(
        result, [rows.ndim - 1 + n for n in new], [axis % rows.ndim + n for n in new]
    )


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


# The items of a heap move exactly as in `heapq`, since the program can see their order.


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, item, len(heap) - 1, 0)


def heappop(heap: list[Any]) -> Any:
    item = heap.pop()
    if heap:
        item = heapreplace(heap, item)
    return item


def heapreplace(heap: list[Any], item: Any) -> Any:
    least = heap[0]
    _settle(heap, item, 0)
    return least


def heappushpop(heap: list[Any], item: Any) -> Any:
    if heap and heap[0] < item:
        item = heapreplace(heap, item)
    return item


def heapify(heap: list[Any]) -> None:
    for root in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, heap[root], root)


def _rise(heap: list[Any], item: Any, hole: int, root: int) -> None:
    """Stores `item` at `hole`, or as far above it as it belongs."""
    while hole > root and item < heap[(hole - 1) // 2]:
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = item


def _settle(heap: list[Any], item: Any, root: int) -> None:
    """Replaces the item at `root`: the hole sinks to a leaf, and `item` rises from there."""
    hole = root
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[hole] = heap[child]
        hole = child
    _rise(heap, item, hole, root)


def bisect_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    hi = len(a) if hi is None else hi
    if lo < 0:
        raise ValueError("lo must be non-negative")
    while lo < hi:
        middle = (lo + hi) // 2
        if (a[middle] if key is None else key(a[middle])) < x:
            lo = middle + 1
        else:
            hi = middle
    return int(lo)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    hi = len(a) if hi is None else hi
    if lo < 0:
        raise ValueError("lo must be non-negative")
    while lo < hi:
        middle = (lo + hi) // 2
        if x < (a[middle] if key is None else key(a[middle])):
            hi = middle
        else:
            lo = middle + 1
    return int(lo)


def insort_left(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)
