"""Rules for `quad`, `odeint` and `solve_ivp`, which integrate the derivative of the callback.

They give the derivative of the true integral, and not that of the solver's steps.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array, cast, primitive
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.closures import (
    Closure,
    given,
    size_of,
    split_like,
    unit_tangents,
)
from tenfuse.frontends.numpy.host.differentiable.rules import (
    Plain,
    attach,
    insist,
    may_be_active,
    positions,
    rule,
    snapshot,
    with_derivative_of,
    with_rule,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.dtypes import FLOAT64
from tenfuse.ir.graph import ArrayType
from tenfuse.ir.sizes import Size
from tenfuse.ops import HostCall
from tenfuse.tracing.number import FakeNumber

_HOME = "scipy.integrate"
_QUADRATURE_TOLERANCE = 1e-10
_MOST_INTERVALS = 2000
_ODE_TOLERANCE = 1e-9  # The loosest that sensitivities are found to.
_MOST_STEPS = 10**6  # Between two of the times that are asked for.


def _doubles(x: Any) -> Array:
    insist(as_array(x).dtype.kind != "c")
    return snapshot(cast(x, FLOAT64))


def _a_float() -> FakeNumber:
    return FakeNumber(as_array(0.0).value)


def _on_host(label: str, run: Callable[..., Any], shape: Any, *operands: Array) -> Array:
    op = HostCall(label, run, (ArrayType(FLOAT64, shape),), is_pure=True)
    return primitive(op, *operands)


def _quadrature(
    integrand: Closure, captures: list[Array], limits: Array, points: Array, total: Any = None
) -> Any:
    """The integral, with its derivative. `total` is the library's, if it has been asked already."""

    def run(limits: Any, points: Any, *captures: Any) -> list[Any]:
        function = integrand.bound(captures)
        total, _, report = importlib.import_module(_HOME).quad_vec(
            function,
            *limits,
            epsrel=_QUADRATURE_TOLERANCE,
            limit=_MOST_INTERVALS,
            points=[*points] or None,
            full_output=True,
        )
        if report.status == 1:
            raise RuntimeError("the integral of an integrand's derivative does not converge")
        return [total]

    def pullback(seed: Any, _: Any, limits: Array, points: Array, *captures: Array) -> Any:
        seed, found, of_limits = as_array(seed), {}, None
        if active := [captures[k - 1] for k in integrand.active]:

            def slopes(x: Any) -> Array:
                units = dict(zip(integrand.active, unit_tangents(active)))
                return integrand.tangents([x, *captures], units)

            jacobian = _quadrature(*Closure.of(slopes, _a_float()), limits, points)
            flat = (jacobian * seed).reshape(size_of(active), -1).sum(1)
            found = dict(zip(integrand.active, split_like(flat, active)))
        if limits_move:
            ends = [np.sum(seed * integrand(limits[k], *captures)) for k in range(2)]
            of_limits = np.where(np.isfinite(limits), np.stack([-ends[0], ends[1]]), 0)
        return of_limits, None, *map(found.get, range(1, 1 + len(captures)))

    limits_move = may_be_active(limits.value)
    if total is None:
        shape = integrand.graph.results[0].shape
        total = _on_host("quad_vec", run, shape, limits, points, *captures)
    return with_rule(total, pullback, limits, points, *captures)


@rule(_HOME, "quad quad_vec", always=True)
def _quad(plain: Plain, /, func: Any, a: Any, b: Any, *rest: Any, **settings: Any) -> Any:
    insist(len(rest) <= 1 and all(isinstance(x, tuple) for x in rest))
    insist(settings.get("weight") is None and not settings.get("complex_func"))
    total, *others = plain()
    function = given(func, rest[0] if rest else settings.get("args"))
    closure = Closure.of(lambda x: as_array(function(x)).reshape(np.shape(total)), _a_float())
    points = _doubles(np.zeros(0) if settings.get("points") is None else settings["points"])
    return _quadrature(*closure, _doubles([a, b]), points, total), *others


