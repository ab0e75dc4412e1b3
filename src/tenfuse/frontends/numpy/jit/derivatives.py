"""`grad`, `value_and_grad`, `vjp` and `jvp`: compiled derivatives of NumPy functions."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenfuse.decompositions.basics import as_array
from tenfuse.driver.pipeline import tidy
from tenfuse.frontends.numpy.autodiff.checks import differentiable, require_complex, scalar
from tenfuse.frontends.numpy.autodiff.custom import following
from tenfuse.frontends.numpy.autodiff.subgraphs import CallSubgraph, value_and_aux
from tenfuse.frontends.numpy.autodiff.tangents import (
    conformed,
    derivatives_like,
    seeds_for,
    values_in,
)
from tenfuse.frontends.numpy.jit.transformed import Derivative, Recipe
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.frontends.numpy.values.opaque import OpaqueObject
from tenfuse.ir.graph import Graph
from tenfuse.ops.operation import substitute_type
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.trace import current_region
from tenfuse.transforms import autodiff
from tenfuse.transforms.autodiff.builder import DerivativeBuilder

_Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class _Reverse:
    """A reverse sweep, whose seeds are built like `result` and whose adjoints like `primals`."""

    sweep: Graph
    result: Any
    primals: Any
    # The graph that recomputes the sweep's inputs from the residuals, if any were saved.
    restoring: Graph = field(default_factory=Graph)


class ChosenArguments:
    """The `arguments` of a call that `argnums` names, by position, and the `others`."""

    def __init__(self, argnums: int | Sequence[int], args: Sequence[Any], keywords: Any) -> None:
        self._is_one, self._args, self._keywords = not isinstance(argnums, Sequence), args, keywords
        given = [*map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums])]
        if not all(-len(args) <= n < len(args) for n in given):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        self._positions = [n % len(args) for n in given]
        self.arguments = {n: args[n] for n in self._positions}
        self.others = [arg for n, arg in enumerate(args) if n not in self.arguments], keywords
        self.structure = differentiable(self.arguments)

    def call(self, function: _Function, given: dict[int, Any]) -> Any:
        """Makes the call, with these in place of the chosen arguments."""
        return function(*(given.get(n, arg) for n, arg in enumerate(self._args)), **self._keywords)

    def selected(self, derivatives: dict[int, Any]) -> Any:
        """The derivatives, by position, as `argnums` asks for them."""
        found = tuple(derivatives[n] for n in self._positions)
        return found[0] if self._is_one else found


def transformed(
    name: str, function: _Function, fn: _Function, recipe: Recipe, device: str | None, strict: bool
) -> Any:
    """`function`, which the transformation `name` has made of `fn`, as that hands it to the user.

    Inside a capture it is a part of that. Otherwise it is compiled, and pickles as `recipe`.
    """
    if current_region() is not None:
        return function
    functools.update_wrapper(function, fn, updated=())
    function.__name__ = function.__qualname__ = (
        f"{name}_{getattr(fn, '__name__', 'function').strip('<>')}"
    )
    return Derivative(function, device, recipe, strict)


def grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    checkpoint: bool = False,
    strict: bool = False,
    device: str | None = None,
) -> Any:
    """The gradient of `fn`, which returns one real number, along the arguments in `argnums`.

    Each of these is a float, an array of floats or a container of them. With `checkpoint`, loops
    run once more, and their tapes grow as the square root of their trips. With `has_aux`, `fn`
    returns `(value, aux)` and the new function `(gradient, aux)`; `aux` gets no derivative.

    Along `z = x + iy` the gradient is `df/dx + i df/dy`, the direction of steepest ascent, which is
    the conjugate of JAX's. If `fn` is `holomorphic`, its result is complex and this gives `f'(z)`.

    Python runs what cannot be compiled, with a `FallbackWarning`, if no derivative flows through
    it. Otherwise, or with `strict`, that is an `UnsupportedError`.
    """
    return _gradient("grad", fn, argnums, has_aux, holomorphic, checkpoint, strict, device)


def value_and_grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    holomorphic: bool = False,
    checkpoint: bool = False,
    strict: bool = False,
    device: str | None = None,
) -> Any:
    """As `grad`, but gives `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return _gradient(
        "value_and_grad", fn, argnums, has_aux, holomorphic, checkpoint, strict, device
    )


def vjp(
    fn: _Function,
    *primals: Any,
    has_aux: bool = False,
    checkpoint: bool = False,
    strict: bool = False,
) -> tuple[Any, ...]:
    """`fn(*primals)`, and a function from an adjoint of that to a tuple of the primals' adjoints.

    That function uses only what this call saves, and does not run `fn` again. With `has_aux`, `fn`
    returns `(value, aux)`, and this returns `(value, pullback, aux)`.
    """
    if current_region() is not None:
        result, reverse = _run_forward(fn, primals, has_aux, checkpoint)
        return _with_aux(result, functools.partial(_pull_back, reverse), has_aux)
    result, pullback, residuals = _call(_save_residuals, strict, fn, primals, has_aux, checkpoint)
    return _with_aux(result, functools.partial(pullback, *residuals), has_aux)


