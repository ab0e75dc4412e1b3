"""`jacobian` and `hessian`: one sweep of a derivative, batched over a basis of seeds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tenfuse.frontends.numpy.autodiff.checks import has_complex, require_complex
from tenfuse.frontends.numpy.autodiff.custom import following
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph, value_and_aux
from tenfuse.frontends.numpy.autodiff.tangents import expand_dataclasses, is_numeric, values_in
from tenfuse.frontends.numpy.jit.derivatives import ChosenArguments, transformed
from tenfuse.frontends.numpy.values.containers import map_leaves
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import kind, part_dtype
from tenfuse.ir.estimates import estimate
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import Shape, Size, dot, product
from tenfuse.ops import Basis, Cast, Constant, Elementwise, View
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.trace import emit
from tenfuse.transforms import autodiff, batching

_Function = Callable[..., Any]
_Blocks = list[list[Value]]  # For each result, for each argument.
_NOT_HOLOMORPHIC = (
    "complex results have a Jacobian along complex arguments only if the function is holomorphic: "
    "say holomorphic=True, or differentiate along the real and imaginary parts"
)


def jacobian(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    checkpoint: bool = False,
    strict: bool = False,
    device: str | None = None,
) -> Any:
    """The derivative of each result of `fn` along each of the arguments in `argnums`.

    Each block has the result's axes, and then the argument's. Forward mode is used unless the
    results have fewer elements than the arguments. The other options are those of `grad`.
    """
    return _jacobian("jacobian", fn, argnums, has_aux, holomorphic, checkpoint, strict, device)


def hessian(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    checkpoint: bool = False,
    strict: bool = False,
    device: str | None = None,
) -> Any:
    """The Jacobian of the Jacobian of `fn`: the result's axes, and then the argument's twice."""
    return _jacobian("hessian", fn, argnums, has_aux, holomorphic, checkpoint, strict, device)


def _jacobian(
    name: str,
    fn: _Function,
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
    checkpoint: bool,
    strict: bool,
    device: str | None,
) -> Any:
    def of(call: _Function) -> _Function:
        def derivative(*args: Any, **keywords: Any) -> Any:
            chosen = ChosenArguments(argnums, args, keywords)

            def run(given: dict[int, Any]) -> Any:
                result = chosen.call(call, given)
                if not has_aux:
                    return _inexact(result)
                value, aux = value_and_aux(result)
                return _inexact(value), aux

            subgraph = CallSubgraph(run, chosen.arguments, chosen.others, fn, has_aux)
            if holomorphic:
                require_complex(chosen.structure, subgraph.structure)
            elif has_complex(chosen.structure) and has_complex(subgraph.structure):
                raise TypeError(_NOT_HOLOMORPHIC)
            result, blocks = _blocks(subgraph, checkpoint, holomorphic)
            rows = (chosen.selected(_like(chosen.structure, row)) for row in blocks)
            found = map_leaves(lambda x: next(rows) if is_numeric(x) else x, subgraph.structure)
            return (found, result[1]) if has_aux else found

        return derivative

    first, recipe = (
        of(following(fn)),
        (_jacobian, (name, fn, argnums, has_aux, holomorphic, checkpoint, strict, device)),
    )
    return transformed(name, of(first) if name == "hessian" else first, fn, recipe, device, strict)


def _inexact(result: Any) -> Any:
    """The result with floats for its integers, whose derivatives are zeros."""

    def converted(leaf: Any) -> Any:
        return leaf * 1.0 if is_numeric(leaf) and kind(values_in(leaf)[0].dtype) in "biu" else leaf

    return map_leaves(converted, expand_dataclasses(result))


def _like(tree: Any, values: Sequence[Value]) -> Any:
    fakes = (FakeArray.holding(x) if x.shape else FakeScalar.holding(x) for x in values)
    return map_leaves(lambda leaf: next(fakes) if is_numeric(leaf) else leaf, tree)


def _blocks(subgraph: CallSubgraph, checkpoint: bool, holomorphic: bool) -> tuple[Any, _Blocks]:
    """What the call returns, and its derivatives."""
    graph = subgraph.graph
    arguments, results = (
        estimate(_offsets([value.type for value in values])[-1])
        for values in (graph.parameters, graph.results[: subgraph.count])
    )
    # Forward mode may run the function once for each few seeds, which effects would show.
    is_cheaper = arguments <= results and not batching.has_visible_effects(graph)
    # Its seeds are real, so it would miss the slopes along imaginary parts.
    if is_cheaper and not any(_parts_in(value.type) == 2 for value in graph.parameters):
        return _forward(subgraph)
    return _reverse(subgraph, checkpoint, holomorphic)


def _forward(subgraph: CallSubgraph) -> tuple[Any, _Blocks]:
    graph, symbol = subgraph.graph, current_context().symbol
    types = [parameter.type for parameter in graph.parameters]
    offsets = _offsets(types)
    pushed = autodiff.jvp(graph, range(len(types)), symbol, subgraph.count)
    in_axes = [None] * len(types) + [0] * len(types)
    out_axes = [None] * len(graph.results) + [0] * subgraph.count
    batched = batching.batch(pushed, in_axes, out_axes, offsets[-1], symbol)
    result, tangents = subgraph.run(batched, *_seeds(types, offsets, offsets[-1]))
    return result, [
        [
            _in_precision(_block(tangent, start, type_.shape, is_first=False), type_)
            for start, type_ in zip(offsets, types)
        ]
        for tangent in tangents
    ]


def _in_precision(block: Value, argument: ArrayType) -> Value:
    """Reverse mode gives the argument's precision, and sizes must not decide a dtype."""
    is_complex = kind(block.dtype) == "c"
    dtype = np.result_type(argument.dtype, np.complex64) if is_complex else argument.dtype
    return block if block.dtype == dtype else emit(Cast(dtype), block)


