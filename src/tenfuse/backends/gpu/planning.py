"""Divides a scheduled program between kernels and the host, which follows a launch plan.

Run-time sizes and checks stay on the GPU, in the control block. The host waits for the GPU only
to learn which way a large branch or loop goes, and to make a host call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby

from tenfuse import runtime
from tenfuse.backends.description import Request, checks_of, describe_host_kernel, describe_kernel
from tenfuse.backends.gpu.attention import Attend, Attending
from tenfuse.backends.gpu.epilogues import epilogue_of, without_epilogue
from tenfuse.backends.gpu.kernels import Kernel, may_fail, write_kernel
from tenfuse.backends.gpu.matmul import Product, Tiles, factors_of, likely_tiles
from tenfuse.backends.gpu.nests import Tiled, tiled
from tenfuse.backends.gpu.overlap import Footprint, needs_of
from tenfuse.backends.gpu.source import Source
from tenfuse.backends.gpu.splitting import Splitter
from tenfuse.ir.dtypes import INT64
from tenfuse.ir.sizes import Size, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Scalar, as_size, cast, position
from tenfuse.loopir.statements import (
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
    SwapBuffers,
    escaping_buffers,
    walk,
)
from tenfuse.runtime.cuda import plan

_LONGEST_SERIAL_KERNEL = 1500  # Scalars; Triton slows down on longer ones.
_FOREVER = 2**63 - 1
_FIXED = (Space.CONSTANT, Space.SHARED)
# A graph saves little on a few launches, and one of very many takes long to record.
_REPLAYED_LAUNCHES = range(4, 4096)


class Planner:
    """`kernels` are the distinct ones, each with its name; `described` has one for each launch."""

    def __init__(self, request: Request, program: LoopProgram, tuned: Mapping[Nest, Tiles]) -> None:
        self.kernels: dict[Kernel, str] = {}
        self.described: list[runtime.KernelInfo] = []
        self.sources: dict[int, str] = {}  # By the position in `described`.
        self._request, self._tuned, self._tiling = request, tuned, cache(self._tiled)
        self._checks = {check: number for number, check in enumerate(checks_of(program))}
        self._control = Buffer(INT64, (_word_count(program),), (1,), offset=program.shared_bytes)
        self._splitter = Splitter(self._control.offset + self._control.nbytes)
        self._words: dict[Symbol, int] = {}
        for step in walk(program.body):
            if isinstance(step, Let):
                self._words.setdefault(step.symbol, plan.FIRST_FREE_WORD + len(self._words))
        given = [*program.inputs, *program.outputs, *program.constants]
        self._slots: dict[Buffer | Symbol, int] = {
            b: k for k, b in enumerate([*given, self._control])
        }
        self._after_check = False
        # Memory that outlasts a failed run. An exchanged buffer may hold an argument's.
        self._lasting = {*program.inputs, self._control, *escaping_buffers(program.body)}
        self._footprints: dict[plan.Launch, Footprint] = {}
        steps = self._plan(self._lowered(program.body))
        # Constants and temporaries stay where they are, unless they are exchanged.
        fixed = {k for b, k in self._slots.items() if isinstance(b, Buffer) and b.space in _FIXED}
        fixed -= {k for s in plan.walk(steps) if isinstance(s, plan.SwapSlots) for k in s.slots}
        self.steps = _with_replays(steps, fixed)
        self.offsets = [b.offset if isinstance(b, Buffer) else 0 for b in self._slots][len(given) :]
        self.arena_bytes, (self.control_words,) = self._splitter.end, self._control.shape

    def _tiled(self, nest: Nest) -> Tiled:
        tf32 = self._request.precision == "tf32"
        if isinstance(nest, Attending):
            return Attend(nest, tf32)
        if factors := factors_of(nest):
            tiles = self._tuned.get(nest) or likely_tiles(nest, factors)[0]
            return Product(nest, factors, tiles, tf32)
        return tiled(nest)

    def _lowered(self, steps: Sequence[Stmt]) -> list[Stmt]:
        """The same steps, with sizes and checks as nests that write the control block."""
        lowered: list[Stmt] = []
        for step in steps:
            match step:
                case Nest() if not isinstance(step, Attending):
                    lowered += self._splitter.split(step)
                case Let():
                    lowered.append(self._tell({self._words[step.symbol]: step.value}))
                case Assert():
                    details = (cast(detail, INT64, "bitcast") for detail in step.details)
                    words = dict(enumerate(details, plan.DETAILS))
                    words[plan.STATUS] = position(self._checks[step] + 1)
                    lowered.append(self._tell(words, unless=step.condition))
                case For():
                    lowered.append(replace(step, body=self._lowered(step.body)))
                case If():
                    then, otherwise = self._lowered(step.then), self._lowered(step.otherwise)
                    lowered.append(If(step.condition, then, otherwise))
                case _:
                    lowered.append(step)
        return lowered

    def _tell(self, words: dict[int, Scalar], unless: Scalar | None = None) -> Nest:
        guards = (-as_size(cast(unless, INT64)),) if unless else ()
        stores = (Store(self._control, (k,), cast(v, INT64), guards) for k, v in words.items())
        return Nest((), tuple(stores))

    def _plan(self, steps: Sequence[Stmt]) -> list[plan.Command]:
        planned: list[plan.Command] = []
        for group in self._grouped(steps):
            match group[0]:
                case first if self._is_serial(first) or isinstance(first, Nest):
                    planned.append(self._launch(group))
                case For() as loop:
                    planned.append(self._loop(loop))
                case If(_, then, otherwise):
                    planned.append(plan.LaunchBranch(self._plan(then), self._plan(otherwise)))
                case SwapBuffers(a, b):
                    planned.append(plan.SwapSlots([self._slot(a), self._slot(b)]))
                case CallHost() as call:
                    kernel = describe_host_kernel(call)
                    self.described.append(self._request.with_buffers(kernel, [call]))
                    places = [p and self._place(p, word) for p, word in self._placed(call)]
                    operands = [place for place in places[: len(call.operands)] if place]
                    number = self._request.host_number(call)
                    planned.append(plan.HostTransfer(number, operands, places[len(operands) :]))
        return list(self._overlapped(planned))

    def _overlapped(self, steps: Sequence[plan.Command]) -> Iterator[plan.Command]:
        for _, group in groupby(steps, type):
            run = list(group)
            launches = [step for step in run if isinstance(step, plan.Launch)]
            needs = needs_of([self._footprints[launch] for launch in launches])
            is_chain = all(k - 1 in needs[k] for k in range(1, len(needs)))
            yield from run if is_chain else [plan.Overlap(launches, needs)]

    def _grouped(self, steps: Sequence[Stmt]) -> Iterator[list[Stmt]]:
        """Runs of steps that one block can take, and each other step alone."""
        told = (part for step in steps for part in (*self._briefing(step), step))
        for is_serial, run in groupby(told, self._is_serial):
            group: list[Stmt] = []
            length = 0
            for step in run:
                length += _length(step)
                if group and (length > _LONGEST_SERIAL_KERNEL or not is_serial):
                    yield group
                    group, length = [], _length(step)
                group.append(step)
            yield group

    def _is_serial(self, step: Stmt) -> bool:
        if _length(step) > _LONGEST_SERIAL_KERNEL:
            return False
        return all(
            self._tiling(part).blocks == 1 if isinstance(part, Nest) else isinstance(part, For | If)
            for part in walk([step])
        )

    def _briefing(self, step: Stmt) -> list[Nest]:
        """What the GPU must tell the host before the host can take `step`."""
        words: dict[int, Scalar] = {}
        if isinstance(step, If):
            words[plan.DECISION] = step.condition
        elif isinstance(step, For):
            if step.proceed:
                words[plan.DECISION] = step.proceed
            if _trips(step) is None:
                words |= {plan.START: position(step.start), plan.STOP: position(_stop(step))}
        elif isinstance(step, CallHost):
            for place, word in self._placed(step):
                if place:
                    sizes = (place.start * place.buffer.dtype.itemsize, *place.type.shape)
                    words.update(enumerate(map(position, sizes), word))
        return [self._tell(words)] if words and not self._is_serial(step) else []

    def _placed(self, call: CallHost) -> Iterator[tuple[Place | None, int]]:
        """Each array of a host call, with the first of the words that describe it."""
        word = plan.FIRST_FREE_WORD + len(self._words)
        for place in (*call.operands, *call.results):
            yield place, word
            word += _words_for(place)

    def _place(self, place: Place, word: int) -> plan.DeviceRegion:
        return plan.DeviceRegion(self._slot(place.buffer), word, list(place.strides))

    def _slot(self, meaning: Buffer | Symbol) -> int:
        return self._slots.setdefault(meaning, len(self._slots))

    def _loop(self, loop: For) -> plan.LaunchLoop:
        self._after_check |= may_fail(loop, self._control)
        again = [self._tell({plan.DECISION: loop.proceed})] if loop.proceed else []
        body = self._plan([*loop.body, *again])
        return plan.LaunchLoop(self._slot(loop.counter), _trips(loop), bool(again), body)

    def _is_harmless(self, step: Stmt) -> bool:
        """Whether `step` may run after a failed check, when sizes can be out of their ranges."""
        if not isinstance(step, Nest):
            return False
        sized = any(symbol in self._words for symbol in symbols_in(*step.extents, *step.integers))
        return not sized and self._lasting.isdisjoint(store.buffer for store in step.stores)

    def _launch(self, steps: list[Stmt]) -> plan.Launch:
        source = Source(self._control, self._words)
        guarded = self._after_check and not all(map(self._is_harmless, steps))
        kernel = write_kernel(source, steps, self._tiling, guarded)
        self._after_check |= any(may_fail(step, self._control) for step in steps)
        nests = [step for step in walk(steps) if isinstance(step, Nest)]
        parts = [part for nest in nests for part in _parts(nest)]
        described = describe_kernel(len(self.described), "cuda", parts)
        self.sources[len(self.described)] = kernel.named(described.name)
        self.described.append(self._request.with_buffers(described, steps))
        self.kernels.setdefault(kernel, self.described[-1].name)
        blocks = max((self._tiling(nest).blocks for nest in nests), default=1)
        slots = list(map(self._slot, source.parameters))
        launch = plan.Launch(list(self.kernels).index(kernel), blocks, slots)
        used = frozenset(each for each in source.parameters if isinstance(each, Buffer))
        written = frozenset(store.buffer for nest in nests for store in nest.stores)
        self._footprints[launch] = Footprint(used, written)
        return launch


def _parts(nest: Nest) -> list[Nest]:
    """`nest` and its epilogue apart, since they have different numbers of points."""
    return [without_epilogue(nest), *filter(None, [epilogue_of(nest)])]


def _stop(loop: For) -> Size:
    return _FOREVER if loop.stop is None else loop.stop


def _trips(loop: For) -> int | None:
    """The number of trips, if the host can count them from zero by itself."""
    stop = _stop(loop)
    return max(stop, 0) if loop.start == 0 and isinstance(stop, int) else None


def _length(step: Stmt) -> int:
    return sum(len(part.scalars) + 1 if isinstance(part, Nest) else 1 for part in walk([step]))


def _words_for(place: Place | None) -> int:
    return 1 + len(place.type.shape) if place else 0


def _word_count(program: LoopProgram) -> int:
    steps = list(walk(program.body))
    calls = [(*step.operands, *step.results) for step in steps if isinstance(step, CallHost)]
    longest = max((sum(map(_words_for, places)) for places in calls), default=0)
    return plan.FIRST_FREE_WORD + sum(isinstance(step, Let) for step in steps) + longest


def _launch_count(step: plan.Command) -> int | None:
    """How many launches `step` makes, if they are always the same and few enough to record."""
    if isinstance(step, plan.Launch | plan.SwapSlots):
        return int(isinstance(step, plan.Launch))
    if isinstance(step, plan.Overlap):
        return len(step.body)
    if not isinstance(step, plan.LaunchLoop) or step.trips is None or step.tested:
        return None
    counts = [_launch_count(inner) for inner in step.body]
    total = step.trips * sum(filter(None, counts))
    return None if None in counts or total >= _REPLAYED_LAUNCHES.stop else total


def _with_replays(steps: Sequence[plan.Command], fixed: set[int]) -> list[plan.Command]:
    """Marks the stretches between the host's decisions that are worth a CUDA graph."""
    marked: list[plan.Command] = []
    for is_fixed, group in groupby(steps, lambda step: _launch_count(step) is not None):
        run = list(group)
        if is_fixed and sum(filter(None, map(_launch_count, run))) >= _REPLAYED_LAUNCHES.start:
            parts = list(plan.walk(run))
            users = (part for part in parts if isinstance(part, plan.Launch | plan.SwapSlots))
            used = {slot for part in users for slot in part.slots}
            used -= {part.counter for part in parts if isinstance(part, plan.LaunchLoop)}
            marked.append(plan.Replay(sorted(used - fixed), run))
            continue
        for step in run:
            if isinstance(step, plan.LaunchLoop):
                step = replace(step, body=_with_replays(step.body, fixed))
            elif isinstance(step, plan.LaunchBranch):
                step = plan.LaunchBranch(
                    _with_replays(step.then, fixed), _with_replays(step.otherwise, fixed)
                )
            marked.append(step)
    return marked
