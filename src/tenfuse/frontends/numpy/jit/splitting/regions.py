"""A compiled region, and what it tells the driver when it should be drawn differently."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from tenfuse.capturing.specialisation import SpecialisationPolicy
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.host.transactions import TRANSACTION
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt
from tenfuse.frontends.numpy.jit.profiling import Profiler
from tenfuse.frontends.numpy.jit.recovery import Recovery
from tenfuse.frontends.numpy.jit.refusals import Refusal
from tenfuse.frontends.numpy.jit.splitting import costs
from tenfuse.frontends.numpy.jit.splitting.driver import FIRST
from tenfuse.frontends.numpy.jit.splitting.entry import enter
from tenfuse.frontends.numpy.jit.splitting.extraction import HELPERS, Exit, Extract
from tenfuse.frontends.numpy.jit.variants import Dispatcher, Variant
from tenfuse.runtime import Engine

_HELPER_CELLS = {name: CellType(helper) for name, helper in HELPERS.items()}
# A region may be compiled this often in one call of the program, and then once in so many runs.
_FREE_COMPILES, _RUNS_PER_COMPILE = 6, 500
_SETTLING = 2  # The variants that a region may need only for its types to settle.
_EARNED_SHARE = 0.05  # Of its time in Python, that a region may spend on compiling again.
_PATIENCE = 16  # Runs in a row that are not worth compiling, after which no more are looked at.


@dataclass
class Allowance:
    """The seconds that a function may still spend on compiling its regions again.

    Once they are used up, a region that would need it runs in Python, and earns some more.
    """

    seconds: float = 2.0


class RegionSettings(NamedTuple):
    allowance: Allowance
    device: str | None
    code: dict[str, bytes]
    profiler: Profiler | None


class Refused(Exception):
    """The region has done nothing, since it cannot be compiled."""

    def __init__(self, refusal: Refusal, error: Exception) -> None:
        self.refusal, self.error = refusal, error


class Region(Dispatcher):
    # Whether a region is compiled however little it saves.
    ignores_costs = False

    def __init__(self, extract: Extract, settings: RegionSettings) -> None:
        super().__init__(enter, False, *settings[1:])
        self._allowance = settings.allowance
        self.extract, outline, start = extract, extract.outline, extract.start
        self.exits, self._inputs = extract.exits, extract.inputs
        self._outputs = [*enumerate(extract.outputs)]
        self._dead = [sorted(extract.assigned - exit_.live) for exit_ in extract.exits]
        around = [start, *start.parents] if extract.is_loop else list(start.parents)
        # A counter would otherwise cost a second compile.
        counters = outline.bindings.assigned(*(x.node for x in around if x.is_loop))
        self._specialiser.varying |= {FIRST, *counters}
        # A handler around the region may read its variables, which only Python's own run can give.
        self._is_protected = any(x.has_handler for x in around)
        self._is_in_loop = any(x.is_loop for x in around)
        if self._is_in_loop:  # Sizes that differ on its second trip will differ on the others.
            self._policy = SpecialisationPolicy(specialised=1)
        self._holds_loop = extract.is_loop or any(x.is_loop for x in extract.statements)
        self.deoptimisation: Refused | None = None
        self.saving = self.crossing = 0.0
        self.runs = self.compiles = self.declined = 0

    @cached_property
    def code(self) -> CodeType:
        code = self.extract.code()
        if self._profiler:
            self._profiler.watch(code, is_generated=True)
        return code

    @property
    def is_futile(self) -> bool:
        return self.declined >= (1 if self.extract.is_loop else _PATIENCE)

    @property
    def is_compiled(self) -> bool:
        return any(variant.engine for variant in self._variants)

    def expect_to_vary(self, name: str) -> None:
        self._specialiser.varying.add(name)

    def function(self, cells: dict[str, CellType]) -> FunctionType:
        closure = tuple([_HELPER_CELLS.get(x) or cells[x] for x in self.code.co_freevars])
        return FunctionType(self.code, self.extract.outline.globals, None, None, closure)

    def run(self, function: FunctionType, cells: dict[str, CellType]) -> Exit:
        """Takes the inputs from the driver's `cells`, and stores the outputs in them."""
        variables = {}
        for name in self._inputs:
            try:  # noqa: SIM105 (`suppress` would cost as much as the run.)
                variables[name] = cells[name].cell_contents
            except ValueError:
                pass
        self.runs += 1
        declined = self.declined
        try:
            number, values, are_bound = self.__call__(function, **variables)
        except Refused:
            raise
        except BaseException as error:
            self._salvage(error, cells)
            raise
        if declined == self.declined:
            self.declined = 0
        for position, name in self._outputs:
            if are_bound[position]:
                cells[name].cell_contents = values[position]
        for name in self._dead[number]:
            del cells[name].cell_contents
        return self.exits[number]  # type: ignore[no-any-return]

    def _salvage(self, error: BaseException, cells: dict[str, CellType]) -> None:
        """Keeps what Python's own run of the region had assigned when it raised."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        own = (x for x in frames if x.f_back and x.f_back.f_code.co_name == enter.__name__)
        if self._is_protected and (frame := next(own, None)):
            for name in self.extract.assigned.intersection(variables := frame.f_locals):
                cells[name].cell_contents = variables[name]
            self.declined += 1

    # What a dispatcher leaves open

    def _on_guard_miss(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Variant]
    ) -> Any:
        if len(tried) < _SETTLING or self._allowance.seconds > 0 or self._holds_loop:
            return super()._on_guard_miss(args, kwargs, tried)
        started = perf_counter()
        try:
            return self._uncompiled(args, kwargs)
        finally:
            self._allowance.seconds += _EARNED_SHARE * (perf_counter() - started)

    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[CaptureAttempt, Engine | None]:
        started, compiled = perf_counter(), super()._compile(args, kwargs)
        if len(self._variants) >= _SETTLING:
            self._allowance.seconds -= perf_counter() - started
        return compiled

    def _engine(self, captured: CaptureAttempt) -> Engine | None:
        resumes = self.extract.is_loop and any(x.target and not x.jump for x in self.exits)
        if resumes and not captured.error and FIRST not in captured.context.inputs.varying:
            captured.error = UnsupportedError("this loop compiles only from its first trip")
        if not (captured.error or self._is_worthwhile(captured)):
            return None
        return super()._engine(captured)

    def _is_worthwhile(self, captured: CaptureAttempt) -> bool:
        """A loop is given a try, since only its runs show how many trips an entry makes."""
        if self.ignores_costs:
            return True
        is_loop = self.extract.is_loop
        self.saving = costs.saving(captured, is_loop)
        self.crossing = costs.crossing(captured, self._is_in_loop)
        return self.saving > (0 if is_loop else self.crossing)

    def _is_endless(self, captured: CaptureAttempt) -> bool:
        if not self._is_worthwhile(captured):
            return False
        self.compiles += 1
        is_hasty = self.compiles > _FREE_COMPILES + self.runs // _RUNS_PER_COMPILE
        return is_hasty or super()._is_endless(captured)

    def _unwinds_at_once(self, captured: CaptureAttempt) -> bool:
        return not self._is_protected and super()._unwinds_at_once(captured)

    def _recovery(self, captured: CaptureAttempt) -> Recovery:
        return Recovery(captured, always_replays=self._is_protected)

    def _fall_back(
        self, captured: CaptureAttempt, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if captured.error:
            raise Refused(Refusal.of(captured, args[0]), captured.error)
        with self._compiling():
            self._add(captured, None)
        return self._uncompiled(args, kwargs)

    def _uncompiled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.declined += 1
        return enter(*args, **kwargs)

    def _deoptimised(self, refusal: Refusal, error: Exception) -> None:
        transaction = TRANSACTION.get()
        if transaction and not transaction.history.made:
            raise Refused(refusal, error)
        # Only a replay can skip the effects that have been made, so the news must wait for it.
        self.deoptimisation = Refused(refusal, error)
