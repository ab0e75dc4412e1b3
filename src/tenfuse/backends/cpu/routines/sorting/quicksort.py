"""A vectorised quicksort in place, which skips the parts that hold no wanted rank.

Keys are integers or floats of 32 or 64 bits, and no float is NaN or -0.0. So equal keys have equal
bits, and the result does not depend on the way to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.compress import compress, split
from tenfuse.backends.cpu.routines.procedures import (
    Pointer,
    Setting,
    Variable,
    bit_length,
    count_true,
    first_lanes,
    greater,
    lesser,
    procedure,
    return_if,
    returning,
)
from tenfuse.backends.cpu.routines.sorting.networks import sort_block
from tenfuse.cost_model.sorting import NETWORK_VECTORS, PARTITION_VECTORS
from tenfuse.ir.dtypes import BOOL, INT64


class Windows(NamedTuple):
    """The wanted ranks of a row: `width` from each of the `starts`."""

    starts: Pointer
    number: Vec
    width: Vec

    @staticmethod
    def whole(length: Vec) -> "Windows":
        starts = Pointer.on_stack(length.function, INT64, 1)
        starts[0] = 0
        return Windows(starts, length.like(1), length)

    def overlap(self, begin: Vec, end: Vec) -> Vec:
        function = begin.function
        with function.loop(0, self.number, carried=[function.constant(False, BOOL)]) as loop:
            start = self.starts[loop.index]
            loop.values = [loop.values[0] | ((start < end) & (begin < start + self.width))]
        return loop.results[0]


def sort_range(keys: Pointer, begin: Vec, end: Vec, wanted: Windows, longest: Setting) -> None:
    """Puts the wanted ranks of `keys[begin:end]` in place, with lesser keys before each."""
    vectors = max(-(-longest.value // keys.lanes), 2)
    if vectors <= NETWORK_VECTORS:
        sort_block(keys + begin, end - begin, 1 << (vectors - 1).bit_length())
    else:
        _quicksort(keys.function, keys, begin, end, wanted, 2 * bit_length(end - begin))


def sort_all(keys: Pointer, count: Vec, longest: Setting) -> None:
    sort_range(keys, count.like(0), count, Windows.whole(count), longest)


@procedure()
def _quicksort(
    function: Function, keys: Pointer, first: Vec, end: Vec, wanted: Windows, depth: Vec
) -> None:
    """A heap sort takes over after `depth` partitions, so no input takes quadratic time."""
    with function.repeat([first, depth]) as loop:
        begin, depth = loop.values
        part, count = keys + begin, end - begin
        loop.leave_if(~wanted.overlap(begin, end))
        with returning(count <= NETWORK_VECTORS * keys.lanes):
            sort_block(part, count, NETWORK_VECTORS)
        with returning(depth.eq(0)):
            _heap_sort(function, part, count)
        # Both sides get a key: the pivot's equals go left unless some key is known to be less.
        least, pivot, most = _samples(part, count)
        with function.branch(least.eq(most)) as branch:
            other = _first_other(function, part, count, pivot)
            return_if(other.eq(count))
            branch.give(part[other])
            branch.otherwise()
            branch.give(least)
        with function.branch(branch.results[0] < pivot) as branch:
            branch.give(partition(function, part, count, pivot, takes_equals=False))
            branch.otherwise()
            branch.give(partition(function, part, count, pivot, takes_equals=True))
        middle = begin + branch.results[0]
        _quicksort(function, keys, begin, middle, wanted, depth - 1)
        loop.values = [middle, depth - 1]


def _samples(keys: Pointer, count: Vec) -> tuple[Vec, Vec, Vec]:
    """Three medians of three, in order."""

    def ordered(a: Vec, b: Vec, c: Vec) -> tuple[Vec, Vec, Vec]:
        low, high = lesser(a, b), greater(a, b)
        return lesser(low, c), greater(low, lesser(high, c)), greater(high, c)

    step = count.binary("udiv", 9)
    samples = [keys[step * k + (step >> 1)] for k in range(9)]
    return ordered(*(ordered(*samples[k::3])[1] for k in range(3)))


@procedure(INT64)
def _first_other(function: Function, keys: Pointer, count: Vec, key: Vec) -> Vec:
    """The place of the first key that is not `key`, or else `count`."""
    lanes = 2 * keys.lanes
    with function.repeat([function.constant(0)]) as loop:
        (at,) = loop.values
        loop.leave_if(at + lanes > count, at)
        loop.leave_if(keys.load(at, lanes).ne(key).any(), at)
        loop.values = [at + lanes]
    with function.loop(loop.results[0], count) as loop:
        return_if(keys[loop.index].ne(key), loop.index)
    return count


@procedure(INT64)
def partition(
    function: Function, keys: Pointer, count: Vec, pivot: Vec, *, takes_equals: bool
) -> Vec:
    """Moves the keys that are less than `pivot` to the front, and returns their number.

    Each vector is stored whole at both ends. Room for that comes from setting a block of each end
    aside, and reading on from whichever has less. A block is loaded a step before it is stored, so
    that the choice of end need not wait for the last stores' counts.
    """
    lanes = keys.lanes
    block = PARTITION_VECTORS * lanes
    left, right = Variable(function.constant(0)), Variable(count)

    def goes_left(vec: Vec) -> Vec:
        return vec <= pivot if takes_equals else vec < pivot

    def load_block(at: Vec | int) -> list[Vec]:
        return [(keys + at).load(k, lanes) for k in range(0, block, lanes)]

    def set_aside(number: int, vectors: Sequence[Vec]) -> None:
        for k, vec in enumerate(vectors):
            aside[number * block + k * lanes] = vec

    def distribute(vec: Vec) -> None:
        mask = goes_left(vec)
        keys[left.value] = (keys + -lanes)[right.value] = split(vec, mask)
        taken = count_true(mask)
        left.value += taken
        right.value += taken - lanes

    with function.branch(count < 3 * block, rare=True):
        with function.loop(0, count) as loop:
            key = keys[loop.index]
            keys[loop.index] = keys[left.value]
            keys[left.value] = key
            left.value += count_true(goes_left(key))
        return_if(function.constant(True, BOOL), left.value)
    aside = Pointer.on_stack(function, keys.dtype, 4 * block)
    set_aside(0, load_block(0))
    set_aside(1, load_block(count - block))
    with function.repeat([function.constant(2 * block), count - block, *load_block(block)]) as loop:
        begin, end, *current = loop.values
        loop.leave_if(end - begin < block, *loop.values)
        is_front = begin - left.value <= right.value - end
        # Arithmetic, since LLVM would turn selects into a branch that cannot be predicted.
        front = function.pure(f"freeze {is_front.convert('sext', INT64).typed}")
        step = begin.named(front) & block
        following = load_block(end - block + (begin.named(front) & (begin - end + block)))
        for vec in current:
            distribute(vec)
        loop.values = [begin + step, end - block + step, *following]
    begin, end, *current = loop.results
    set_aside(2, current)
    set_aside(3, load_block(begin))
    # With the odd keys gone, the gap is whole vectors, so the two stores never overlap in part.
    remaining = 3 * block + (end - begin)
    whole = remaining & -lanes
    odd = aside.load(whole, lanes)
    is_key = first_lanes(remaining - whole, odd)
    lefts, rights = is_key & goes_left(odd), is_key & ~goes_left(odd)
    keys[left.value], keys[right.value - lanes] = compress(odd, lefts), split(odd, ~rights)
    left.value += count_true(lefts)
    right.value -= count_true(rights)
    with function.loop(0, whole, lanes) as loop:
        distribute(aside.load(loop.index, lanes))
    return left.value


@procedure()
def _heap_sort(function: Function, keys: Pointer, count: Vec) -> None:
    with function.loop(0, count) as loop:
        root = count - 1 - loop.index
        _sift_down(function, keys, root, count, keys[root])
    with function.loop(1, count) as loop:
        last = count - loop.index
        key = keys[last]
        keys[last] = keys[0]
        _sift_down(function, keys, 0, last, key)


@procedure()
def _sift_down(function: Function, keys: Pointer, root: Vec, count: Vec, key: Vec) -> None:
    with function.repeat([root]) as loop:
        (at,) = loop.values
        first = 2 * at + 1
        loop.leave_if(first >= count, at)
        second = lesser(first + 1, count - 1)
        child = (keys[first] < keys[second]).select(second, first)
        loop.leave_if(keys[child] <= key, at)
        keys[at] = keys[child]
        loop.values = [child]
    keys[loop.results[0]] = key
