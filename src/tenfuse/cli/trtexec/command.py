"""The steps of `tenfuse exec`, in the order of `trtexec`'s log."""

import json
import os
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tenfuse.cli import arrays, models
from tenfuse.cli.console import explained, progress, require_place_for
from tenfuse.cli.inspection.facts import profiled
from tenfuse.cli.shapes import Shapes, SizeRange, matched, shape_text
from tenfuse.cli.trtexec import checking, layers, log, timing
from tenfuse.cli.trtexec.flags import Options
from tenfuse.errors import UnsupportedError
from tenfuse.loading import device_for, gpu_here, load, load_as_built
from tenfuse.runtime import Dim, Engine, get_num_threads, set_num_threads, system
from tenfuse.runtime.program import Array

_MIB = 2**20
_MOST_PROFILED_RUNS = 1000


class ExecCommand:
    def __init__(self, options: Options) -> None:
        self.options = options

    def run(self) -> None:
        options = self.options
        pairs = options.for_each_pair
        read = [path for each in pairs for _, path in (*each.loadInputs, *each.loadRefOutputs)]
        read += filter(None, [options.onnx])
        exports = (options.exportLayerInfo, options.exportProfile, options.exportOutput)
        if options.saveEngine:  # It may take the place of the engine that is loaded.
            require_place_for(options.saveEngine, read)
        for path in filter(None, (options.exportTimes, *exports)):
            require_place_for(path, [*read, *filter(None, [options.loadEngine])])
        if options.numThreads:
            set_num_threads(options.numThreads)
        device = self._device()
        self._report_options()
        engine = (
            self._loaded(options.loadEngine, device) if options.loadEngine else self._built(device)
        )
        if options.saveEngine:
            engine.save(options.saveEngine)
        scratch = engine.scratch_bytes / _MIB
        log.info(f"Created execution context with device memory size: {scratch:g} MiB")
        if options.skipInference:
            self._report_layers(engine)
            log.info("Skipped inference phase since --skipInference is added.")
        else:
            self._infer(engine)

    def _device(self) -> str | None:
        """None leaves the choice to the engine file, or to TENFUSE_DEVICE."""
        chosen = self.options.device
        if chosen.isdecimal():
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            listed = visible.split(",")[int(chosen) :] if visible is not None else [chosen]
            os.environ["CUDA_VISIBLE_DEVICES"] = "".join(listed[:1])
            if gpu_here():
                return "cuda"
            if int(chosen):
                raise ValueError(f"there is no GPU number {chosen}")
            log.warning("--device=0: there is no GPU, so the CPU is used.")
            return None
        if chosen not in ("", "cpu", "cuda"):
            raise ValueError(f"--device must be cpu, cuda or a GPU's number, not {chosen!r}")
        return device_for(chosen, self.options.target)

    def _report_options(self) -> None:
        options = self.options

        def state(enabled: object) -> str:
            return "Enabled" if enabled else "Disabled"

        def shapes(title: str, given: Shapes) -> list[str]:
            return [f"{title}: {name}={shape_text(shape)}" for name, shape in given]

        log.info("=== Model Options ===", f"Format: {'ONNX' if options.onnx else '*'}")
        log.info(f"Model: {options.onnx or ''}", "Output:", "")
        if not options.loadEngine:
            allowed = {"FP32": True, "FP16": options.fp16, "BF16": options.bf16}
            log.info(
                "=== Build Options ===",
                f"Precision: {'+'.join(name for name in allowed if allowed[name])}",
                f"Save engine: {options.saveEngine or ''}",
                *shapes("Input build shape (min)", options.minShapes),
                *shapes("Input build shape (opt)", options.optShapes),
                *shapes("Input build shape (max)", options.maxShapes),
                "",
            )
        log.info(
            "=== System Options ===",
            f"Device: {options.device or 'default'}",
            f"Threads: {get_num_threads()}",
            "",
            "=== Inference Options ===",
            "Batch: Explicit",
            *(shapes("Input inference shape", options.shapes) or ["Input inference shapes: model"]),
            f"Iterations: {options.iterations}",
            f"Duration: {options.duration:g}s (+ {options.warmUp:g}ms warm up)",
            f"Idle time: {options.idleTime:g}ms",
            f"Inference Streams: {options.infStreams}",
            "Inputs:",
            *(f"{name}<-{path}" for name, path in options.loadInputs),
            "=== Reporting Options ===",
            f"Verbose: {state(options.verbose)}",
            f"Averages: {options.avgRuns} inferences",
            f"Percentiles: {','.join(f'{each:g}' for each in options.percentile)}",
            f"Dump output: {state(options.dumpOutput)}",
            f"Profile: {state(options.dumpProfile)}",
            f"Export timing to JSON file: {options.exportTimes or ''}",
            f"Export output to JSON file: {options.exportOutput or ''}",
            f"Export profile to JSON file: {options.exportProfile or ''}",
            "",
        )

    def _report_device(self, engine: Engine) -> None:
        facts = {"Selected Device": system.processor_name(), "Threads": str(get_num_threads())}
        if engine.program.device == "cuda":
            facts = {"Selected Device": gpu_here() or "none"}
            if facts["Selected Device"].startswith("sm_"):
                from tenfuse.runtime.cuda import driver

                facts = driver.describe(driver.current_ordinal())
        log.info("=== Device Information ===", *(f"{key}: {fact}" for key, fact in facts.items()))
        log.info(f"Target: {engine.program.target}", "", f"tenfuse version: {log.version()}")

    def _loaded(self, path: Path, device: str | None) -> Engine:
        options = self.options
        for flag in ("fp16", "bf16", "noTF32", "minShapes", "maxShapes"):
            if getattr(options, flag):
                log.warning(f"--{flag} is for building, and does not change a loaded engine.")
        start = time.perf_counter()
        if options.skipInference and not (device or options.target):
            engine = load_as_built(path)
        else:
            engine = load(path, device=device, target=options.target or None)
        seconds = time.perf_counter() - start
        self._report_device(engine)
        log.info(f"Loaded engine size: {path.stat().st_size // _MIB} MiB")
        log.info(f"Engine deserialized in {seconds:g} sec.")
        return engine

    def _built(self, device: str | None) -> Engine:
        options, start = self.options, time.perf_counter()
        assert options.onnx
        declared = models.onnx_inputs(options.onnx)
        device = device or os.environ.get("TENFUSE_DEVICE") or "cpu"
        precision = "fp16" if options.fp16 else "bf16" if options.bf16 else None
        if device != "cuda" and precision:
            log.warning(f"--{precision} allows lower precision, but a CPU keeps to float32.")
        if not (precision or options.noTF32) and device == "cuda":
            precision = "tf32"
            log.info("TF32 is enabled by default. Add --noTF32 for float32's full accuracy.")

        build = partial(
            models.build_onnx,
            options.onnx,
            declared,
            device=device,
            target=options.target or None,
            precision=precision if device == "cuda" else None,
            winograd=options.winograd,
        )
        examples = self._examples(declared)
        ranges = _with_unmentioned(declared, models.open_sizes(declared, examples))
        closed = {name: _closed(size) for name, size in ranges.items()}
        with progress("Building the engine", log.info):
            try:
                engine = build(examples, ranges)
                if closed != ranges and not options.skipInference:
                    _require_runnable(engine)
            except UnsupportedError as error:
                if closed == ranges:
                    raise
                log.warning(f"Sizes with no --maxShapes are fixed: {explained(error)}")
                engine = build(examples, closed)
        self._report_device(engine)
        log.info(f"Engine built in {time.perf_counter() - start:g} sec.")
        return engine

    def _examples(self, declared: dict[str, models.Declared]) -> dict[str, models.Example]:
        """The shapes to run are by default the typical ones, and if given alone the only ones."""
        options, names = self.options, list(declared)
        low, best, high, run = (
            matched(given, names, "input")
            for given in (options.minShapes, options.optShapes, options.maxShapes, options.shapes)
        )
        fixed = {name: shape for name, shape in run.items() if name not in low | best | high}
        flags = ([*each.items()] for each in (fixed | low, run | best, fixed | high))
        examples = dict[str, models.Example](models.ranged_examples(declared, *flags))
        settled = {n for name in examples for n in declared[name].sizes or () if type(n) is str}
        for name, path in matched(options.loadInputs, list(declared), "input").items():
            is_open = name not in examples and settled.isdisjoint(declared[name].sizes or ())
            if is_open and arrays.is_numpy_file(path):
                examples[name] = arrays.typed(arrays.read_array(path, name), declared[name].dtype)
        return examples

    def _inputs(self, engine: Engine) -> list[Array]:
        options, dtypes = self.options, {input_.name: input_.dtype for input_ in engine.inputs}
        files = matched(options.loadInputs, list(dtypes), "input")
        given = {
            name: arrays.typed(arrays.read_array(path, name), dtypes[name])
            for name, path in files.items()
            if arrays.is_numpy_file(path)
        }
        largest = arrays.sizes_in(engine, matched(options.maxShapes, list(dtypes), "input"))
        known = matched(options.optShapes, list(dtypes), "input")
        known |= {name: array.shape for name, array in given.items()}
        known |= matched(options.shapes, list(dtypes), "input")
        shapes_run = arrays.input_shapes(
            engine, known, lambda dim: largest.get(dim, _size_to_run(dim))
        )
        for input_ in engine.inputs:
            name, shape = input_.name, shapes_run[input_.name]
            if name not in known and any(
                isinstance(n, Dim) and n not in largest for n in input_.shape
            ):
                log.warning(f"No shape was given for input {name}, so it is {shape_text(shape)}.")
            if name in given and given[name].shape != shape:
                found = shape_text(given[name].shape)
                raise ValueError(f"{files[name]} is {found}, but --shapes says {shape_text(shape)}")
            if name in files and name not in given:
                given[name] = arrays.read_raw(files[name], name, input_.dtype, shape)
            origin = f"values loaded from {files[name]}" if name in files else "random values"
            log.info(f"Using {origin} for input {name}")
            log.info(f"Input binding for {name} with dimensions {shape_text(shape)} is created.")
        return arrays.completed(engine, given, shapes_run)

    def _report_layers(self, engine: Engine) -> None:
        is_detailed = self.options.profilingVerbosity == "detailed"
        if self.options.dumpLayerInfo:
            log.info("Layer Information:", "Layers:")
            log.bare(*layers.lines(engine, is_detailed))
        if self.options.exportLayerInfo:
            _export(self.options.exportLayerInfo, layers.described(engine, is_detailed))

    def _infer(self, engine: Engine) -> None:
        options, inputs = self.options, self._inputs(engine)
        outputs = _outputs(engine, inputs)
        for name, result in outputs.items():
            dimensions = shape_text(result.shape)
            log.info(f"Output binding for {name} with dimensions {dimensions} is created.")
        self._report_layers(engine)
        log.info("Starting inference")
        warm_ups, queries = timing.measure(engine, inputs, options)
        timing.report(warm_ups, queries, options, engine.program.device)
        if options.exportTimes:
            _export(options.exportTimes, timing.times_json(queries))
        if options.dumpProfile or options.exportProfile:
            runs = min(len(queries), _MOST_PROFILED_RUNS)
            profile = profiled(engine, inputs, runs)
            if options.dumpProfile:
                timing.report_profile(profile, runs)
            if options.exportProfile:
                _export(options.exportProfile, timing.profile_json(profile, runs))
        self._report_outputs(outputs)
        if options.compares:
            failed = self._mismatches(engine, inputs)
            for session in map(ExecCommand, options.for_each_pair[1:]):
                failed += session._mismatches(engine, session._inputs(engine))
            if failed:
                raise ValueError(f"Output mismatch in {', '.join(dict.fromkeys(failed))}")

    def _mismatches(self, engine: Engine, inputs: list[Array]) -> list[str]:
        named = {input_.name: array for input_, array in zip(engine.inputs, inputs)}
        is_reduced = bool(engine.program.precision)
        return checking.mismatches(named, _outputs(engine, inputs), self.options, is_reduced)

    def _report_outputs(self, outputs: dict[str, Array]) -> None:
        if self.options.dumpOutput:
            log.info("Output Tensors:")
            for name, array in outputs.items():
                text = (f"{x:g}" if type(x) is float else str(x) for x in _values(array))
                log.info(f"{name}: ({shape_text(array.shape)})", " ".join(text))
        if self.options.exportOutput:
            records = [
                {"name": name, "dimensions": shape_text(array.shape), "values": _values(array)}
                for name, array in outputs.items()
            ]
            _export(self.options.exportOutput, records)


