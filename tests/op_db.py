"""Runs PyTorch's own operator samples through the back end, strictly, and compares with eager.

    python tests/op_db.py [--samples N] [--dtype float32] [NAME ...]

Dynamo is left out, since it takes far longer than all the rest.
"""

import argparse
import copy
import random
import warnings
from collections import Counter

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.compiled import CompiledGraph

OPERATORS = {op.full_name: op for op in op_db}
TOLERANCE = 1e-4
_TOGETHER = 8  # Samples in one graph. Much of a compilation's cost does not depend on its size.
_UNDEFINED = {
    *"empty empty_like empty_strided empty_permuted new_empty new_empty_strided".split(),  # noqa: SIM905
}


class _Draws(TorchDispatchMode):
    """Notices whether PyTorch draws random numbers."""

    happened = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        before = torch.Tag.nondeterministic_seeded in op.tags and torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.happened |= before is not False and not before.equal(torch.get_rng_state())
        return result


def names():
    return list(OPERATORS)


def samples(name, most=None, dtype=torch.float32):
    """Each is `(args, kwargs)`. With `most`, they are a seeded choice."""
    op = OPERATORS[name]
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    if dtype not in op.supported_dtypes("cpu"):
        return []
    # Not `op.sample_inputs`, which spends most of its time inspecting the stack.
    found = list(op.sample_inputs_func(op, "cpu", dtype, False))
    if most is not None and most < len(found):
        found = random.Random(0).sample(found, most)
    return [((sample.input, *sample.args), sample.kwargs) for sample in found]


def check(op, calls):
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

    ours, theirs, graph = arguments(), arguments(), torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"x{n}") for n in range(len(ours)))
    graph.output(graph.call_function(run, inputs))
    got = CompiledGraph(torch.fx.GraphModule({}, graph), strict=True)(*ours)
    for a, b in zip((*got, *ours), (*run(*theirs), *theirs), strict=True):
        if not isinstance(b, torch.Tensor | int | float | complex):
            assert a == b
        else:
            torch.testing.assert_close(a, b, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)


def _is_random(op, call):
    with _Draws() as draws:
        op(*call[0], **call[1])
    return draws.happened


def _verdict(op, calls):
    try:
        check(op, calls)
    except Exception as error:
        if len(calls) > 1:
            verdicts = [_verdict(op, [call]) for call in calls]
            if failures := [verdict for verdict in verdicts if verdict[0] != "pass"]:
                return max(failures, key=lambda verdict: verdict[0] == "wrong")
        if isinstance(error, UnsupportedError):
            return "refused", str(error)
        if _is_random(op, calls[0]):
            return "skipped", "its results are random"
        return "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
    return "pass", ""


def outcome(name, most=None, dtype=torch.float32):
    """ "pass", "refused", "skipped" or "wrong", and why. An error of any other class is wrong."""
    if name in _UNDEFINED:
        return "skipped", "its results are undefined"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name.startswith("jiterator") or not (calls := samples(name, most, dtype)):
            return "skipped", f"it has no {dtype} samples on the CPU"
        worst = "pass", ""
        for start in range(0, len(calls), _TOGETHER):
            verdict = _verdict(OPERATORS[name], calls[start : start + _TOGETHER])
            if verdict[0] == "wrong":
                return verdict
            worst = verdict if worst[0] == "pass" else worst
        return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=names())
    parser.add_argument("--samples", type=int, help="at most this many for each operator")
    parser.add_argument("--dtype", default="float32")
    options, counts = parser.parse_args(), Counter()
    for name in options.names:
        status, reason = outcome(name, options.samples, getattr(torch, options.dtype))
        counts[status] += 1
        print(status, name, reason[:300], flush=True)
    print(dict(counts))
    return counts["wrong"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