def _reverse(subgraph: CallSubgraph, checkpoint: bool, holomorphic: bool) -> tuple[Any, _Blocks]:
    """The real and the imaginary part of a complex result have seeds of their own."""
    wrt, symbol = range(len(subgraph.arguments)), current_context().symbol
    forward, sweep = autodiff.sweeps(subgraph.graph, wrt, symbol, checkpoint, subgraph.count)
    result, _ = subgraph.run(forward)
    sweep = subgraph.continuation(sweep)
    types = [parameter.type for parameter in sweep.parameters]
    parts = [ArrayType(part_dtype(t.dtype), t.shape) for t in types for _ in range(_parts_in(t))]
    offsets = _offsets(parts)
    if offsets == [0, 1]:  # A gradient, which needs no batch.
        one = emit(View(IndexMap(types[0].shape, ())), emit(Constant.of(1, types[0].dtype)))
        adjoints = subgraph.inline(sweep, [one])
        return result, [
            [emit(View(IndexMap.broadcast(x.shape, one.shape + x.shape)), x) for x in adjoints]
        ]
    seeds = _joined(types, _seeds(parts, offsets, offsets[-1]))
    batched = batching.batch(sweep, [0] * len(types), [0] * len(wrt), offsets[-1], symbol)
    adjoints = subgraph.inline(batched, seeds)
    if holomorphic:  # Its derivative is its slope along the real axis.
        adjoints = [emit(Elementwise("real"), adjoint) for adjoint in adjoints]
    columns = [
        _joined(
            types,
            [_block(adjoint, start, t.shape, is_first=True) for start, t in zip(offsets, parts)],
        )
        for adjoint in adjoints
    ]
    return result, [[column[k] for column in columns] for k in range(len(types))]


def _parts_in(type_: ArrayType) -> int:
    return 2 if kind(type_.dtype) == "c" else 1


def _joined(types: Sequence[ArrayType], parts: Sequence[Value]) -> list[Value]:
    """A value for each of `types`, of which a complex one takes two `parts`."""
    remaining = iter(parts)
    groups = ([next(remaining) for _ in range(_parts_in(type_))] for type_ in types)
    return [emit(Elementwise("complex"), *group) if group[1:] else group[0] for group in groups]


def _offsets(types: Sequence[ArrayType]) -> list[Size]:
    """Where each array begins when all lie end to end, and then where the last one ends."""
    return [*accumulate((product(type_.shape) for type_ in types), initial=0)]


def _seeds(types: Sequence[ArrayType], offsets: Sequence[Size], count: Size) -> list[Value]:
    """For each array, its part of each of the `count` unit vectors."""
    seeds = []
    for (dtype, shape), start in zip(types, offsets):
        which, *within = index_of((count, *shape))
        index = which, start + dot(within, packed_strides(shape))
        seeds.append(emit(View(IndexMap((count, *shape), index)), emit(Basis(count, dtype))))
    return seeds


def _block(stack: Value, start: Size, shape: Shape, is_first: bool) -> Value:
    """The items of `stack` from `start` on, as axes of `shape` before their own or after."""
    item = stack.shape[1:]
    whole = (*shape, *item) if is_first else (*item, *shape)
    index, cut = index_of(whole), len(shape) if is_first else len(item)
    seed, within = (index[:cut], index[cut:]) if is_first else (index[cut:], index[:cut])
    return emit(View(IndexMap(whole, (start + dot(seed, packed_strides(shape)), *within))), stack)
