"""Works out, on the host, all that follows from the sizes of a call's arguments."""

import math
from dataclasses import dataclass

from tenfuse.runtime.cuda.memory import require_possible
from tenfuse.runtime.cuda.plan import Launch, LaunchPlan, walk
from tenfuse.runtime.formulas import as_function
from tenfuse.runtime.outputs import output_buffers
from tenfuse.runtime.program import CompiledProgram, InputSpec

_MOST_REMEMBERED = 64
_MOST_BLOCKS = 2**31 - 1  # Along a grid's first axis, on every GPU.


@dataclass(frozen=True, eq=False)
class CallLayout:
    """`values` are those of the program's names. An output that data sizes has no shape yet."""

    sizes: tuple[int, ...]
    values: dict[str, int]
    inputs: list[InputSpec]
    spans: list[tuple[int, int]]
    output_shapes: list[tuple[int, ...] | None]
    arena_bytes: int
    initial_values: tuple[int, ...]
    grids: dict[Launch, int]


class Layouts:
    """The layouts of a program's calls, of which it remembers the latest."""

    def __init__(self, program: CompiledProgram, plan: LaunchPlan) -> None:
        self._program, self._outputs = program, output_buffers(program)
        self._launches = [step for step in walk(plan.steps) if isinstance(step, Launch)]
        self._remembered: dict[tuple[int, ...], CallLayout] = {}
        self._measure = as_function(
            list(program.laid_out(program.typical_sizes)),
            (
                tuple(shape or () for shape, _ in self._outputs),
                program.shared_bytes,
                tuple(each.value for each in plan.initial_values),
                tuple(launch.blocks for launch in self._launches),
                tuple(plan.wide_sizes),
            ),
        )

    def at(self, sizes: tuple[int, ...]) -> CallLayout:
        """Raises `MemoryError` for sizes that no GPU could serve."""
        if (layout := self._remembered.get(sizes)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            layout = self._remembered[sizes] = self._laid_out(sizes)
        return layout

    def _laid_out(self, sizes: tuple[int, ...]) -> CallLayout:
        values = self._program.laid_out(sizes)
        shapes, arena_bytes, initial_values, grids, wide_sizes = self._measure(*values.values())
        for shape, (_, dtype) in zip(shapes, self._outputs):
            require_possible(math.prod(shape) * dtype.itemsize)
        if any(abs(size) >= 2**63 for size in wide_sizes):
            raise MemoryError("a size in this call passes 64 bits")
        if max(grids, default=0) > _MOST_BLOCKS:
            raise MemoryError(
                f"a kernel of this call needs {max(grids)} blocks, which no grid holds"
            )
        inputs = [each.at(values) for each in self._program.inputs]
        return CallLayout(
            sizes,
            values,
            inputs,
            [each.span for each in inputs],
            [None if known is None else shape for shape, (known, _) in zip(shapes, self._outputs)],
            arena_bytes,
            initial_values,
            dict(zip(self._launches, grids)),
        )
