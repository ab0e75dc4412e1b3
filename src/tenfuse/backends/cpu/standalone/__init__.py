"""A program, the thread pool and a C interface as one LLVM module, which needs only libc."""

import re
from collections.abc import Sequence

from tenfuse.backends.cpu.llvm import Module
from tenfuse.backends.cpu.standalone.context import ExportedContext
from tenfuse.backends.cpu.standalone.header import header
from tenfuse.backends.cpu.standalone.running import define_extents, define_run
from tenfuse.backends.cpu.standalone.signature import Signature
from tenfuse.backends.cpu.standalone.state import StoredArray
from tenfuse.backends.cpu.standalone.weights import loader_ir, weights_file
from tenfuse.backends.cpu.support.pool import pool_ir
from tenfuse.backends.cpu.target import Target
from tenfuse.runtime.program import Array
from tenfuse.runtime.state import StateArrays

__all__ = ["Signature", "header", "standalone_ir", "weights_file"]


def standalone_ir(
    text: str,
    signature: Signature,
    target: Target,
    name: str,
    weights: Array,
    offsets: Sequence[int],
    state: StateArrays,
) -> str:
    """`text` is the program's IR. Only the functions of the header are visible outside.

    `offsets` are where `weights` has the constants, and then the arrays of the `state`.
    """
    inner = "\n".join([text, pool_ir(target.triple.partition("-")[0])])
    # With a dot, no name of ours can be the same as one of C's.
    inner = re.sub(r"define (dso_local )?(\w+ @tenfuse_)", r"define internal \2", inner)
    inner = inner.replace("@tenfuse_", "@tenfuse.")
    interface, context = Module(target), ExportedContext(signature)
    count = len(signature.program.constants)
    places = iter(offsets[count:])
    built, now = ([StoredArray(next(places), x.shape) for x in arrays] for arrays in state)
    context.define(interface, name, len(weights), offsets[:count], (built, now))
    define_run(interface, name, context)
    if signature.extents:
        define_extents(interface, name, context)
    lines, declared = [], set()
    for line in "\n".join([inner, loader_ir(weights), str(interface)]).splitlines():
        is_declaration = line.startswith(("declare", "attributes"))
        subject = is_declaration and line.rpartition("@")[2].partition("(")[0]
        if subject not in declared:
            lines.append(line)
        if subject:
            declared.add(subject)
    return "\n".join(lines)