def _trajectory(
    slope: Closure,
    captures: list[Array],
    start: Array,
    times: Array,
    controls: Array,
    y: Any = None,
) -> Array:
    """The states at `times`, in rows. `controls` are the two tolerances and the longest step."""

    def run(start: Any, times: Any, controls: Any, *captures: Any) -> list[Any]:
        (rtol, atol, hmax), function = controls.tolist(), slope.bound(captures)
        settings = {"rtol": rtol, "atol": atol, "hmax": hmax, "mxstep": _MOST_STEPS}
        if times[0] == times[-1]:
            return [np.broadcast_to(start, (len(times), len(start)))]
        odeint = importlib.import_module(_HOME).odeint
        y, report = odeint(function, start, times, tcrit=times[-1:], full_output=True, **settings)
        if report["message"] != "Integration successful.":
            raise RuntimeError(f"the sensitivities of an ODE cannot be found: {report['message']}")
        return [y]

    def pullback(
        seed: Array, y: Array, start: Array, times: Array, controls: Array, *captures: Array
    ) -> Any:
        n, of_times = start.size, None
        moving = [start] * start_moves + [captures[k - 2] for k in slope.active]
        units = unit_tangents(moving)

        def extended(state: Array, t: Any) -> Array:
            """The slopes of the state, and then of its sensitivity to each number in `moving`."""
            seeds = dict(zip(slope.active, unit_tangents(moving)[start_moves:]))
            operands = [state[:n], t, *captures]
            tangents = slope.tangents(operands, {0: state[n:].reshape(-1, n), **seeds})
            return np.concatenate([slope(*operands), tangents.ravel()])

        first = units[0].ravel() if start_moves else np.zeros(size_of(moving) * n)
        first = np.concatenate([start, first])
        states = _trajectory(*Closure.of(extended, first, _a_float()), first, times, controls)
        sensitivities = states[:, n:].reshape(states.shape[0], size_of(moving), n)
        found = split_like((sensitivities * seed[:, None]).sum((0, 2)), moving)
        if times_move:
            rates = slope.over([y, times], captures)
            of_times = (seed * rates).sum(1)
            of_times[0] -= found[0] @ rates[0]
        by_place = dict(zip(slope.active, found[start_moves:]))
        of_captures = map(by_place.get, range(2, 2 + len(captures)))
        return found[0] if start_moves else None, of_times, None, *of_captures

    times_move = may_be_active(times.value)
    start_moves = times_move or may_be_active(start.value)
    insist(start_moves or bool(slope.active))
    if y is None:
        shape = (*times.extents, *start.extents)
        y = _on_host("odeint", run, shape, start, times, controls, *captures)
    return with_rule(y, pullback, start, times, controls, *captures)


def _equation(
    function: Callable[..., Any], y0: Any, rtol: Any, atol: Any, hmax: Any
) -> Callable[[Array, Array], Array]:
    """A function from the times and the library's states to those states, with a derivative."""
    start = _doubles(y0).ravel()
    closure = Closure.of(lambda *x: as_array(function(*x)).reshape(start.shape), start, _a_float())
    tolerances = [_ODE_TOLERANCE if x is None else _doubles(x).min() for x in (rtol, atol)]
    limits = np.stack(
        [np.minimum(as_array(x), _ODE_TOLERANCE) for x in tolerances] + [_doubles(hmax)]
    )
    controls = stop_gradient(np.where(np.isfinite(limits), limits, 0))
    return lambda times, y: _trajectory(*closure, start, times, controls, y)


@rule(_HOME, "odeint", always=True)
def _odeint(plain: Plain, /, func: Any, y0: Any, t: Any, args: Any = (), **settings: Any) -> Any:
    result, function = plain(), given(func, args)
    is_time_first = settings.get("tfirst", False)
    with_derivative = _equation(
        lambda y, t: function(t, y) if is_time_first else function(y, t),
        y0,
        *map(settings.get, ("rtol", "atol")),
        settings.get("hmax", 0.0),
    )
    if type(result) is tuple:
        return with_derivative(_doubles(t), result[0]), *result[1:]
    return with_derivative(_doubles(t), result)


@rule(_HOME, "solve_ivp", always=True)
def _solve_ivp(
    plain: Plain,
    /,
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = None,
    t_eval: Any = None,
    **settings: Any,
) -> Any:
    """The times that the solver picks for itself count as constants."""
    insist(settings.get("events") is None and not settings.get("vectorized"))
    solution, args = plain(), settings.get("args")
    function = given(fun, None if args is None else tuple(args))
    span, start = _doubles(t_span), _doubles(y0)
    asked = None if t_eval is None else _doubles(t_eval)
    with_derivative = _equation(
        lambda y, t: function(t, y),
        start,
        *map(settings.get, ("rtol", "atol")),
        settings.get("max_step", 0.0),
    )

    def times(t: Array) -> Array:
        if asked is not None:
            return with_derivative_of(_leading(asked, t.extents[0]), t)
        t = stop_gradient(t)
        return np.where(t == span[0], span[0], np.where(t == span[1], span[1], t))

    def states(y: Array) -> Array:
        t = current_context().evaluator.get_attribute(solution, "t") if asked is None else asked
        t, rows = _leading(t, y.extents[1]), np.concatenate([start[None], y.T])
        rows = with_derivative(np.concatenate([span[:1], t]), rows)
        return with_derivative_of(rows[1:].T, y)

    return attach(solution, {"t": times, "y": states})


def _leading(times: Array, count: Size) -> Array:
    """The first `count` times. There may seem to be fewer, until a run corrects a trial's sizes."""
    return times[np.minimum(positions(count), times.shape[0] - 1)]
