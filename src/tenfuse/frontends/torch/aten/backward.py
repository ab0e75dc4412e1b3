"""Backward operators, derived from the forward rules by automatic differentiation."""

from collections.abc import Callable, Sequence
from typing import Any

from tenfuse.decompositions.basics import Array, as_array, cast, full, is_inexact, widened
from tenfuse.decompositions.extents import as_shape, stretch
from tenfuse.ir.graph import Graph, Value
from tenfuse.ops.rewriting import Rewriter
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import current_trace
from tenfuse.transforms import autodiff


def pullback(
    rule: Callable[..., Any], operands: Sequence[Array], seeds: Sequence[Array]
) -> list[Array]:
    """The gradients of `operands`, given those of the results. A seed of None stands for zeros."""
    trace, values = current_trace(), [x.value for x in operands]
    forward, given = Graph([Value(value.type) for value in values]), []
    with trace.inside(forward):
        results = rule(*map(FakeArray.holding, forward.parameters))
        for result, seed in zip(results if isinstance(results, tuple | list) else [results], seeds):
            if seed is not None and is_inexact(seed.dtype):
                result = stretch(cast(as_array(result), seed.dtype), seed.extents)
                forward.results.append(result.value)
                given.append(seed)
    both, inliner = autodiff.vjp(forward, range(len(values)), trace.symbol), Rewriter()
    inliner.values = dict(zip(both.parameters, [*values, *(seed.value for seed in given)]))
    inliner.region, inliner.source = trace.region, trace.locate()
    return list(map(FakeArray.holding, inliner.inline(both)[len(given) :]))


def transposed(linear: Callable[[Array], Array], shape: Sequence[Any], gradient: Array) -> Array:
    """The backward operator of a linear rule, whose operand has `shape`."""
    gradient = widened(gradient)
    return pullback(linear, [full(as_shape(shape), cast(0, gradient.dtype))], [gradient])[0]


def backward_of(linear: Callable[..., Array]) -> Callable[..., Array]:
    """A linear rule's backward operator, which takes the gradient and the forward arguments."""
    return lambda gradient, x, *settings: transposed(
        lambda operand: linear(operand, *settings), x.shape, gradient
    )
