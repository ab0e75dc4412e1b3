"""Runs ONNX's own node tests through `tenfuse.onnx_backend`."""

import argparse
import os
import warnings
from functools import cache

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from support.sweep_log import Log

from tenfuse import Dim, UnsupportedError, build, fake, onnx_backend

ORDINARY = {
    getattr(TensorProto, name)
    for name in """BOOL FLOAT16 BFLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64
    UINT8 UINT16 UINT32 UINT64""".split()  # noqa: SIM905
}
RANDOM = ("Bernoulli", "Multinomial", "Random")


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def is_counted(case):
    """Whether the test is deterministic, and on ordinary numeric tensors."""
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    is_random = any(node.op_type.startswith(RANDOM) for node in graph.node) or (
        "training_dropout" in case.name and "zero_ratio" not in case.name
    )
    return types <= ORDINARY and not is_random


def counted():
    return {name: case for name, case in sorted(cases().items()) if is_counted(case)}


def unexpanded(case):
    """An expanded test has, in place of the operator under test, the nodes of its definition."""
    return cases().get(case.name.partition("_expanded")[0], case)


def operator_of(case):
    return unexpanded(case).model.graph.node[-1].op_type


def plain(value):
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def as_deployed(model, inputs):
    """The results with symbolic sizes in arrays like the first, and with the rest as weights."""
    model = ModelProto.FromString(model.SerializeToString())
    infos, first = list(model.graph.input), inputs[0] if inputs else None
    given, examples = {}, {}
    for info, x in zip(infos, inputs):
        if x.ndim and (x.shape, x.dtype) == (first.shape, first.dtype):
            sizes = (
                Dim(f"n{axis}", 1, 2 * n + 1) if n > 1 else n for axis, n in enumerate(x.shape)
            )
            given[info.name], examples[info.name] = x, fake(tuple(sizes), x.dtype)
            info.type.tensor_type.ClearField("shape")
        else:
            model.graph.initializer.append(numpy_helper.from_array(x, info.name))
    return build(model, examples).flat_call(**given)


def outcome(case, deployed=False):
    """The status, one of pass, refused, disputed and wrong, and the reason. A crash is wrong."""
    verdict = "pass", ""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in plain(case.data_sets):
            results = as_deployed(case.model, inputs) if deployed else prepared.run(inputs)
            if difference(case, results, expected):
                verdict = _judged(case, inputs, results, expected)
    except UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return verdict


def difference(case, results, expected):
    try:
        Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def _judged(case, inputs, results, expected):
    """A test is disputed if we pass it against the float64 result, and are nearer that than it."""
    model = unexpanded(case).model
    wide = (x.astype("f8") if x.dtype.kind == "f" else x for x in inputs)
    exact = ReferenceEvaluator(model).run(
        None, {i.name: x for i, x in zip(model.graph.input, wide)}
    )

    def error(arrays):
        return sum(np.square(x - best).sum() for x, best in zip(arrays, exact, strict=True))

    rounded = [x.astype(stored.dtype) for x, stored in zip(exact, expected, strict=True)]
    if difference(case, results, rounded) or not error(results) <= error(expected):
        raise AssertionError(difference(case, results, expected))
    return "disputed", "ours is nearer to ONNX's reference in float64 than the stored output is"


def sweep(log, names, deployed=False):
    """Runs those of the named tests that `log` lacks."""
    for name in names:
        if name not in log:
            log.add(name, *outcome(cases()[name], deployed), operator=operator_of(cases()[name]))
            if log[name]["status"] != "pass":
                print(log[name]["status"], name, log[name]["reason"], flush=True)
    return log


def main():
    os.environ.setdefault("TENFUSE_PASSES", "verify")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="these are run afresh, whatever the log says")
    parser.add_argument("--log", help="a file of results, to go on from and to add to")
    parser.add_argument("--deployed", action="store_true", help="with symbolic sizes and weights")
    options = parser.parse_args()
    log = Log(options.log, afresh=options.names)
    return sweep(log, options.names or counted(), options.deployed).report()


if __name__ == "__main__":
    raise SystemExit(main())
