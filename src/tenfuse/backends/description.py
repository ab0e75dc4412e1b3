"""Describes a scheduled graph in the runtime's terms, alike for every device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from tenfuse import runtime
from tenfuse.backends.work import Work, bound_of, most
from tenfuse.ir.dtypes import kind
from tenfuse.ir.estimates import estimate
from tenfuse.ir.formulas import formula_of
from tenfuse.ir.graph import Graph, Node, require
from tenfuse.ir.indexing import packed_strides
from tenfuse.ir.sizes import Shape, Symbol, symbols_in
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import (
    Allocate,
    Assert,
    CallHost,
    LoopProgram,
    Nest,
    OpaqueCall,
    Stmt,
    buffers_of,
    users_of,
    walk,
    written_by,
)
from tenfuse.ops import Attention, Check, Constant, Contraction, Fourier, HostCall, Routine, View
from tenfuse.runtime.formulas import names_in

_Info = TypeVar("_Info", runtime.KernelInfo, runtime.BufferInfo)

_HEAVY = (Attention, Contraction, Fourier)  # These lead a kernel's name.


class Listing(NamedTuple):
    """A kernel, and its code as text by the name of each language."""

    kernel: runtime.KernelInfo
    code: dict[str, str]


class Request:
    """What is to be compiled: the graph as captured, and its parameters' strides.

    Host calls are numbered as captured, since a cached program is bound to their functions with
    no pass having run. The parameters at the positions `logged` are put back if a run is short of
    memory or, where the program is `atomic`, if it fails in any way.
    """

    def __init__(
        self,
        graph: Graph,
        strides: Sequence[Shape | None] | None,
        precision: str | None = None,
        logged: Sequence[int] = (),
        atomic: bool = True,
    ) -> None:
        self.graph, self.precision, self.logged = graph, precision, logged
        self.atomic = atomic
        self.strides = [
            packed_strides(parameter.shape) if given is None else tuple(given)
            for parameter, given in zip(graph.parameters, strides or [None] * len(graph.parameters))
        ]
        self._host_nodes = [node for node in graph.walk() if isinstance(node.op, HostCall)]
        self.host_calls = [node.op for node in self._host_nodes if isinstance(node.op, HostCall)]
        self._buffers: dict[Buffer, int] = {}

    @cached_property
    def variables(self) -> dict[Symbol, runtime.Variable]:
        """Where a run finds each symbol of the parameters' shapes and strides."""
        found: dict[Symbol, runtime.Variable] = {}
        shapes = [parameter.shape for parameter in self.graph.parameters]
        for is_stride, group in enumerate((shapes, self.strides)):
            for position, sizes in enumerate(group):
                for axis, size in enumerate(sizes):
                    for symbol in symbols_in(size).difference(found):
                        if size in (symbol.expr, -symbol.expr):
                            typical = symbol.typical
                            typical = estimate(symbol.expr) if typical is None else typical
                            place = position, axis, bool(is_stride)
                            found[symbol] = runtime.Variable(symbol.name, *place, typical)
        used = symbols_in(*(size for sizes in (*shapes, *self.strides) for size in sizes))
        require(len({each.name for each in found}) == len(used), "a size is not given by an input")
        return found

    def host_number(self, stmt: CallHost) -> int:
        return next(k for k, call in enumerate(self.host_calls) if call is stmt.node.op)

    def host_key(self, optimised: Graph) -> list[tuple[str, bool]]:
        """The captured host calls, and which of them are still in `optimised`."""
        kept = {id(node.op) for node in optimised.walk()}
        return [(call.label, id(call) in kept) for call in self.host_calls]

    def with_buffers(self, kernel: runtime.KernelInfo, stmts: Sequence[Stmt]) -> runtime.KernelInfo:
        """`kernel`, told what the `stmts` that it is made of read and write."""
        used: tuple[dict[int, None], ...] = ({}, {})
        for stmt in walk(stmts):
            for buffer, writes in _uses(stmt):
                used[writes][self._buffers.setdefault(buffer, len(self._buffers))] = None
        return replace(kernel, reads=tuple(used[False]), writes=tuple(used[True]))

    def describe(self, program: LoopProgram, **fields: Any) -> runtime.CompiledProgram:
        """The runtime's program; `fields` are those that only the back end knows."""
        graph, known = self.graph, program.variables
        inputs = [
            runtime.ParameterSpec(
                value.name or f"input{k}",
                value.dtype,
                tuple(map(formula_of, value.shape)),
                tuple(map(formula_of, self.strides[k])),
                value in graph.writes,
            )
            for k, value in enumerate(graph.parameters)
        ]
        outputs = [
            runtime.OutputSpec(
                f"output{k}",
                dtype,
                tuple(formula_of(n) if symbols_in(n) <= known else None for n in shape),
                tuple(bound_of(n, known) for n in shape),
            )
            for k, (dtype, shape) in enumerate(program.result_types)
        ]
        blocks = [
            stmt.buffer.block or 0 for stmt in walk(program.body) if isinstance(stmt, Allocate)
        ]
        given = (program.inputs, program.outputs, program.constants)
        places = {buffer: k for group in given for k, buffer in enumerate(group)}
        passed_on = _passed_on(program)
        described = runtime.CompiledProgram(
            variables=tuple(self.variables.values()),
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            constants=tuple(program.constants.values()),
            checks=tuple(_check(stmt.node) for stmt in checks_of(program)),
            host_calls=tuple(_host_call(node, passed_on) for node in self._host_nodes),
            undo_logs=tuple(
                runtime.UndoLogLayout(places[argument], *(formula_of(b.offset) for b in parts))
                for argument, *parts in program.undo_logs
            ),
            layout=tuple(map(formula_of, program.layout.values())),
            shared_bytes=formula_of(program.shared_bytes),
            private_bytes=formula_of(program.private_bytes),
            blocks=1 + max(blocks, default=0),
            **fields,
        )
        typical = described.laid_out(described.typical_sizes)
        buffers = (_buffer(buffer, places.get(buffer), known) for buffer in self._buffers)
        return replace(described, buffers=tuple(_settled(each, typical) for each in buffers))