def _size_to_run(dim: Dim) -> int:
    return arrays.least_size(dim) if dim.typical is None else dim.typical


def _require_runnable(engine: Engine) -> None:
    """A size of one may broadcast or be squeezed, which only an engine for that size can follow."""
    from tenfuse.cli.size_checks import SizeChecks  # This loads the compiler.

    dims = arrays.dims_of(engine).items()
    sizes = {name: dim.typical or dim.max or arrays.least_size(dim) for name, dim in dims}
    if not SizeChecks(engine).accept(sizes):
        raise UnsupportedError("an engine for all sizes refuses those that are to run")


def _with_unmentioned(
    declared: Mapping[str, models.Declared], ranges: Mapping[str, SizeRange]
) -> dict[str, SizeRange]:
    """An open size that no flag mentions will run at 1, which for a batch is taken as typical."""
    others: dict[str, SizeRange] = {}
    for name, (_, sizes) in declared.items():
        named = [(axis, n) for axis, n in enumerate(sizes or ()) if isinstance(n, str)]
        if unknown := {
            n: SizeRange(1, None, None if axis else 1) for axis, n in named if n not in ranges
        }:
            others |= unknown
            shape = (1 if n in unknown else ranges.get(str(n), n) for n in sizes or ())
            log.warning(
                f"Dynamic dimensions required for input: {name}, but no shapes were provided. "
                f"Automatically overriding shape to: {shape_text(shape)}"
            )
    return {**others, **ranges}


def _closed(size: SizeRange) -> SizeRange:
    """A size with no upper limit is fixed at the one that is to run."""
    ran = size.typical or size.min
    return size if size.max is not None else SizeRange(ran, ran)


def _outputs(engine: Engine, inputs: list[Array]) -> dict[str, Array]:
    results = engine.clone().flat_call(*arrays.copies(engine, inputs))
    return {output.name: result for output, result in zip(engine.outputs, results)}


def _values(array: Array) -> list[Any]:
    """A bool is 0 or 1, and a complex number two floats."""
    flat = array.ravel()
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    wide = {"b": np.uint8, "i": np.int64, "u": np.uint64}.get(flat.dtype.kind, np.float64)
    return list(flat.astype(wide).tolist())


def _export(path: Path, data: Any) -> None:
    with system.replacing(path) as file:
        file.write(json.dumps(data).encode() + b"\n")
