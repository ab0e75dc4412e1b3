"""Emits kernels: one nest for many blocks, or several statements and their loops for one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from tenfuse.backends.gpu.builder import PROGRAM_ID, KernelBuilder, pointer_type
from tenfuse.backends.gpu.control import may_fail
from tenfuse.backends.gpu.emitter import TileEmitter
from tenfuse.backends.gpu.indexing import bits, is_wide
from tenfuse.backends.gpu.nests import TiledNest
from tenfuse.cost_model.gpu import WARP_SIZE
from tenfuse.ir.dtypes import BOOL
from tenfuse.ir.sizes import Size
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.expressions import Scalar, apply, literal, load
from tenfuse.loopir.statements import For, If, Nest, Stmt, walk
from tenfuse.runtime.cuda.plan import STATUS, KernelImage

_NAME = "kernel"  # Stands for the real name, so that kernels that are alike have the same text.


class Binary(NamedTuple):
    """A kernel's code, and the shared memory that each of its blocks needs."""

    code: bytes
    shared_bytes: int


class TritonKernel(NamedTuple):
    """`parameters` are Triton's names of their types."""

    text: str
    parameters: tuple[str, ...]
    warps: int
    stages: int

    def named(self, name: str) -> str:
        return self.text.replace(f"def {_NAME}(", f"def {name}(")

    def image(self, name: str, start: int, binary: Binary) -> KernelImage:
        """How the runtime finds and launches `binary`, which lies at byte `start` of its code."""
        stop, threads = start + len(binary.code), WARP_SIZE * self.warps
        return KernelImage(name, start, stop, list(self.parameters), threads, binary.shared_bytes)


def emit_kernel(
    builder: KernelBuilder,
    stmts: Sequence[Stmt],
    tiling: Callable[[Nest], TiledNest],
    guarded: bool,
    strided: bool = False,
) -> TritonKernel:
    """A `guarded` kernel may come after a failed check, and must then do nothing.

    A `strided` kernel counts its nest's blocks itself, and shares them among a grid of any size.
    """
    nests = [stmt for stmt in walk(stmts) if isinstance(stmt, Nest)]
    serial = list(stmts) != nests[:1]
    _StmtEmitter(builder, tiling, serial, strided).stmts(stmts, guarded)
    function = builder.text(_NAME, ", ".join(builder.parameters.values()))
    types = (pointer_type(p.dtype) if isinstance(p, Buffer) else "i64" for p in builder.parameters)
    return TritonKernel(
        "\n".join([*builder.helpers.values(), function]),
        tuple(types),
        max((tiling(nest).warps for nest in nests if nest.points > WARP_SIZE), default=1),
        1 if serial else tiling(nests[0]).stages,
    )


class _StmtEmitter:
    """In a `serial` kernel, barriers keep the block's threads at the same statement."""

    def __init__(
        self,
        builder: KernelBuilder,
        tiling: Callable[[Nest], TiledNest],
        serial: bool,
        strided: bool,
    ) -> None:
        self._builder, self._tiling, self._serial, self._strided = builder, tiling, serial, strided
        status = load(builder.control, (STATUS,))
        self._has_not_failed = apply("equal", status, literal(0, status.dtype))

    def stmts(self, stmts: Sequence[Stmt], guarded: bool = False) -> None:
        """Whatever comes after a check runs only if no check has failed."""
        with ExitStack() as guard:
            for stmt in stmts:
                if guarded:
                    guard.close()
                    may_run = self._test(self._has_not_failed)
                    guard.enter_context(self._builder.block(f"if {may_run}"))
                self._stmt(stmt)
                guarded = may_fail(stmt, self._builder.control)

    def _stmt(self, stmt: Stmt) -> None:
        builder = self._builder
        if isinstance(stmt, Nest):
            tiled = self._tiling(stmt)
            with (
                builder.scope(),
                self._grid_stride(tiled.blocks) if self._strided else nullcontext(),
            ):
                tiled.emit(builder)
            self._barrier()
        elif isinstance(stmt, If):
            with builder.block(f"if {self._test(stmt.condition)}"):
                self.stmts(stmt.then)
            with builder.block("else"):
                self.stmts(stmt.otherwise)
        else:
            assert isinstance(stmt, For)
            self._loop(stmt)

    @contextmanager
    def _grid_stride(self, blocks: Size) -> Iterator[None]:
        builder, wide = self._builder, is_wide(blocks)
        stop, block = TileEmitter(builder, {}).indexing.size(blocks, wide), builder.fresh()
        with builder.block(f"for {block} in range({PROGRAM_ID}, {stop}, tl.num_programs(0))"):
            builder.block_number = builder.let(f"tl.cast({block}, {bits(wide)})")
            builder.has_wide_blocks = wide
            yield

    def _loop(self, loop: For) -> None:
        builder = self._builder
        goes_on = loop.proceed or literal(True, BOOL)
        if may_fail(loop, builder.control):
            goes_on = apply("bitwise_and", goes_on, self._has_not_failed)
        with builder.scope():
            start = TileEmitter(builder, {}).indexing.size(loop.start, wide=True)
        counter = builder.counters[loop.counter] = builder.variable(start)

        def test() -> str:
            """As an index expression, `counter < stop` would be folded by the counter's range."""
            with builder.scope():
                emitter = TileEmitter(builder, {})
                stop = None if loop.stop is None else emitter.indexing.size(loop.stop, wide=True)
                has_trips_left = stop and f"({counter} < {stop})"
                result = builder.all_of(emitter.value(goes_on).name, has_trips_left)
            self._barrier()
            assert result
            return result

        flag = builder.variable(test())
        with builder.block(f"while {flag}"):
            self.stmts(loop.body)
            builder.line(f"{counter} += 1")
            builder.line(f"{flag} = {test()}")

    def _test(self, condition: Scalar) -> str:
        with self._builder.scope():
            name = TileEmitter(self._builder, {}).value(condition).name
        self._barrier()
        return name

    def _barrier(self) -> None:
        if self._serial:
            self._builder.barrier()
