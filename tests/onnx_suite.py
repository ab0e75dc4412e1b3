"""Runs ONNX's own node tests through `tenfuse.onnx_backend`."""

import argparse
import json
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tenfuse import UnsupportedError, onnx_backend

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


def operator_of(case):
    """The operator under test. An expanded test has only its definition's nodes."""
    whole = cases().get(case.name.partition("_expanded")[0], case)
    return whole.model.graph.node[-1].op_type


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def outcome(case):
    """The status, one of pass, refused and wrong, and the reason. A crash counts as wrong."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            results = prepared.run(plain(list(inputs)))
            Runner.assert_similar_outputs(plain(list(expected)), results, case.rtol, case.atol)
    except UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "pass", ""


def outcomes(log=None, names=None):
    """A record for each test. Those in the file `log` are not run again, and the rest join it."""
    lines = Path(log).read_text().splitlines() if log and Path(log).exists() else []
    finished = {record["name"]: record for record in map(json.loads, lines)}
    for name in names or counted():
        if name not in finished:
            case = cases()[name]
            status, reason = outcome(case)
            about = {"name": name, "operator": operator_of(case)}
            finished[name] = about | {"status": status, "reason": reason}
            if log:
                with open(log, "a") as file:
                    print(json.dumps(finished[name]), file=file)
        yield finished[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all that count")
    parser.add_argument("--log", help="a file of results, from which a later run goes on")
    options, counts = parser.parse_args(), Counter()
    for record in outcomes(options.log, options.names):
        counts[record["status"]] += 1
        if record["status"] != "pass":
            print(record["status"], record["name"], record["reason"], flush=True)
    print(dict(counts))
    return counts["wrong"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
