"""What compiled code assumes of a call to a library, and the check of that on every call.

The callee gets arrays that are laid out as the eager program's are, so it does what it would do
there. All that the program could see of the call must then be as it was compiled: how the results
nest, their types, shapes and strides, which of them share memory, and which operands changed.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfuse.errors import UnsupportedError
from tenfuse.runtime.program import Array

Call: TypeAlias = Callable[[list[Array]], Any]
# One for each container and each leaf of the results, in a form that JSON keeps:
#   ["container", type, keys]     ["array", dtype, shape, strides, writeable]     ["value", type]
#   ["operand", position], the very object     ["view", position, writeable], of all of it
#   ["shared"], for any other view of an operand or of another result
#   ["object", type, shape, dtype], for one with a shape, such as a sparse matrix
# An extent of None is open: it may be anything. One of `[k]` is item k of the operands' `sizes_of`.
# An array with either kind has no strides, but None for C order, or "F".
Description: TypeAlias = list[Any]

_SHAPED = ("array", "object")
_MOST_COMPARED_AS_BYTES = 1 << 16
_HELD = threading.local()  # The `arrays` of open shape that this thread's last call gave.


class Outcome(NamedTuple):
    """What one call did. `written` has the positions of the operands that it changed."""

    results: Any
    descriptions: list[Description]
    written: frozenset[int]
    sizes: tuple[int, ...] = ()  # The operands' `sizes_of`.
    is_guess: bool = False  # Whether the operands were samples.


class ContractError(UnsupportedError):
    """A call had another `outcome` than it was compiled for. It changed none of its operands."""

    outcome: Outcome
    contract: "Contract"


@dataclass(frozen=True, eq=False)
class Contract:
    """`strides` are the eager operands', in elements. A callee that `is_pure` writes to none."""

    label: str
    strides: list[list[int]]
    read_only: list[int]
    is_pure: bool
    descriptions: list[Description] = field(default_factory=list)
    written: list[int] = field(default_factory=list)
    capacity: int = 0  # The code in a file of format 1 takes an open length padded to this.

    @cached_property
    def leaves(self) -> list[Description]:
        return [description for description in self.descriptions if description[0] != "container"]

    def outcome(self, call: Call, operands: Sequence[Array]) -> tuple[Outcome, list[Array]]:
        """Makes the call. Returns also the arrays that the callee got."""
        arrays = list(map(self.laid_out, operands, range(len(self.strides))))
        return self._observed(call(arrays), arrays, operands), arrays

    def laid_out(self, operand: Array, position: int) -> Array:
        """The operand as the callee is to get it."""
        array = laid_out(operand, self.strides[position], copy=not self.is_pure)
        if self.is_pure or position in self.read_only:
            array.setflags(write=False)
        return array

    def _observed(self, results: Any, arrays: list[Array], operands: Sequence[Array]) -> Outcome:
        pairs = () if self.is_pure else enumerate(zip(arrays, operands))
        written = frozenset([position for position, pair in pairs if differ(*pair)])
        descriptions: list[Description] = []
        _describe(results, arrays, [], descriptions)
        return Outcome(results, descriptions, written)

    def fulfil(self, call: Call, operands: Sequence[Array]) -> tuple[list[Any], list[Any]]:
        """Makes the call and checks it. Returns what compiled code takes, and any other objects.

        It takes the new arrays and numbers, and then the operands that may have been written. An
        array of open shape gives its open extents, and waits for `held_arrays` to get memory.
        """
        arrays = list(map(self.laid_out, operands, range(len(self.strides))))
        return self.accept(call(arrays), arrays, operands)

    def accept(
        self, results: Any, arrays: list[Array], operands: Sequence[Array]
    ) -> tuple[list[Any], list[Any]]:
        """The rest of `fulfil`, once the callee has given `results` for `arrays`."""
        outcome = self._observed(results, arrays, operands)
        if outcome.descriptions != self.descriptions or outcome.written:
            self._require_fit(outcome._replace(sizes=sizes_of(arrays)))
        outputs, objects, held = list[Any](), [], []
        for description, leaf in zip(self.leaves, leaves_of(outcome.results)):
            if self.capacity and is_open(description):
                outputs += [np.resize(leaf, (self.capacity, *leaf.shape[1:])), len(leaf)]
            elif is_open(description):
                outputs += [n for n, known in zip(leaf.shape, description[2]) if known is None]
                held.append(leaf)
            elif description[0] == "array" or is_number(leaf):
                outputs.append(leaf)
            elif description[0] in ("value", "object") and leaf is not None:
                objects.append(leaf)
        if held:
            hold(held)
        return [*outputs, *(arrays[position] for position in self.written)], objects

    def _require_fit(self, outcome: Outcome) -> None:
        pairs = zip(self.descriptions, outcome.descriptions)
        if broken := next((x for x in pairs if not self._fits(*x, outcome.sizes)), None):
            problem = f"gave {_as_text(broken[1])}, and was compiled to give {_as_text(broken[0])}"
        elif not outcome.written.issubset(self.written):
            problem = "changed an argument that it was compiled only to read"
        else:
            return
        error = ContractError(f"{self.label} {problem}")
        error.outcome, error.contract = outcome, self
        raise error

    def _fits(self, expected: Description, found: Description, sizes: Sequence[int]) -> bool:
        if expected == found or expected[0] not in _SHAPED or expected[:2] != found[:2]:
            return expected == found
        shape = found[2]
        wanted = [sizes[n[0]] if type(n) is list else n for n in expected[2]]
        if len(wanted) != len(shape) or any(n not in (None, m) for n, m in zip(wanted, shape)):
            return False
        if expected[0] == "object":
            return bool(expected[3] == found[3])
        is_laid_out = varies(expected) and expected[3] in orders_of(found)
        return is_laid_out and expected[4] == found[4] and not 0 < self.capacity < shape[0]


