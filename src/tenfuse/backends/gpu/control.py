"""The control block: words in the GPU's memory for run-time sizes, failures and the host's orders.

`runtime/cuda/plan.py` names the first words. After them comes one for each symbol that a `Let`
defines, those in which a suspended loop keeps its state, and those for the arrays of a host call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tenfuse.backends.description import checks_of
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, Symbol
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, as_size, cast, load, position
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallHost,
    For,
    If,
    Let,
    LoopProgram,
    Nest,
    Place,
    Stmt,
    Store,
    walk,
)
from tenfuse.runtime.cuda.plan import DETAILS, FIRST_FREE_WORD, STATUS


class ControlBlock:
    """`words` says which word of `buffer` holds each symbol's value.

    Where buffers grow in loops, `resumption.py` has the symbol `resume_at`, and in `saved` one for
    each such `Allocate` and for each counter around it.
    """

    def __init__(self, program: LoopProgram, offset: Size) -> None:
        stmts = list(walk(program.body))
        self.resume_at = Symbol("resume_at")
        loops = [stmt for stmt in stmts if isinstance(stmt, For) and growth_in([stmt])]
        kept: list[Symbol | Allocate] = [*(loop.counter for loop in loops), *growth_in(loops)]
        self.saved = {each: Symbol(f"saved{k}") for k, each in enumerate(dict.fromkeys(kept))}
        symbols = [*dict.fromkeys(stmt.symbol for stmt in stmts if isinstance(stmt, Let))]
        symbols += [self.resume_at, *self.saved.values()] if loops else []
        self.words: dict[Symbol, int] = {s: k for k, s in enumerate(symbols, FIRST_FREE_WORD)}
        calls = (_places_of(stmt) for stmt in stmts if isinstance(stmt, CallHost))
        longest_call = max((sum(map(_words_for, places)) for places in calls), default=0)
        self.length = FIRST_FREE_WORD + len(symbols) + longest_call
        self.buffer = Buffer(INT64, (self.length,), (1,), offset=offset)
        self._check_numbers = {check: number for number, check in enumerate(checks_of(program))}

    def setting(self, words: Mapping[int, Scalar], unless: Scalar | None = None) -> Nest:
        """A nest of one point that gives these words these values."""
        guards = (-as_size(cast(unless, INT64)),) if unless else ()
        stores = (Store(self.buffer, (k,), cast(v, INT64), guards) for k, v in words.items())
        return Nest((), tuple(stores))

    def value(self, symbol: Symbol) -> Scalar:
        return load(self.buffer, (self.words[symbol],))

    def lowered(self, stmts: Sequence[Stmt]) -> list[Stmt]:
        """The same statements, with each `Let` and `Assert` as a nest that writes this block."""
        return list(map(self._lowered, stmts))

    def host_arrays(self, call: CallHost) -> Iterator[tuple[Place | None, int]]:
        """Each array of a host call, with the first of the words that describe it."""
        word = FIRST_FREE_WORD + len(self.words)
        for place in _places_of(call):
            yield place, word
            word += _words_for(place)

    def _lowered(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Let(symbol, value):
                return self.setting({self.words[symbol]: value})
            case Assert(condition, details):
                words = {k: cast(x, INT64, "bitcast") for k, x in enumerate(details, DETAILS)}
                words[STATUS] = position(self._check_numbers[stmt] + 1)
                return self.setting(words, unless=condition)
            case For():
                return replace(stmt, body=self.lowered(stmt.body))
            case If(condition, then, otherwise):
                return If(condition, self.lowered(then), self.lowered(otherwise))
        return stmt


def reserve_control_block(program: LoopProgram) -> ControlBlock:
    """Adds the control block to the end of the planned arena. It changes no statement."""
    control = ControlBlock(program, offset=program.shared_bytes)
    program.shared_bytes += control.buffer.nbytes
    return control


def may_fail(stmt: Stmt, control: Buffer) -> bool:
    """Whether `stmt` holds a check, which once lowered is a nest that may set the status."""
    stores = (store for part in walk([stmt]) if isinstance(part, Nest) for store in part.stores)
    return any(store.buffer is control and store.index == (STATUS,) for store in stores)


def growth_in(stmts: Sequence[Stmt]) -> list[Allocate]:
    """The statements, at any depth, that grow a buffer."""
    return [stmt for stmt in walk(stmts) if isinstance(stmt, Allocate) and stmt.rows is not None]


def _places_of(call: CallHost) -> tuple[Place | None, ...]:
    return *call.operands, *call.results


def _words_for(place: Place | None) -> int:
    """An array is described by its offset and its extents."""
    return 1 + len(place.type.shape) if place else 0
