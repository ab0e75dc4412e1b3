"""How many trips a loop makes. These functions change the loop that they are given."""

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.graph import Node, Value
from tenfuse.ir.sizes import Size, interval, maximum
from tenfuse.ops import Constant, HostCall, Iota, Loop
from tenfuse.ops.control import may_stop_early
from tenfuse.transforms.autodiff.builder import DerivativeBuilder

_ENDLESS = 2**60


def most_trips(op: Loop) -> int:
    return _ENDLESS if op.trips is None else int(min(max(interval(op.trips)[1], 0), _ENDLESS))


def add_state(loop: Node, initial: Value, parameter: Value, following: Value) -> Value:
    """Makes the loop carry one more value, and returns the last."""
    (body,) = loop.regions
    body.parameters.append(parameter)
    body.results.append(following)
    loop.inputs += (initial,)
    loop.outputs += (Value(initial.type, loop, parameter.name),)
    return loop.outputs[-1]


def add_count(before: DerivativeBuilder, loop: Node) -> Value:
    """Makes the loop count its trips. `before` builds just ahead of it."""
    assert isinstance(loop.op, Loop)
    zero = before.emit(Constant.of(0, INT64))
    done = before.fork(loop.regions[0], loop.source).emit(Iota((), loop.op.counter.expr + 1))
    return add_state(loop, zero, Value(zero.type, name="trips"), done)


def may_stop(loop: Node) -> bool:
    """Whether only a run can tell how many trips the loop makes."""
    assert isinstance(loop.op, Loop)
    return loop.op.trips is None or may_stop_early(loop)


def count_beforehand(before: DerivativeBuilder, loop: Node) -> Size:
    """Turns the loop into a `for` that never stops early, and returns its trips.

    If that takes a trial run, dead code removal cuts it down to what decides when to stop.
    """
    op, (body,) = loop.op, loop.regions
    assert isinstance(op, Loop)
    if op.trips is not None and not may_stop_early(loop):
        return maximum(op.trips, 0)
    trips = before.as_size(_trial_run(before, loop), 0, most_trips(op))
    body.results[0] = before.emit(Constant.of(True))
    loop.op, loop.inputs = Loop(op.counter, trips), (body.results[0], *loop.inputs[1:])
    return trips


def _trial_run(before: DerivativeBuilder, loop: Node) -> Value:
    copier = before.fork(before.region, loop.source)
    copier.omits = (HostCall,)
    copier.visit(loop)
    trial = before.region.nodes.pop()
    count = add_count(before, trial)
    before.region.nodes.append(trial)
    return count
