"""Runs PyTorch's own operator samples through the back end, strictly, and compares with eager.

Dynamo is left out, since it takes far longer than all the rest.
"""

import argparse
import copy
import gc
import math
import operator
import os
import random
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from support.sweep_log import Log
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import tenfuse
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.dynamo.compiled import CompiledGraph

OPERATORS = {op.full_name: op for op in database.op_db}
TOLERANCE = 1e-4
_TOGETHER = 16  # Samples in one graph. Much of a compilation's cost does not depend on its size.
_UNDEFINED = {
    *"empty empty_like empty_strided empty_permuted new_empty new_empty_strided".split(),  # noqa: SIM905
}


class Outcome(NamedTuple):
    status: str  # "pass", "refused", "skipped" or "wrong".
    reason: str
    run: int = 0  # How many of the operator's `total` samples.
    total: int = 0


def samples(name, dtype=torch.float32):
    """Each is `(args, kwargs)`. They are shuffled, so that the first few are a seeded choice."""
    op = OPERATORS[name]
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    # Not `op.sample_inputs`, which spends most of its time inspecting the stack.
    found = list(op.sample_inputs_func(op, "cpu", dtype, False))
    random.Random(0).shuffle(found)
    return [((sample.input, *sample.args), sample.kwargs) for sample in found]


def by_backend(run, tensors):
    graph = torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"x{n}") for n in range(len(tensors)))
    graph.output(graph.call_function(run, inputs))
    return CompiledGraph(torch.fx.GraphModule({}, graph), strict=True)


def by_build(run, tensors):
    """Compiles with `build`, which also takes sizes that depend on data."""
    engine = tenfuse.build(run, *tensors)
    return lambda *given: tree_map_only(np.ndarray, torch.from_dlpack, engine(*given))


def check(op, calls, route=by_backend):
    """Raises unless the results, and the arguments afterwards, are as in eager."""
    flat, structure = tree_flatten(calls)

    def run(*given):
        given = iter(given)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in flat]
        results = [op(*args, **kwargs) for args, kwargs in tree_unflatten(leaves, structure)]
        return tuple(tree_leaves(results))

    def arguments():
        tensors = [x for x in flat if isinstance(x, torch.Tensor)]
        return [copy.deepcopy(x) if x.layout == torch.strided else x for x in tensors]

    ours, theirs, outcomes = arguments(), arguments(), []
    # Random operators seed themselves, which compiled code would do only while it is captured.
    with mock.patch.object(database, "wrapper_set_seed", operator.call):
        for function, given in ((route(run, arguments()), ours), (run, theirs)):
            torch.manual_seed(0)
            outcomes.append((*function(*given), *given))
    for a, b in zip(*outcomes, strict=True):
        if not isinstance(b, torch.Tensor | int | float | complex):
            assert a == b
        else:
            torch.testing.assert_close(a, b, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)


def with_gradients(op):
    """A function that also gives the gradients of a weighted sum of the results."""

    def has_gradient(x):
        return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())

    def both(*args, **kwargs):
        args = tree_map_only(has_gradient, lambda x: x.detach().requires_grad_(), args)
        results = [x for x in tree_leaves(op(*args, **kwargs)) if has_gradient(x) and x.grad_fn]
        seeds = [torch.arange(x.numel()).cos().view(x.shape).to(x.dtype) for x in results]
        inputs = [x for x in tree_leaves(args) if has_gradient(x)]
        found = results and torch.autograd.grad(results, inputs, seeds, allow_unused=True)
        return [x.detach() for x in (*results, *found) if x is not None]

    return both


def _runs_eagerly(op, call):
    try:
        return bool(op(*copy.deepcopy(call[0]), **call[1]))
    except (RuntimeError, NotImplementedError):
        return False


def _verdict(op, calls, route):
    try:
        check(op, calls, route)
    except Exception as error:
        if len(calls) > 1:
            verdicts = [_verdict(op, [call], route) for call in calls]
            if failures := [verdict for verdict in verdicts if verdict[0] != "pass"]:
                return max(failures, key=lambda verdict: verdict[0] == "wrong")
        if isinstance(error, UnsupportedError):
            return "refused", str(error)
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "pass", ""


def outcome(name, most=None, dtype=torch.float32, gradients=False, start=0, route=by_backend):
    """Runs the samples from `start` up to `most`. An error other than a refusal is wrong."""
    if name in _UNDEFINED:
        return Outcome("skipped", "its results are undefined")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name.startswith("jiterator") or not (calls := samples(name, dtype)):
            return Outcome("skipped", f"it has no {dtype} samples on the CPU")
        op, total, calls, worst = OPERATORS[name], len(calls), calls[:most], ("pass", "")
        run, calls = len(calls), calls[start:]
        if gradients:
            op = with_gradients(op)
            calls = [call for call in calls if _runs_eagerly(op, call)]
            if not calls:
                return Outcome("skipped", "it has no gradient")
        for first in range(0, len(calls), _TOGETHER):
            verdict = _verdict(op, calls[first : first + _TOGETHER], route)
            if verdict[0] == "wrong":
                return Outcome(*verdict, run, total)
            worst = verdict if worst[0] == "pass" else worst
        return Outcome(*worst, run, total)


def sweep(log, chosen, most=None, **settings):
    """Runs, of the `chosen` operators, the samples that `log` lacks."""
    gc.freeze()  # Otherwise each collection would walk through the whole database.
    for name in chosen:
        before = log.get(name, Outcome("pass", "", 0, math.inf)._asdict())
        if before["status"] == "wrong" or before["run"] >= min(before["total"], most or math.inf):
            continue
        new = outcome(name, most, start=before["run"], **settings)
        if new.status == "pass":
            new = new._replace(status=before["status"], reason=before["reason"])
        log.add(name, **new._asdict())
        print(new.status, name, f"{new.run}/{new.total}", new.reason[:300], flush=True)
    gc.unfreeze()


def main():
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="these are run afresh, whatever the log says")
    parser.add_argument("--samples", type=int, help="at most this many for each operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="check backward operators too")
    parser.add_argument("--build", action="store_true", help="through `build`, not the back end")
    parser.add_argument("--log", help="a file of results, to go on from and to add to")
    options = parser.parse_args()
    log, dtype = Log(options.log, afresh=options.names), getattr(torch, options.dtype)
    settings = {"dtype": dtype, "gradients": options.gradients}
    route = by_build if options.build else by_backend
    sweep(log, options.names or OPERATORS, options.samples, route=route, **settings)
    return log.report()


if __name__ == "__main__":
    raise SystemExit(main())