def hold(arrays: list[Array]) -> None:
    _HELD.arrays = arrays


def held_arrays() -> list[Array]:
    """Hands over the results of open shape, just after the call that made them."""
    arrays: list[Array] = vars(_HELD).pop("arrays")
    return arrays


def is_number(leaf: Any) -> bool:
    return type(leaf) in (bool, int, float, complex) or isinstance(leaf, np.generic)


def is_open(description: Description) -> bool:
    return description[0] == "array" and None in description[2]


def varies(description: Description) -> bool:
    """Whether some extent is open, or follows the operands."""
    return description[0] in _SHAPED and any(type(n) is not int for n in description[2])


def sizes_of(operands: Sequence[Array]) -> tuple[int, ...]:
    """What a result's extent may be equal to: each array's extents, and each integer."""
    return tuple(
        n for x in operands for n in (x.shape or ([int(x)] if x.dtype.kind in "iu" else []))
    )


def orders_of(description: Description) -> list[str | None]:
    """The orders in which an array lies with no gaps: None for C's, and "F"."""
    _, dtype, shape, strides, _ = description
    if type(strides) is not list:
        return [strides]

    def is_packed(direction: int) -> bool:
        span = np.dtype(dtype).itemsize
        for n, stride in zip(shape[::direction], strides[::direction]):
            if n > 1 and stride != span:
                return False
            span *= n
        return True

    return [order for order, way in ((None, -1), ("F", 1)) if 0 in shape or is_packed(way)]


def laid_out(array: Array, steps: list[int], copy: bool) -> Array:
    """`array` with strides like `steps`: of the same order and signs, and with gaps where they are.

    With no steps, it is in C order.
    """
    if not (steps and array.size):
        return np.array(array, order="C", copy=copy or None)
    size = array.itemsize
    strides, span, start = _layout(array.shape, tuple(steps), size)
    if array.strides == strides and array.flags.forc:
        return array.copy("K") if copy else array
    if not copy and [stride // size for stride in _strides(array)] == steps:
        return array
    # The base has the array's dtype, since SciPy copies an array that seems a small part of it.
    base = np.empty(span, array.dtype if array.dtype.kind in "biufc" else f"V{size}")
    laid: Array = np.ndarray(array.shape, array.dtype, base, start * size, strides)
    laid[...] = array
    return laid


@lru_cache(1024)
def _layout(
    shape: tuple[int, ...], steps: tuple[int, ...], size: int
) -> tuple[tuple[int, ...], int, int]:
    """Strides in bytes like `steps`; how many elements they span; and which of those is first."""
    strides, span, true_span, start = [0] * len(shape), 1, 1, 0
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(steps[axis]), -axis)):
        length, step = shape[axis], steps[axis]
        if length > 1 and step:
            if abs(step) != true_span:
                span += 1  # A gap of one element stands for a gap of any size.
            strides[axis] = size * (span if step > 0 else -span)
            if step < 0:
                start += span * (length - 1)
            span, true_span = span * length, abs(step) * length
        elif length == 1:
            strides[axis] = size
    return tuple(strides), span, start


