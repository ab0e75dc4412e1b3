"""Derives a `torch.library` operator's fake rule and gradient from its decomposition.

What the operator's author has registered comes first.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._library.custom_ops import _maybe_get_opdef
from torch._ops import OpOverload
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

from tenfuse.decompositions.basics import Array, as_array, is_inexact
from tenfuse.decompositions.registry import core_decompositions, register_decomposition
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aten.backward import pullback
from tenfuse.frontends.torch.dynamo.compiled import CompiledGraph
from tenfuse.frontends.torch.tensors.dtypes import TORCH_DTYPES, numpy_dtype
from tenfuse.frontends.torch.tensors.schemas import OpCall, is_composite, returns_written
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import LARGEST_SIZE, Size, Symbol, symbols_in
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.dispatch import call_named
from tenfuse.tracing.trace import Trace, current_region, current_trace


def operators_named(names: Iterable[str]) -> list[OpOverload]:
    """The user's own operators among `names`, with their in-place and `out=` forms.

    Other names may be of ONNX nodes, or of operators that do not exist yet.
    """
    found = []
    for name in names:
        namespace, short, overload = (*name.split(".", 2), "", "")[:3]
        if namespace == "torch":
            raise ValueError(f"{name} is a function; name its operator, as in 'aten.silu'")
        named = [op for op in _overloads(namespace, short) if overload in ("", op._overloadname)]
        if namespace != "aten":
            forms = (*_overloads(namespace, short), *_overloads(namespace, f"{short}_"))
            found += named + [op for op in forms if named and returns_written(op)]
        elif not named:
            raise ValueError(f"PyTorch has no operator {name}")
    return found


def _overloads(namespace: str, name: str) -> list[OpOverload]:
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return [getattr(packet, each) for each in getattr(packet, "overloads", list)()]


def register_missing_rules(operators: Iterable[OpOverload], with_gradients: bool) -> None:
    for op in operators:
        if is_composite(op):
            continue
        if _lacks(op, "Meta", "_abstract_fn"):
            torch.library.register_fake(op)(partial(_fake_results, op))
        if with_gradients and not op._schema.is_mutable and _lacks(op, "Autograd", "_backward_fn"):
            torch.library.register_autograd(op, _backward, setup_context=partial(_save, op))


def _lacks(op: OpOverload, key: str, field: str) -> bool:
    """Whether `op` has no such kernel. Those of `custom_op` only raise until `field` is set."""
    if definition := _maybe_get_opdef(op):
        return getattr(definition, field) is None
    return not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)  # type: ignore[no-untyped-call]


def _fake_results(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    call = OpCall(op, args, kwargs)
    if returns_written(op):
        written = call.written()
        return written[0] if len(written) == 1 else tuple(written)
    try:
        return _inferred(call, keeps_symbols=True)
    except UnsupportedError:
        return _inferred(call, keeps_symbols=False)


def _inferred(call: OpCall, keeps_symbols: bool) -> Any:
    """Runs the decomposition, from the table of the build if there is one, and drops its graph."""
    table = core_decompositions() if current_region() is None else current_trace().decompositions
    trace, ours, theirs = Trace(table), dict[str, Symbol](), dict[Symbol, Any]()
    device = next((tensor.device for tensor in call.tensors()), None)

    def extent(n: Any) -> Size:
        if isinstance(n, int) or not keeps_symbols:
            return int(n)
        symbol = ours.setdefault(str(n), trace.symbol(0, LARGEST_SIZE))
        theirs[symbol] = n
        return symbol.expr

    def operand(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return _plain(x)
        shape = tuple(map(extent, x.shape))
        return FakeArray.holding(Value(ArrayType(numpy_dtype(x.dtype), shape)))

    def tensor(result: Any) -> Tensor:
        result = as_array(result)
        if not symbols_in(*result.extents) <= theirs.keys():
            raise UnsupportedError(f"the size of the result of {call.op} depends on data")
        names = {symbol.name: n for symbol, n in theirs.items()}
        names |= {"min": torch.sym_min, "max": torch.sym_max}
        shape = [eval(repr(n), names) for n in result.extents]  # A size prints as Python.
        return torch.empty(shape, dtype=TORCH_DTYPES[result.dtype], device=device)

    with trace.active():
        results = call.mapped(operand).run(partial(call_named, str(call.op)))
        return None if results is None else SEQUENCES.map(tensor, results)


def _plain(argument: Any) -> Any:
    """The argument as a decomposition takes it. A symbolic integer is fixed at its value."""
    if isinstance(argument, torch.dtype):
        return numpy_dtype(argument)
    return int(argument) if isinstance(argument, torch.SymInt) else argument


class _Site(NamedTuple):
    """A call site without its tensors, each of which is an ellipsis among the `leaves`."""

    op: OpOverload
    leaves: tuple[Any, ...]
    structure: TreeSpec

    def filled(self, tensors: Iterable[Any], blank: Callable[[Any], Any] = lambda x: x) -> Any:
        given = iter(tensors)
        leaves = [next(given) if x is ... else blank(x) for x in self.leaves]
        return tree_unflatten(leaves, self.structure)


# An operator cannot take a site as an argument, so it takes a key.
_SITES: dict[str, _Site] = {}


def _save(op: OpOverload, ctx: Any, inputs: Any, output: Any, **keyword_only: Any) -> None:
    leaves, structure = tree_flatten((inputs, keyword_only.get("keyword_only_inputs", {})))
    site = _Site(op, tuple(... if isinstance(x, Tensor) else _plain(x) for x in leaves), structure)
    ctx.site = repr(site)
    _SITES[ctx.site] = site
    ctx.save_for_backward(*(x for x in leaves if isinstance(x, Tensor)))


def _backward(ctx: Any, *seeds: Any) -> Any:
    tensors = list(ctx.saved_tensors)
    found = iter(_pullback(ctx.site, tensors, tree_leaves(seeds)))
    gradients = [next(found) if _has_gradient(tensor) else None for tensor in tensors]
    filled = _SITES[ctx.site].filled(gradients, lambda other: None)[0]
    return tuple(x if any(map(torch.is_tensor, tree_leaves(x))) else None for x in filled)


def _has_gradient(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


@torch.library.custom_op("tenfuse::pullback", mutates_args=())
def _pullback(site: str, tensors: Sequence[Tensor], seeds: Sequence[Tensor | None]) -> list[Tensor]:
    """The gradients of a call site. This body runs only if the backward pass is eager."""
    return list(_compiled_pullback(site, len(tensors), len(seeds))(*tensors, *seeds))


@cache
def _compiled_pullback(site: str, tensors: int, seeds: int) -> CompiledGraph:
    graph = fx.Graph()
    inputs = [graph.placeholder(f"x{n}") for n in range(tensors + seeds)]
    arguments = site, inputs[:tensors], inputs[tensors:]
    graph.output(graph.call_function(torch.ops.tenfuse.pullback.default, arguments))
    return CompiledGraph(fx.GraphModule({}, graph), strict=True)


_pullback.register_fake(
    lambda site, tensors, seeds: [x.new_empty(x.shape) for x in tensors if _has_gradient(x)]
)


@register_decomposition("tenfuse.pullback")
def _differentiated(key: str, arrays: list[Array], seeds: list[Array]) -> list[Array]:
    def forward(*varying: Array) -> Any:
        given, site = iter(varying), _SITES[key]
        args, kwargs = site.filled(next(given) if is_inexact(x.dtype) else x for x in arrays)
        return call_named(str(site.op), *args, **kwargs)

    return pullback(forward, [x for x in arrays if is_inexact(x.dtype)], seeds)
