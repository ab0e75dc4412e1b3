"""Whole networks through `build`, against eager PyTorch, ONNX Runtime and OpenVINO."""

import os
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

import tenfuse
from benchmarks.models import NETWORKS
from benchmarks.suites import TorchCompiled
from benchmarks.workload import OURS, Contender, Workload, leaves

# Both peers would otherwise report their use over the network.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

TOLERANCE = 1e-4  # Of the relative L2 error.
UNEXPORTABLE = {"demucs"}  # PyTorch exports it only once it has been patched by hand.
ROUTES = ("build", "ONNX", "torch.compile")
_MOVES = {"update", "gather", "empty", "iota", "where", "cast", "complex", "real", "imag"}


def relative_error(got, expected):
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


class Built(Contender):
    """An engine, built with an empty cache."""

    def __init__(self, program, inputs, examples=None, winograd=False):
        with tempfile.TemporaryDirectory() as os.environ["TENFUSE_CACHE_DIR"]:
            start = time.perf_counter()
            examples = inputs if examples is None else examples
            engine = tenfuse.build(program, *examples, winograd=winograd)
            self.build_seconds = time.perf_counter() - start
        del os.environ["TENFUSE_CACHE_DIR"]
        super().__init__(engine, leaves(inputs))

    def engines(self):
        return [self.function]


def onnx_runtime(path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tenfuse.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return Contender(lambda *arrays: session.run(None, dict(zip(names, arrays))), leaves(inputs))


def open_vino(path, inputs):
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": tenfuse.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,  # Or it may use fewer threads than the others.
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    infer = partial(request.infer, share_inputs=True, share_outputs=True)
    return Contender(lambda *arrays: infer(arrays).to_tuple(), leaves(inputs))


@dataclass
class Network(Workload):
    """`exports` is a folder that keeps the ONNX files. We take the network by way of `route`."""

    name: str
    exports: Path
    route: str = "build"
    winograd: bool = False
    reference = "eager"

    @property
    def title(self):
        return f"{self.name}, {self.route}" + (", Winograd" if self.winograd else "")

    @cached_property
    def _loaded(self):
        torch.manual_seed(0)
        torch.set_num_threads(tenfuse.get_num_threads())
        model, inputs = NETWORKS[self.name]()
        return model.requires_grad_(False), inputs

    def inputs(self):
        return self._loaded[1]

    def exported(self):
        path = self.exports / self.name / "model.onnx"
        if not path.parent.exists():
            self.exports.mkdir(parents=True, exist_ok=True)
            model, inputs = self._loaded
            unfinished = Path(tempfile.mkdtemp(dir=self.exports))
            torch.onnx.export(model, tuple(inputs), unfinished / path.name, verbose=False)
            unfinished.rename(path.parent)
        return path

    def contenders(self):
        model = self._loaded[0]
        ours = {
            "build": partial(Built, model, winograd=self.winograd),
            "ONNX": lambda inputs: Built(self.exported(), inputs, (), self.winograd),
            "torch.compile": partial(TorchCompiled, model),
        }
        makers = {
            "eager": partial(Contender, torch.inference_mode()(model)),
            OURS: ours[self.route],
        }
        if self.name not in UNEXPORTABLE:
            makers["ONNX Runtime"] = lambda inputs: onnx_runtime(self.exported(), inputs)
            makers["OpenVINO"] = lambda inputs: open_vino(self.exported(), inputs)
        return makers

    def close(self, got, expected):
        return relative_error(got, expected) <= TOLERANCE

    def remarks(self, ours, got, expected):
        kernels = [kernel for engine in ours.engines() for kernel in engine.kernels]
        moving = sum(_MOVES.issuperset(kernel.operators) for kernel in kernels)
        remarks = [
            f"relative L2 error: {relative_error(got[0], expected[0]):.1e}",
            f"kernels that only move data: {moving}",
            f"host calls: {sum(kernel.kind == 'host' for kernel in kernels)}",
        ]
        if ours.build_seconds:
            remarks.append(f"cold build: {ours.build_seconds:.1f} s")
        return remarks


class AnySize(Network):
    """MiniLM from an engine for every batch and length, against one for this shape alone."""

    reference = "fixed shape"

    def contenders(self):
        sizes = tenfuse.Dim("batch", min=1, max=16), tenfuse.Dim("length", min=1, max=512)
        fixed = partial(Built, self._loaded[0])
        fakes = [tenfuse.fake(sizes, np.int64)] * 2
        return {self.reference: fixed, OURS: partial(fixed, examples=fakes)}
