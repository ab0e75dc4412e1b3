"""Compares an engine's outputs with ONNX Runtime's, or with those in files."""

import importlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tenfuse.cli import arrays
from tenfuse.cli.shapes import matched, shape_text
from tenfuse.cli.trtexec import log
from tenfuse.cli.trtexec.flags import Options
from tenfuse.runtime.program import Array

_TOLERANCE, _LOOSE_TOLERANCE = 1e-4, 1e-2


def check(
    inputs: Mapping[str, Array], outputs: Mapping[str, Array], options: Options, is_reduced: bool
) -> None:
    """Raises `ValueError` on a mismatch. `is_reduced` says that the precision was lowered."""
    references = []
    for name, path in matched(options.loadRefOutputs, list(outputs), "output").items():
        references.append((name, str(path), _reference(path, name, outputs[name])))
    if options.compareOnnxRuntime and options.onnx:
        expected = _by_onnx_runtime(options.onnx, inputs)
        if missing := [name for name in outputs if name not in expected]:
            raise ValueError(f"{options.onnx} has none of the engine's outputs {missing}")
        references += [(name, "ONNX Runtime", expected[name]) for name in outputs]
    log.info("=== Accuracy ===")
    failed = [
        name
        for name, origin, reference in references
        if not _agrees(f"{name} against {origin}", outputs[name], reference, options, is_reduced)
    ]
    if failed:
        raise ValueError(f"Output mismatch in {', '.join(failed)}")


def _reference(path: Path, name: str, output: Array) -> Array:
    if arrays.is_numpy_file(path):
        return arrays.typed(arrays.read_array(path, name), output.dtype)
    return arrays.read_raw(path, name, output.dtype, output.shape)


def _by_onnx_runtime(model: Path, inputs: Mapping[str, Array]) -> dict[str, Array]:
    if not importlib.util.find_spec("onnxruntime"):
        raise ImportError("--compareOnnxRuntime needs ONNX Runtime: pip install onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = importlib.import_module("onnxruntime")
    session = runtime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, dict(inputs))))


def _agrees(title: str, got: Array, want: Array, options: Options, is_reduced: bool) -> bool:
    if got.shape != want.shape:
        log.info(f"{title}: the shape is {shape_text(got.shape)}, not {shape_text(want.shape)}")
        return False
    is_exact = got.dtype.kind in "biu"
    usual = _LOOSE_TOLERANCE if is_reduced or got.itemsize == 2 else _TOLERANCE
    rtol = options.rtol if options.rtol is not None else 0 if is_exact else usual
    wide = np.complex128 if "c" in (got.dtype.kind, want.dtype.kind) else np.float64
    actual, expected = got.astype(wide), want.astype(wide)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    atol = options.atol if options.atol is not None else rtol * largest
    close = np.isclose(actual, expected, rtol, atol, equal_nan=True)
    if is_exact and not (rtol or atol):
        close = got == want  # A float64 cannot tell all int64s apart.
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual - expected)
    wrong = got.size - np.count_nonzero(close)
    log.info(
        f"{title}: max error {np.max(errors, initial=0, where=~np.isnan(errors)):g}; "
        f"{wrong} of {got.size} elements are outside atol = {atol:g}, rtol = {rtol:g}"
    )
    return bool(wrong <= options.accuracyThreshold * got.size)
