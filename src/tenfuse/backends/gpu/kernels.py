"""Writes kernels: a nest for many blocks, or whole steps, loops included, for a single block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from tenfuse.backends.gpu.body import Body
from tenfuse.backends.gpu.nests import Tiled
from tenfuse.backends.gpu.source import Source, pointer_type
from tenfuse.ir.dtypes import BOOL
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, apply, literal, load
from tenfuse.loopir.statements import For, If, Nest, Stmt, walk
from tenfuse.runtime.cuda.plan import STATUS

_NAME = "kernel"  # Stands for the real name, so that kernels that are alike have the same text.


class Kernel(NamedTuple):
    """`parameters` are Triton's names of their types."""

    text: str
    parameters: tuple[str, ...]
    warps: int
    stages: int

    def named(self, name: str) -> str:
        return self.text.replace(f"def {_NAME}(", f"def {name}(")


def may_fail(step: Stmt, control: Buffer) -> bool:
    """Whether `step` holds a check, which by now is a nest that may set the status."""
    stores = (store for part in walk([step]) if isinstance(part, Nest) for store in part.stores)
    return any(store.buffer is control and store.index == (STATUS,) for store in stores)


def write_kernel(
    source: Source, steps: Sequence[Stmt], tiling: Callable[[Nest], Tiled], guarded: bool
) -> Kernel:
    """A `guarded` kernel may come after a failed check, and must then do nothing."""
    nests = [step for step in walk(steps) if isinstance(step, Nest)]
    serial = list(steps) != nests[:1]
    _Writer(source, tiling, serial).steps(steps, guarded)
    function = source.text(_NAME, ", ".join(source.parameters.values()))
    types = (pointer_type(p.dtype) if isinstance(p, Buffer) else "i64" for p in source.parameters)
    return Kernel(
        "\n".join([*source.helpers.values(), function]),
        tuple(types),
        max((tiling(nest).warps for nest in nests if nest.points > 32), default=1),
        1 if serial else tiling(nests[0]).stages,
    )


class _Writer:
    """In a `serial` kernel, barriers keep the block's threads at the same step."""

    def __init__(self, source: Source, tiling: Callable[[Nest], Tiled], serial: bool) -> None:
        self._source, self._tiling, self._serial = source, tiling, serial
        status = load(source.control, (STATUS,))
        self._is_clear = apply("equal", status, literal(0, status.dtype))

    def steps(self, steps: Sequence[Stmt], guarded: bool = False) -> None:
        with ExitStack() as guard:
            for step in steps:
                if guarded:
                    guard.close()
                    guard.enter_context(self._source.block(f"if {self._test(self._is_clear)}"))
                self._step(step)
                guarded = may_fail(step, self._source.control)

    def _step(self, step: Stmt) -> None:
        source = self._source
        if isinstance(step, Nest):
            with source.scope():
                self._tiling(step).write(source)
            self._barrier()
        elif isinstance(step, If):
            with source.block(f"if {self._test(step.condition)}"):
                self.steps(step.then)
            with source.block("else"):
                self.steps(step.otherwise)
        else:
            assert isinstance(step, For)
            self._loop(step)

    def _loop(self, loop: For) -> None:
        source = self._source
        goes_on = loop.proceed or literal(True, BOOL)
        if may_fail(loop, source.control):
            goes_on = apply("bitwise_and", goes_on, self._is_clear)
        with source.scope():
            start = Body(source, {}).indexing.size(loop.start, wide=True)
        counter = source.counters[loop.counter] = source.variable(start)

        def test() -> str:
            """The counter's declared range, which ends before `stop`, must not decide this."""
            with source.scope():
                body = Body(source, {})
                stop = None if loop.stop is None else body.indexing.size(loop.stop, wide=True)
                result = source.all_of(body.value(goes_on).name, stop and f"({counter} < {stop})")
            self._barrier()
            assert result
            return result

        flag = source.variable(test())
        with source.block(f"while {flag}"):
            self.steps(loop.body)
            source.line(f"{counter} += 1")
            source.line(f"{flag} = {test()}")

    def _test(self, condition: Scalar) -> str:
        with self._source.scope():
            name = Body(self._source, {}).value(condition).name
        self._barrier()
        return name

    def _barrier(self) -> None:
        if self._serial:
            self._source.barrier()
