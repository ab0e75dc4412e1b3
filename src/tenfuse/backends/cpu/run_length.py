"""How long a run may take, as far as its arguments show before it begins."""

from tenfuse.ir.dtypes import INT64
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.expressions import Load
from tenfuse.loopir.statements import Let, LoopProgram, most_work, walk, written_by
from tenfuse.runtime.formulas import Formula
from tenfuse.runtime.tables import value_name


def excess_work(program: LoopProgram, limit: int) -> Formula:
    """Positive for the calls whose work may pass `limit`."""
    names = {symbol: symbol.name for symbol in program.variables} | _integer_arguments(program)
    work = sum(most_work(stmt, names.keys()) for stmt in program.body)
    return (
        int(work > limit) if isinstance(work, int) else formula_of(work - limit, names.__getitem__)
    )


def _integer_arguments(program: LoopProgram) -> dict[Symbol, str]:
    """The symbols that hold an input, such as the `n` of `range(n)`."""
    written = {buffer for stmt in walk(program.body) for buffer in written_by(stmt)}
    names = {
        buffer: value_name(position)
        for position, buffer in enumerate(program.inputs)
        if buffer.dtype == INT64 and not buffer.shape and buffer not in written
    }
    lets = (stmt for stmt in program.body if isinstance(stmt, Let))
    return {
        let.symbol: names[let.value.buffer]
        for let in lets
        if isinstance(let.value, Load) and let.value.buffer in names
    }
