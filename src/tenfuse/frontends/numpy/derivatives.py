"""`grad`, `value_and_grad`, `vjp` and `jvp`: compiled derivatives of NumPy functions."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from tenfuse import autodiff
from tenfuse.errors import UnsupportedError
from tenfuse.fake.array import FakeScalar
from tenfuse.fake.number import FakeNumber
from tenfuse.fake.trace import current_region
from tenfuse.frontends.numpy.capturing import Captured
from tenfuse.frontends.numpy.compiled import Compiled
from tenfuse.frontends.numpy.containers import leaves, mapped
from tenfuse.frontends.numpy.custom import following
from tenfuse.frontends.numpy.recording import (
    Recording,
    fitted,
    is_numeric,
    numbers_in,
    opened,
    refilled,
    values_in,
)
from tenfuse.frontends.numpy.standins import session, type_of
from tenfuse.ir.dtypes import kind
from tenfuse.ir.graph import Value

_Function = Callable[..., Any]


class Derivative(Compiled):
    """A compiled derivative. It has no eager form to fall back on."""

    def __init__(self, function: _Function, device: str | None = None) -> None:
        super().__init__(function, True, device)
        self.made_by: tuple[Any, ...] = ()  # The arguments of `_gradient`.

    def _recipe(self) -> tuple[_Function, tuple[Any, ...]]:
        return _gradient, self.made_by

    def _fall_back(self, captured: Captured, args: Any, kwargs: Any) -> NoReturn:
        raise captured.explained(self.__wrapped__)


def grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    checkpoint: bool = False,
    device: str | None = None,
) -> Any:
    """The gradient of `fn`, which returns one real number, along the arguments in `argnums`.

    Each of these is a float, an array of floats or a container of them. With `checkpoint`, loops
    run once more, and their tapes grow as the square root of their trips.
    """
    return _gradient("grad", fn, argnums, checkpoint, device)


def value_and_grad(
    fn: _Function,
    argnums: int | Sequence[int] = 0,
    *,
    checkpoint: bool = False,
    device: str | None = None,
) -> Any:
    """As `grad`, but the new function returns the value of `fn` and then the gradient."""
    return _gradient("value_and_grad", fn, argnums, checkpoint, device)


def vjp(fn: _Function, *primals: Any, checkpoint: bool = False) -> tuple[Any, _Function]:
    """`fn(*primals)`, and a function from an adjoint of that to a tuple of the primals' adjoints.

    That function runs `fn` again, with no side effects, on the primals as they are now.
    """
    kept = copy.deepcopy(primals) if current_region() is None else _snapshot(primals)
    return _call(_value, fn, primals), lambda seed: _call(_pull_back, fn, kept, seed, checkpoint)


def jvp(fn: _Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative in the direction of `tangents`."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes a tuple of arguments, and a tuple with a tangent for each")
    value, tangent = _call(_push_forward, fn, tuple(primals), tuple(tangents))
    return value, tangent


def _gradient(
    name: str, fn: _Function, argnums: int | Sequence[int], checkpoint: bool, device: str | None
) -> Any:
    is_one = not isinstance(argnums, Sequence)
    positions = [
        operator.index(n) for n in (argnums if isinstance(argnums, Sequence) else [argnums])
    ]
    call = following(fn)

    def gradient(*args: Any, **keywords: Any) -> Any:
        if not all(-len(args) <= n < len(args) for n in positions):
            raise TypeError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = _differentiable({n % len(args): args[n] for n in positions})
        others = {n: arg for n, arg in enumerate(args) if n not in chosen}

        def run(chosen: dict[int, Any], rest: Any) -> Any:
            given = {**chosen, **rest[0]}
            return _scalar(call(*(given[n] for n in range(len(args))), **rest[1]))

        recording = Recording(run, chosen, (others, keywords))
        value, adjoints = _reverse(recording, chosen, 1.0, checkpoint)
        found = tuple(adjoints[n % len(args)] for n in positions)
        result = found[0] if is_one else found
        return result if name == "grad" else (value, result)

    if current_region() is not None:
        return gradient
    functools.update_wrapper(gradient, fn, updated=())
    gradient.__name__ = gradient.__qualname__ = (
        f"{name}_{getattr(fn, '__name__', 'function').strip('<>')}"
    )
    derivative = Derivative(gradient, device)
    derivative.made_by = name, fn, argnums, checkpoint, device
    return derivative


def _call(transform: _Function, fn: _Function, *args: Any) -> Any:
    """`transform(fn, *args)`, as part of the capture if there is one, else compiled."""
    if current_region() is not None:
        return transform(fn, *args)
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return _compiled(transform, code)(fn, *args)


@functools.lru_cache(maxsize=128)
def _compiled(transform: _Function, code: Hashable) -> Derivative:
    """One for each piece of code, so that a lambda made anew for each call is compiled once."""
    return Derivative(transform)


def _record(fn: _Function, primals: Any) -> Recording:
    return Recording(lambda chosen, _: session().calls.call(fn, *chosen), primals)


def _value(fn: _Function, primals: Any) -> Any:
    recording = _record(fn, _differentiable(primals))
    if not all(map(autodiff.is_repeatable, recording.graph.nodes)):
        raise UnsupportedError(
            "vjp runs its function twice, but this one makes a call, such as for random numbers, "
            "that may not give the same results again; pass those in, or use value_and_grad"
        )
    return recording.run(recording.graph)[0]


def _pull_back(fn: _Function, primals: Any, seed: Any, checkpoint: bool) -> Any:
    primals = _differentiable(primals)
    recording = _record(fn, primals)
    recording.silence()
    return _reverse(recording, primals, seed, checkpoint)[1]


def _push_forward(fn: _Function, primals: Any, tangents: Any) -> Any:
    recording = _record(fn, _differentiable(primals))
    seeds = _seeds(tangents, recording.arguments, "tangent")
    graph = autodiff.jvp(recording.graph, range(len(seeds)), session().symbol, recording.count)
    value, found = recording.run(graph, *seeds)
    return value, _like(value, found)


def _reverse(recording: Recording, chosen: Any, seed: Any, checkpoint: bool) -> tuple[Any, Any]:
    seeds = _seeds(seed, recording.graph.results[: recording.count], "adjoint")
    wrt = range(len(recording.arguments))
    graph = autodiff.vjp(recording.graph, wrt, session().symbol, checkpoint, recording.count)
    value, adjoints = recording.run(graph, *seeds)
    return value, _like(chosen, adjoints)


def _seeds(given: Any, values: Sequence[Value], role: str) -> list[Value]:
    parts = numbers_in(opened(given))
    if len(parts) != len(values):
        raise TypeError(f"expected {len(values)} arrays or numbers as the {role}, not {len(parts)}")
    return [fitted(part, value.type, f"the {role}") for part, value in zip(parts, values)]


def _like(tree: Any, values: Sequence[Value]) -> Any:
    """Derivatives built like `tree`, with NumPy's scalars for Python's numbers."""
    return mapped(
        lambda leaf: FakeScalar.holding(leaf.value) if isinstance(leaf, FakeNumber) else leaf,
        refilled(tree, values),
    )


def _snapshot(tree: Any) -> Any:
    tree = opened(tree)
    return refilled(tree, values_in(tree))


def _differentiable(tree: Any) -> Any:
    tree = opened(tree)
    for leaf in leaves(tree):
        if leaf is not None and not (is_numeric(leaf) and kind(values_in(leaf)[0].dtype) == "f"):
            raise TypeError(f"derivatives are taken along floats, not along {_described(leaf)}")
    return tree


def _scalar(result: Any) -> Any:
    result = result * 1.0 if type_of(result) is int else result
    if not is_numeric(result) or (value := values_in(result)[0]).shape or kind(value.dtype) != "f":
        raise TypeError(
            f"a gradient needs a function that returns one float, not {_described(result)}; "
            "for more, use vjp or jvp"
        )
    return result


def _described(leaf: Any) -> str:
    if type_of(leaf).__name__ == "ndarray" and is_numeric(leaf):
        return f"an array of {leaf.dtype} with the shape {leaf.extents}"
    return f"a value of type {type_of(leaf).__name__}"