def jvp(
    fn: _Function,
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
    *,
    strict: bool = False,
) -> tuple[Any, ...]:
    """`fn(*primals)`, and its derivative in the direction of `tangents`.

    With `has_aux`, `fn` returns `(value, aux)`, and this returns `(value, tangent, aux)`.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes a tuple of arguments, and a tuple with a tangent for each")
    result, tangent = _call(_push_forward, strict, fn, tuple(primals), tuple(tangents), has_aux)
    return _with_aux(result, tangent, has_aux)


def _with_aux(result: Any, derivative: Any, has_aux: bool) -> tuple[Any, ...]:
    return (result[0], derivative, result[1]) if has_aux else (result, derivative)


def _gradient(
    name: str,
    fn: _Function,
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
    checkpoint: bool,
    strict: bool,
    device: str | None,
) -> Any:
    call = following(fn)

    def gradient(*args: Any, **keywords: Any) -> Any:
        chosen = ChosenArguments(argnums, args, keywords)

        def run(given: dict[int, Any]) -> Any:
            result = chosen.call(call, given)
            if not has_aux:
                return scalar(result, holomorphic)
            value, aux = value_and_aux(result)
            return scalar(value, holomorphic), aux

        subgraph = CallSubgraph(run, chosen.arguments, chosen.others, fn, has_aux)
        wrt = range(len(subgraph.arguments))
        graph = autodiff.vjp(
            subgraph.graph, wrt, current_context().symbol, checkpoint, subgraph.count
        )
        value, totals = subgraph.run(graph, conformed(1.0, graph.results[0].type, "the adjoint"))
        if holomorphic:  # The gradient of the real part is the conjugate of the derivative.
            require_complex(chosen.structure, subgraph.structure)
            totals = [as_array(FakeArray.holding(total).conj()).value for total in totals]
        result = chosen.selected(derivatives_like(chosen.structure, totals))
        if name == "value_and_grad":
            return value, result
        return (result, value[1]) if has_aux else result

    recipe = _gradient, (name, fn, argnums, has_aux, holomorphic, checkpoint, strict, device)
    return transformed(name, gradient, fn, recipe, device, strict)


def _call(transform: _Function, strict: bool, fn: _Function, *args: Any) -> Any:
    """`transform(fn, *args)`, as part of the capture if there is one, else compiled."""
    if current_region() is not None:
        return transform(fn, *args)
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return _compiled(transform, code, strict)(fn, *args)


@functools.lru_cache(maxsize=128)
def _compiled(transform: _Function, code: Hashable, strict: bool) -> Derivative:
    """Cached by `code`, so that a lambda that is made anew for each call is compiled once."""
    derivative = Derivative(transform, strict=strict)
    derivative.__qualname__ = f"the derivative of {getattr(code, 'co_qualname', 'a function')}"  # type: ignore[attr-defined]
    return derivative


def _record(fn: _Function, primals: Any, has_aux: bool = False) -> CallSubgraph:
    return CallSubgraph(
        lambda given: current_context().evaluator.call(fn, *given), primals, (), fn, has_aux
    )


def _push_forward(fn: _Function, primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    like = _structure_of(primals)
    seeds = seeds_for(tangents, like, [value.type for value in values_in(like)], "tangent")
    subgraph = _record(fn, primals, has_aux)
    graph = autodiff.jvp(
        subgraph.graph, range(len(seeds)), current_context().symbol, subgraph.count
    )
    value, found = subgraph.run(graph, *seeds)
    return value, derivatives_like(subgraph.structure, found)


def _run_forward(
    fn: _Function, primals: Any, has_aux: bool, checkpoint: bool
) -> tuple[Any, _Reverse]:
    like, subgraph = _structure_of(primals), _record(fn, primals, has_aux)
    wrt, symbol = range(len(subgraph.arguments)), current_context().symbol
    forward, sweep = autodiff.sweeps(subgraph.graph, wrt, symbol, checkpoint, subgraph.count)
    return subgraph.run(forward)[0], _Reverse(
        subgraph.continuation(sweep), subgraph.structure, like
    )


def _save_residuals(fn: _Function, primals: Any, has_aux: bool, checkpoint: bool) -> Any:
    """The result, a function of the residuals and then a seed, and the residuals."""
    context = current_context()
    value, reverse = _run_forward(fn, primals, has_aux, checkpoint)
    sweep = tidy(reverse.sweep, keep_rules=True)
    residuals, restoring, sweep = autodiff.detach(context.region, sweep, context.symbol)
    reverse = replace(reverse, sweep=sweep, restoring=restoring)

    def pullback(*args: Any) -> Any:
        return compiled(*args) if current_region() is None else _pull_back(reverse, *args)

    compiled = Derivative(pullback)
    handle = OpaqueObject(pullback, context.guards.fixed(pullback, "the pullback"))
    return value, handle, [*map(FakeArray.holding, residuals)]


def _pull_back(reverse: _Reverse, *args: Any) -> Any:
    """Appends the reverse sweep. `args` are the residuals, and then the seed."""
    restoring, sweep = reverse.restoring, reverse.sweep
    if len(args) != len(restoring.parameters) + 1:
        raise TypeError("a pullback takes one argument, which is built like the function's result")
    *residuals, seed = args
    copier = DerivativeBuilder(current_context().symbol)
    copier.region = current_context().region
    copier.values.update(zip(restoring.parameters, values_in(residuals), strict=True))
    copier.inline(restoring)
    types = [substitute_type(parameter.type, copier.sizes) for parameter in sweep.parameters]
    copier.values.update(zip(sweep.parameters, seeds_for(seed, reverse.result, types, "adjoint")))
    return derivatives_like(reverse.primals, copier.inline(sweep))


def _structure_of(primals: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(differentiable(dict(enumerate(primals))).values())
