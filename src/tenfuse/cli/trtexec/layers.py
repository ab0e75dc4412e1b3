"""An engine's kernels, in the form of TensorRT's layer information."""

from collections.abc import Mapping
from typing import Any

from tenfuse.cli.shapes import shape_text
from tenfuse.runtime import CompiledProgram, Engine, KernelInfo


def described(engine: Engine, is_detailed: bool) -> dict[str, Any]:
    """Its dimensions are those of the engine's latest run, or else the typical ones."""
    program, layout = engine.program, engine.program.laid_out(engine.sizes)
    return {
        "Layers": [
            _layer(program, layout, each) if is_detailed else each.name for each in engine.kernels
        ],
        "Bindings": [binding.name for binding in (*engine.inputs, *engine.outputs)],
    }


def lines(engine: Engine, is_detailed: bool) -> list[str]:
    facts = described(engine, is_detailed)
    layers = map(_line, facts["Layers"]) if is_detailed else facts["Layers"]
    return [*layers, "", "Bindings:", *facts["Bindings"]]


def _layer(
    program: CompiledProgram, layout: Mapping[str, int], kernel: KernelInfo
) -> dict[str, Any]:
    def tensor(number: int) -> dict[str, Any]:
        buffer = program.buffers[number].at(layout)
        bound: Any = {"input": program.inputs, "output": program.outputs}.get(buffer.space, ())
        name = bound[buffer.place].name if buffer.place < len(bound) else f"{buffer.space}{number}"
        return {"Name": name, "Dimensions": buffer.shape, "Format/Datatype": buffer.dtype.name}

    def tensors(numbers: tuple[int, ...]) -> list[dict[str, Any]]:
        return [tensor(n) for n in numbers if program.buffers[n].space != "private"]

    return {
        "Name": kernel.name,
        "LayerType": "+".join(kernel.operators) or "copy",
        "Inputs": tensors(kernel.reads),
        "Outputs": tensors(kernel.writes),
        "Metadata": " ".join(f"[{source}]" for source in kernel.sources),
    }


def _line(layer: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, str):
            return value
        tensors = (f"{each['Name']} {shape_text(each['Dimensions'])}" for each in value)
        return f"[{', '.join(tensors)}]"

    return ", ".join(f"{key}: {text(value)}" for key, value in layer.items())