def leaves_of(tree: Any) -> Iterator[Any]:
    if _is_container(tree):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves_of(item)
    else:
        yield tree


def _is_container(item: Any) -> bool:
    """A subclass of `dict` is an object, as SciPy's results are."""
    return isinstance(item, tuple) or type(item) in (list, dict)


def differ(a: Array, b: Array) -> bool:
    """Whether any bit differs: a NaN may equal itself, and zeros have signs."""
    if a.nbytes <= _MOST_COMPARED_AS_BYTES or a.itemsize > 8:
        return a.tobytes() != b.tobytes()
    bits = f"u{a.itemsize}"
    return not np.array_equal(a.view(bits), b.view(bits))


def _describe(
    item: Any, operands: Sequence[Array], arrays: list[Array], descriptions: list[Description]
) -> None:
    """Appends to `descriptions`, and to the `arrays` that have been met."""
    if type(item) is np.ndarray:
        descriptions.append(_array_described(item, operands, arrays))
        arrays.append(item)
    elif _is_container(item):
        keys = [*map(repr, item)] if isinstance(item, dict) else len(item)
        descriptions.append(["container", type(item).__name__, keys])
        for part in item.values() if isinstance(item, dict) else item:
            _describe(part, operands, arrays, descriptions)
    elif type(item) is int and not -(2**63) <= item < 2**63:
        descriptions.append(["value", "builtins.int past 64 bits"])
    else:
        kind = f"{type(item).__module__}.{type(item).__name__}"
        if kind.startswith("scipy.sparse.") and hasattr(item, "shape"):
            descriptions.append(["object", kind, [*map(int, item.shape)], str(item.dtype)])
        else:
            descriptions.append(["value", kind])


def _array_described(
    array: Array, operands: Sequence[Array], others: Sequence[Array]
) -> Description:
    for position, operand in enumerate(operands):
        if array is operand:
            return ["operand", position]
        if array.base is not None and np.may_share_memory(array, operand):
            ours, theirs = (
                (x.ctypes.data, x.dtype, x.shape, _strides(x)) for x in (array, operand)
            )
            return ["view", position, array.flags.writeable] if ours == theirs else ["shared"]
    if others and any(np.may_share_memory(array, x) and np.shares_memory(array, x) for x in others):
        return ["shared"]
    return ["array", array.dtype.str, list(array.shape), _strides(array), array.flags.writeable]


def _strides(array: Array) -> list[int]:
    """The strides in bytes, with zero for each one that no element depends on."""
    return [stride if n > 1 and array.size else 0 for n, stride in zip(array.shape, array.strides)]


def _as_text(description: Description) -> str:
    match description:
        case ["array", dtype, shape, strides, writeable]:
            layout = (
                f"strides {tuple(strides)}" if type(strides) is list else f"{strides or 'C'} order"
            )
            kind = "an array" if writeable else "a read-only array"
            return f"{kind} of {np.dtype(dtype)} with shape {tuple(shape)} and {layout}"
        case ["container", kind, keys]:
            return f"a {kind} of {keys}"
        case ["value", kind]:
            return f"a {kind.removeprefix('builtins.')}"
        case ["object", kind, shape, dtype]:
            return f"a {kind} of {dtype} with shape {tuple(shape)}"
        case ["unknown"]:
            return "results that no trial could show"
        case ["operand", _]:
            return "its own argument"
    return "a view of another array"
