"""Divides one function between Python and regions, as its calls show what can be compiled."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import islice
from types import CodeType
from typing import Any, Protocol

from tenfuse.driver.compiler import compiling
from tenfuse.frontends.numpy.jit.refusals import EndlessRecompiling, Refusal
from tenfuse.frontends.numpy.jit.splitting.extraction import Extract
from tenfuse.frontends.numpy.jit.splitting.marks import Marks
from tenfuse.frontends.numpy.jit.splitting.outline import Outline, Statement
from tenfuse.frontends.numpy.jit.splitting.regions import Refused, Region, RegionSettings
from tenfuse.frontends.numpy.syntax.source import definition_of
from tenfuse.frontends.numpy.values.phi import MergeConflict
from tenfuse.ir.graph import SourceLine

_IDLE_CALLS = 1000  # After so many calls in which it has no region, a helper is called as it is.
_NOT_FOR_LOOKAHEAD = (ast.Lambda, ast.NamedExpr, ast.IfExp, ast.BoolOp, ast.comprehension)
_TOO_SMALL = "compiled code would save less here than it costs to enter"


@dataclass(eq=False)
class Source:
    """What all splits of one function share."""

    outline: Outline
    driver: CodeType
    settings: RegionSettings
    regions: dict[Hashable, Region] = field(default_factory=dict)


class Program(Protocol):
    calls: int

    def note(self, refusal: Refusal) -> None: ...

    def routed(self, function: Any, helpers: set[Split]) -> Any: ...


class Split:
    def __init__(self, source: Source, program: Program) -> None:
        self.source, self.outline, self.program = source, source.outline, program
        self.statements, self.marks = self.outline.statements, Marks(self.outline)
        self.plain = [x.is_last for x in self.statements]
        self.never = [False] * len(self.statements)
        # The region that starts at a statement, or that makes a loop's trips. None if none does.
        self.regions: dict[tuple[int, bool], Region | None] = {}
        self.helpers: defaultdict[int, set[Split]] = defaultdict(set)  # That each statement calls.
        self.calls, self.is_idle = 0, False
        self._visits: Counter[int] = Counter()
        self._futile: set[Statement] = set()
        self._program_call = 0

    def _leads_to_compiled_code(self, seen: set[Split]) -> bool:
        seen.add(self)
        helpers = [x for each in list(self.helpers.values()) for x in list(each)]
        return any(x and x.is_compiled for x in list(self.regions.values())) or any(
            x not in seen and x._leads_to_compiled_code(seen) for x in helpers
        )

    def count_call(self) -> None:
        self.calls += 1
        if self.calls % _IDLE_CALLS == 0:
            self.is_idle = not self._leads_to_compiled_code(set())
        if self._program_call != self.program.calls:
            self._program_call = self.program.calls
            for region in list(self.regions.values()):
                if region:
                    region.compiles = 0

    def region_at(self, statement: Statement, is_loop: bool) -> Region | None:
        """The region that starts before `statement`, or that makes its trips."""
        marks = self.marks
        with compiling:
            region = None
            starts = marks.can_resume(statement) if is_loop else not marks.stops(statement, False)
            if starts and statement not in self._futile:
                extract, known = Extract(marks, statement, is_loop), self.source.regions
                if not (region := known.get(extract.key)):
                    region = known[extract.key] = Region(extract, self.source.settings)
            self.regions[statement.number, is_loop] = region
            return region

    def visit(self, number: int) -> None:
        """Notes that Python runs a statement, which is plain if it has called no busy helper."""
        self._visits[number] += 1
        if self._visits[number] > 1 and all(x.is_idle for x in list(self.helpers[number])):
            statement = self.statements[number]
            may_resume = statement.is_loop and self.regions.get((number, True), True)
            self.plain[number] = not may_resume

    def step(self, loop: Statement) -> None:
        """Has Python start each trip of `loop`."""
        if loop not in self.marks.stepped:
            with compiling:
                self.marks.stepped.add(loop)
                self.regions = {}

    def review(self, region: Region) -> None:
        """Acts on a run of `region` that Python has had to make."""
        extract, refused, region.deoptimisation = region.extract, region.deoptimisation, None
        if refused:
            return self.learn(region, refused)
        if profiler := self.source.settings.profiler:
            profiler.notes[self._line_of(extract.start)] = _TOO_SMALL
        if region.is_futile and extract.is_loop:
            self.step(extract.start)
        elif region.is_futile:
            self._futile.update(extract.statements)
            self.regions[extract.start.number, False] = None

    def learn(self, region: Region, refused: Refused) -> None:
        """Marks what `region` has failed on, so that the next one is drawn around that."""
        extract, error, refusal, marks = region.extract, refused.error, refused.refusal, self.marks
        with compiling:
            self.regions = {}
            if isinstance(error, EndlessRecompiling):
                culprits = self.readers(error.name, extract.statements)
            else:
                found = self._culprit(region, refused)
                culprits = [found] if found in extract.statements and found else []
            if not culprits:
                return self._shorten(extract, refusal)
            for culprit in culprits:
                is_in_helper = not self._holds(culprit, refusal.where)
                if isinstance(error, EndlessRecompiling):
                    refusal = refusal._replace(where=self._line_of(culprit))
                elif is_in_helper and culprit not in marks.guarded and _may_look_ahead(culprit):
                    marks.guarded[culprit] = refusal.where
                    self.program.note(refusal)
                    continue
                if culprit not in marks.guarded:
                    self.program.note(refusal)
                marks.python.add(culprit)

    def inherit(self, refusal: Refusal) -> None:
        """Marks the statement at which the whole function was refused, to save a second capture."""
        simple = [x for x in self.statements if not x.blocks and self._holds(x, refusal.where)]
        starting = [x for x in self.statements if self._line_of(x) == refusal.where]
        if len(simple) == 1 and starting in ([], simple) and not refusal.may_be_bad_input:
            self.marks.python.update(simple)

    def readers(self, name: str, statements: list[Statement]) -> list[Statement]:
        def reads(statement: Statement) -> bool:
            parts = (x for root in statement.header for x in ast.walk(root))
            return any(isinstance(x, ast.Name) and x.id == name for x in parts)

        return list(filter(reads, statements))

    def _shorten(self, extract: Extract, refusal: Refusal) -> None:
        """Narrows down a failure that names no statement, as of a value that cannot leave."""
        start = extract.start
        run = [x for x in extract.statements if x.block is start.block]
        if len(run) > 1 and not extract.is_loop:
            self.marks.cuts.add(run[len(run) // 2])
            return
        (self.marks.stepped if extract.is_loop else self.marks.python).add(start)
        is_vague = refusal.where.line == self.outline.tree.lineno
        self.program.note(refusal._replace(where=self._line_of(start)) if is_vague else refusal)

    def _culprit(self, region: Region, refused: Refused) -> Statement | None:
        outline, error = self.outline, refused.error
        name = definition_of(region.code, outline.globals).tree.name  # type: ignore[union-attr]
        found, trace = None, error.__traceback__
        while trace:
            code = trace.tb_frame.f_code
            if code.co_qualname.startswith(name):
                line, _, column, _ = next(islice(code.co_positions(), trace.tb_lasti // 2, None))
                found = outline.statement_at(line or 0, column) or found
            trace = trace.tb_next
        # A branch's conflict comes to light only when its block ends, and a run leaves no frames.
        where = refused.refusal.where
        is_late = found is None or (isinstance(error, MergeConflict) and error.source)
        if is_late and where.file == outline.code.co_filename:
            on_line = [x for x in region.extract.statements if self._holds(x, where)]
            starting = (x for x in on_line if x.node.lineno == where.line)
            return next(starting, on_line[-1] if on_line else found)
        return found

    def _holds(self, statement: Statement, where: SourceLine) -> bool:
        is_here = where.file == self.outline.code.co_filename
        return is_here and statement.holds(where.line, None)

    def _line_of(self, statement: Statement) -> SourceLine:
        line = getattr(statement.node, "lineno", self.outline.tree.lineno)
        return SourceLine(self.outline.code.co_filename, line)


def _may_look_ahead(statement: Statement) -> bool:
    node = statement.node
    if not (statement.loop and isinstance(node, ast.Expr | ast.Assign | ast.AugAssign)):
        return False
    return not any(isinstance(part, _NOT_FOR_LOOKAHEAD) for part in ast.walk(node.value))