def checks_of(program: LoopProgram) -> list[Assert]:
    """The run-time checks, in the order of their numbers."""
    return [stmt for stmt in walk(program.body) if isinstance(stmt, Assert)]


def describe_kernel(
    request: Request, number: int, device: Literal["cpu", "cuda"], nests: Sequence[Nest]
) -> runtime.KernelInfo:
    """One run of `nests`."""
    nodes = {node for nest in nests for node in nest.nodes}
    nodes = {node for node in nodes if not _is_constant(node)} or nodes
    uses = Counter(node.op.name for node in nodes if not isinstance(node.op, View | Constant))
    heavy = {node.op.name for node in nodes if isinstance(node.op, _HEAVY)}
    operators = sorted(uses, key=lambda name: (name not in heavy, -uses[name], name))
    name = "_".join([f"k{number}", *(operators[:3] or ["copy"])])
    work = Work(nests, frozenset(request.variables))
    formulas = work.flops, work.bytes_moved, *work.extents
    kernel = runtime.KernelInfo(
        name,
        device,
        tuple(operators),
        _sources(nodes),
        is_guessed=work.is_guessed,
        formulas=formulas,
    )
    return _settled(kernel, {each.name: each.typical for each in request.variables.values()})


def describe_call(stmt: OpaqueCall) -> runtime.KernelInfo:
    op = stmt.node.op
    assert isinstance(op, HostCall | Routine)
    kind: Literal["cpu", "host"] = "host" if isinstance(op, HostCall) else "cpu"
    return runtime.KernelInfo(op.label, kind, (op.label,), _sources([stmt.node]))


def _is_constant(node: Node) -> bool:
    """Equal constants become one, whose source line says nothing of its other users."""
    base = node.inputs[0].node if isinstance(node.op, View) else node
    return base is not None and isinstance(base.op, Constant)


def _uses(stmt: Stmt) -> list[tuple[Buffer, bool]]:
    """The buffers that `stmt` itself uses, and whether it writes each."""
    if isinstance(stmt, Nest):
        return [(buffer, writes) for buffer, _, writes in stmt.accesses]
    written = written_by(stmt) if isinstance(stmt, OpaqueCall) else []
    return [(buffer, buffer in written) for buffer in buffers_of(stmt)]


def _buffer(buffer: Buffer, position: int | None, known: frozenset[Symbol]) -> runtime.BufferInfo:
    """Its figures are still to be set from its formulas, unless they are constants."""
    space: Any = "heap" if buffer.block else buffer.space.name.lower()
    place = (buffer.block or formula_of(buffer.offset)) if position is None else position
    # How far a buffer grows is known only as it runs.
    shape = [0, *buffer.shape[1:]] if buffer.capacity else buffer.shape
    nbytes = ["*", buffer.dtype.itemsize, 0 if buffer.capacity else most(buffer.length, known)]
    formulas = place, nbytes, *(most(extent, known) for extent in shape)
    return runtime.BufferInfo(space, 0, buffer.dtype, (), 0, formulas)


def _settled(info: _Info, typical: Mapping[str, int]) -> _Info:
    """`info` with its figures at the `typical` sizes, and with no formulas if none can vary."""
    varies = any(map(names_in, info.formulas))
    return info.at(typical) if varies else replace(info.at(typical), formulas=())


def _sources(nodes: Iterable[Node]) -> tuple[runtime.SourceLocation, ...]:
    return tuple(sorted({source for node in nodes if (source := _source(node))}))


def _source(node: Node) -> runtime.SourceLocation | None:
    return runtime.SourceLocation(*node.source) if node.source else None


def _check(node: Node) -> runtime.CheckInfo:
    assert isinstance(node.op, Check)
    details = "".join(kind(value.dtype).replace("b", "i") for value in node.inputs[1:])
    return runtime.CheckInfo(
        runtime.error_name(node.op.error), node.op.message, details, _source(node)
    )


def _passed_on(program: LoopProgram) -> dict[tuple[int, int], int]:
    """The outputs that only a host call touches, by the `id` of its primitive and its result."""
    calls = [stmt for stmt in program.body if isinstance(stmt, CallHost)]
    users = users_of(program.body) if calls else {}
    return {
        (id(call.node.op), k): program.outputs.index(place.buffer)
        for call in calls
        for k, place in enumerate(call.results)
        if place and place.type.shape and place.buffer in program.outputs
        if users[place.buffer] == {call}
    }


def _host_call(node: Node, passed_on: Mapping[tuple[int, int], int]) -> runtime.HostCallInfo:
    assert isinstance(node.op, HostCall)
    operands = (runtime.HostArray(value.dtype, len(value.shape)) for value in node.inputs)
    results = (
        runtime.HostArray(dtype, len(shape), passed_on.get((id(node.op), k)))
        for k, (dtype, shape) in enumerate(node.op.results)
    )
    return runtime.HostCallInfo(node.op.label, (*operands,), (*results,), _source(node))
