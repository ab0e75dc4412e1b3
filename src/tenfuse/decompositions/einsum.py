"""Einstein summation, as a series of products of two operands."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, as_dtype, cast, deliver
from tenfuse.decompositions.extents import common_shape, conform, stretch
from tenfuse.decompositions.products import contract
from tenfuse.decompositions.registry import register_decomposition
from tenfuse.ir.estimates import estimated_count
from tenfuse.ir.indexing import IndexMap, index_of
from tenfuse.ir.sizes import Size
from tenfuse.tracing.array import FakeArray

_LETTERS = ascii_uppercase + ascii_lowercase


class _Term(NamedTuple):
    """An array with a different label for each axis. Those of an ellipsis are "-1", "-2"..."""

    array: FakeArray
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Array:
        return self.array.permuted([self.labels.index(label) for label in labels])

    def summed_to(self, wanted: set[str]) -> "_Term":
        axes = tuple(n for n, label in enumerate(self.labels) if label not in wanted)
        total = self.array.sum(axes, self.array.dtype) if axes else self.array
        return _Term(total, [label for label in self.labels if label in wanted])


@register_decomposition(np.einsum)
def einsum(
    *operands: Any, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False
) -> Array:
    subscripts, *operands_only = (
        operands if isinstance(operands[0], str) else _from_sublists(operands)
    )
    arrays = list(map(as_array, operands_only))
    inputs, output = _parse(subscripts, [x.ndim for x in arrays])
    terms = list(map(_diagonal, arrays, inputs))
    if len(terms) == 1 and len(output) == len(terms[0].labels) > 0 and out is dtype is None:
        return terms[0].arranged(output)
    dtypes = [x.dtype for x in arrays]
    dtype = as_dtype(
        np.result_type(*dtypes, *([] if out is None else [out.dtype])) if dtype is None else dtype
    )
    if not all(np.can_cast(source, dtype, casting) for source in dtypes):
        raise TypeError(f"an operand cannot be cast to {dtype} according to the rule {casting!r}")
    extents: dict[str, Size] = {}
    for array, labels in terms:
        for label, extent in zip(labels, array.extents):
            (extents[label],) = common_shape([(extents.get(label, 1),), (extent,)])
    terms = [
        _Term(stretch(cast(array, dtype), tuple(extents[label] for label in labels)), labels)
        for array, labels in terms
    ]
    with np.errstate(all="ignore"):  # NumPy's einsum reports no floating-point errors.
        while len(terms) > 1:
            pair = min(combinations(range(len(terms)), 2), key=partial(_work, terms, extents))
            others = [term for n, term in enumerate(terms) if n not in pair]
            needed = {*output, *(label for term in others for label in term.labels)}
            terms = [_multiplied(terms[pair[0]], terms[pair[1]], needed), *others]
        result = terms[0].summed_to(set(output)).arranged(output)
    return deliver(result.copy("K"), out, casting)


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    """The subscripts and operands, from the form in which a list of axes follows each operand."""

    def letters(axes: Sequence[Any]) -> str:
        return "".join("..." if axis is ... else _LETTERS[axis] for axis in axes)

    output = f"->{letters(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(letters, operands[1::2])) + output, *operands[:-1:2]]


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(text, rank) for text, rank in zip(left.split(","), ranks, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = sum(label not in _LETTERS for label in counts)
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    output = _labels(right, len(right.replace("...", "")) + unnamed)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ValueError("each output subscript must appear once, and in an input too")
    return inputs, output


def _labels(text: str, rank: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    unnamed = rank - len(before + after)
    if unnamed < 0 or (unnamed and not ellipsis) or not set(before + after) <= set(_LETTERS):
        raise ValueError(f"the subscripts {text!r} do not fit an operand of {rank} dimensions")
    return [*before, *map(str, range(-unnamed, 0)), *after]


def _diagonal(array: FakeArray, labels: list[str]) -> _Term:
    extents = dict(zip(labels, array.extents))
    square = tuple(extents[label] for label in labels)
    array = conform(array, square, "the dimensions for a repeated subscript do not match")
    shape = tuple(extents.values())
    index = dict(zip(extents, index_of(shape)))
    index_map = IndexMap(shape, tuple(index[label] for label in labels))
    return _Term(array.view_through(index_map), list(extents))


def _work(terms: list[_Term], extents: dict[str, Size], pair: tuple[int, int]) -> int:
    return estimated_count(extents[k] for k in {k for n in pair for k in terms[n].labels})


def _multiplied(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = a.summed_to(needed | set(b.labels)), b.summed_to(needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    left, right = ([label for label in term.labels if label not in shared] for term in (a, b))
    operands = a.arranged(batch + left + summed), b.arranged(batch + summed + right)
    return _Term(contract(*operands, len(batch), len(summed)), batch + left + right)
