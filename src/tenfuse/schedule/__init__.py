"""From a graph to loop nests: inlining, in-place updates, fusion, tiling and the arena."""

import os
import sys
from collections.abc import Sequence

from tenfuse.ir.graph import Graph
from tenfuse.loopir.printer import format_program
from tenfuse.loopir.statements import LoopProgram
from tenfuse.passes.attention import expand_attention
from tenfuse.schedule.lower.lowering import lower
from tenfuse.schedule.machine import Machine
from tenfuse.schedule.matmul import tile_matmuls, tile_streams
from tenfuse.schedule.passes.fuse import fuse_nests
from tenfuse.schedule.passes.pad_rows import pad_rows
from tenfuse.schedule.passes.parallelize import flatten_branches, lift_loops, parallelize_loops
from tenfuse.schedule.passes.plan_memory import plan_memory
from tenfuse.schedule.passes.sliding_window import slide_windows
from tenfuse.schedule.passes.undo_log import log_writes


def schedule(
    graph: Graph,
    strides: Sequence[tuple[int, ...] | None],
    machine: Machine,
    logged: Sequence[int] = (),
) -> LoopProgram:
    """The steps that compute `graph`, given the strides of its parameters.

    The parameters at the positions `logged` get undo logs, where they need them.
    """
    program = lower(graph if machine.attention else expand_attention(graph), strides, machine)
    fuse_nests(program, machine.longest_body)
    while lift_loops(program) or flatten_branches(program):
        fuse_nests(program, machine.longest_body)
    if machine.cache_bytes:
        pad_rows(program)
        streams = tile_matmuls(program, machine)
        parallelize_loops(program)
        slide_windows(program, machine.cache_bytes, streams)
        tile_streams(program, machine)
    log_writes(program, [program.inputs[position] for position in logged])
    plan_memory(program)
    if os.environ.get("TENFUSE_DEBUG"):
        print(format_program(program), file=sys.stderr)
    return program
