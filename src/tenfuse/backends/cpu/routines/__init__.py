"""The native code of each `Routine`. Importing a module here registers what it emits."""

from tenfuse.backends.cpu.routines import bits as bits
from tenfuse.backends.cpu.routines import linalg as linalg
from tenfuse.backends.cpu.routines import nonzero as nonzero
from tenfuse.backends.cpu.routines import repeating as repeating
from tenfuse.backends.cpu.routines import sampling as sampling
from tenfuse.backends.cpu.routines import searching as searching
from tenfuse.backends.cpu.routines import sorting as sorting
from tenfuse.backends.cpu.routines import ufunc_loops as ufunc_loops
from tenfuse.backends.cpu.routines.calls import CHOOSERS, EMITTERS, NativeArray, RoutineCall
from tenfuse.cost_model.cpu import CpuCostModel
from tenfuse.ir.graph import Node
from tenfuse.ops import Routine
from tenfuse.runtime import externs

__all__ = ["EMITTERS", "NativeArray", "RoutineCall", "routine_for"]


def routine_for(node: Node, costs: CpuCostModel, is_standalone: bool) -> Routine | None:
    """The routine that is faster than `node`'s loops, if there is one that can be linked."""
    for chooser in CHOOSERS.get(type(node.op), ()):
        routine = chooser(node, costs)
        if routine and all(not is_standalone and externs.exists(x) for x in routine.externs):
            return routine
    return None
