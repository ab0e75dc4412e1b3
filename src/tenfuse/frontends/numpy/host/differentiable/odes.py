"""Rules for `odeint` and `solve_ivp`, which solve for the sensitivities along with the state.

They give the derivative of the true solution, and not that of the solver's steps.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfuse.decompositions.basics import Array, as_array
from tenfuse.frontends.numpy.autodiff.custom import stop_gradient
from tenfuse.frontends.numpy.host.differentiable.closures import (
    Closure,
    a_float,
    doubles,
    given,
    on_host,
    require_no_jump,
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
    with_derivative_of,
    with_rule,
)
from tenfuse.frontends.numpy.values.current import current_context
from tenfuse.ir.sizes import Size

_HOME = "scipy.integrate"
_TOLERANCE = 1e-9  # The loosest that sensitivities are found to.
_MOST_STEPS = 10**6  # Between two of the times that are asked for.


def _integrate(slope: Closure, start: Any, times: Any, controls: Any, *captures: Any) -> list[Any]:
    """At run time."""
    if times[0] == times[-1]:
        return [np.broadcast_to(start, (len(times), len(start)))]
    settings = dict(zip(("rtol", "atol", "hmax"), controls.tolist()), mxstep=_MOST_STEPS)
    odeint, function = importlib.import_module(_HOME).odeint, slope.bound(captures)
    y, report = odeint(function, start, times, tcrit=times[-1:], full_output=True, **settings)
    if report["message"] != "Integration successful.":
        raise RuntimeError(f"the sensitivities of an ODE cannot be found: {report['message']}")
    return [y]


def _trajectory(
    slope: Closure,
    captures: list[Array],
    start: Array,
    times: Array,
    controls: Array,
    y: Any = None,
) -> Array:
    """The states at `times`, in rows. `controls` are the two tolerances and the longest step."""
    times_move = may_be_active(times.value)
    start_moves = times_move or may_be_active(start.value)

    def integrate(start: Array, times: Array, *rest: Array) -> Array:
        shape = (*times.extents, *start.extents)
        return on_host("odeint", partial(_integrate, slope), shape, start, times, *rest)

    def pullback(
        seed: Array, y: Array, start: Array, times: Array, controls: Array, *given: Array
    ) -> Any:
        n, captures, of_times = start.size, slope.settled(given), None
        start = start if start_moves else stop_gradient(start)
        times = times if times_move else stop_gradient(times)
        moving = [start] * start_moves + slope.moving(captures)

        def extended(state: Array, t: Any) -> Array:
            """The slopes of the state, and then of its sensitivity to each number in `moving`."""
            seeds = dict(zip(slope.active, unit_tangents(moving)[start_moves:]))
            operands = [state[:n], t, *captures]
            tangents = slope.tangents(operands, {0: state[n:].reshape(-1, n), **seeds})
            return np.concatenate([slope(*operands), tangents.ravel()])

        def moved_to(moved: list[Array]) -> Array:
            others = slope.placed(moved[start_moves:], captures)
            return integrate(moved[0] if start_moves else start, times, controls, *others)

        units = unit_tangents(moving)[0].ravel() if start_moves else np.zeros(size_of(moving) * n)
        first = np.concatenate([start, units])
        states = _trajectory(*Closure.of(extended, first, a_float()), first, times, controls)
        jacobian = states[:, n:].reshape(states.shape[0], size_of(moving), n).swapaxes(0, 1)
        found = split_like((jacobian * seed).sum((1, 2)), moving)
        if slope.may_jump:
            require_no_jump(moved_to, moving, jacobian, controls[1])
        if times_move:
            rates = slope.over([y, times], captures)
            of_times = (seed * rates).sum(1)
            of_times[0] -= found[0] @ rates[0]
        of_captures = slope.placed(found[start_moves:], [None] * len(captures))
        return found[0] if start_moves else None, of_times, None, *of_captures

    y = integrate(start, times, controls, *captures) if y is None else y
    if not (start_moves or slope.active):
        return stop_gradient(y)
    return with_rule(y, pullback, start, times, controls, *captures)


def _equation(
    function: Callable[..., Any], y0: Any, settings: dict[str, Any]
) -> Callable[[Array, Array], Array]:
    """A function from the times and the library's states to those states, with a derivative."""
    start, rtol, atol = doubles(y0).ravel(), settings.get("rtol"), settings.get("atol")
    hmax = settings.get("hmax", settings.get("max_step", 0.0))
    closure = Closure.of(lambda *x: as_array(function(*x)).reshape(start.shape), start, a_float())
    tolerances = [_TOLERANCE if x is None else doubles(x).min() for x in (rtol, atol)]
    limits = np.stack([np.minimum(as_array(x), _TOLERANCE) for x in tolerances] + [doubles(hmax)])
    controls = stop_gradient(np.where(np.isfinite(limits), limits, 0))
    return lambda times, y: _trajectory(*closure, start, times, controls, y)


@rule(_HOME, "odeint", always=True)
def _odeint(plain: Plain, /, func: Any, y0: Any, t: Any, args: Any = (), **settings: Any) -> Any:
    result, function = plain(), given(func, args)
    is_time_first = settings.get("tfirst", False)
    with_derivative = _equation(
        lambda y, t: function(t, y) if is_time_first else function(y, t),
        y0,
        settings,
    )
    if type(result) is tuple:
        return with_derivative(doubles(t), result[0]), *result[1:]
    return with_derivative(doubles(t), result)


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
    function = given(fun, () if args is None else tuple(args))
    span, start = doubles(t_span), doubles(y0)
    asked = None if t_eval is None else doubles(t_eval)
    with_derivative = _equation(
        lambda y, t: function(t, y),
        start,
        settings,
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
