"""Modules, functions and structured control flow."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tenfuse.backends.cpu.llvm.vec import UINT8, Vec, type_of
from tenfuse.backends.cpu.target import Target
from tenfuse.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

T = TypeVar("T")


def _literal(number: Any) -> str:
    """The text of a NumPy scalar."""
    if number.dtype in (FLOAT32, FLOAT64):
        return "0x" + struct.pack(">d", number).hex()
    if number.dtype == BOOL:
        return "true" if number else "false"
    return str(number.view(f"i{number.itemsize}"))


class Module:
    """Functions, declarations and constants; `str()` gives the IR."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[str, Function] = {}
        self._declarations: dict[str, str] = {}
        self._constants: dict[bytes, str] = {}

    def function(
        self,
        name: str,
        parameters: Sequence[str] = (),
        returns: str = "void",
        *,
        internal: bool = False,
        attributes: str = "",
    ) -> Function:
        """A new function. `parameters` are types with any attributes, such as "ptr noalias"."""
        header = f"{'internal' if internal else 'dso_local'} {returns} @{name}"
        self.functions[name] = Function(self, header, parameters, attributes)
        return self.functions[name]

    def declare(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        """Declare an intrinsic or an outside function, once however often it is asked for."""
        if name not in self._declarations:
            self._declarations[name] = f"declare {returns} @{name}({', '.join(parameters)})"

    def constant(self, array: np.ndarray[Any, Any]) -> str:
        """A pointer to a read-only copy of the array's bytes, in C order."""
        return self._constants.setdefault(array.tobytes(), f"@constant{len(self._constants)}")

    def __str__(self) -> str:
        bits = 8 * self.target.vector_bytes
        parts = list(self._declarations.values())
        for data, name in self._constants.items():
            escaped = "\\" + data.hex("\\") if data else ""
            parts.append(f'{name} = private constant [{len(data)} x i8] c"{escaped}", align 64')
        parts += map(str, self.functions.values())
        parts.append(
            f'attributes #0 = {{ nounwind "no-builtins" "min-legal-vector-width"="{bits}" '
            f'"prefer-vector-width"="{bits}" }}\n'
        )
        return "\n".join(parts)


class Function:
    """Instructions, appended to the current block. `arguments` are the parameters' registers."""

    def __init__(
        self, module: Module, header: str, parameters: Sequence[str], attributes: str
    ) -> None:
        self.module = module
        self.target = module.target
        self.arguments = [f"%a{position}" for position in range(len(parameters))]
        self.block = "entry"
        listed = ", ".join(map(" ".join, zip(parameters, self.arguments)))
        self._entry = [f"define {header}({listed}) {attributes} #0 {{", "entry:"]
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._known: dict[Hashable, Any] = {}  # In order of emission, so that a scope is a tail.
        self._scope_start = 0

    def __str__(self) -> str:
        return "\n".join([*self._entry, *self._lines, "}"])

    @property
    def length(self) -> int:
        return len(self._lines)

    def register(self) -> str:
        """A fresh register name."""
        return f"%v{next(self._numbers)}"

    def do(self, instruction: str) -> int:
        """Append an instruction that has no result, and return its place for `rewrite`."""
        self._lines.append(instruction)
        return len(self._lines) - 1

    def rewrite(self, place: int, instruction: str) -> None:
        self._lines[place] = instruction

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return its register."""
        name = self.register()
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """`emit` for an instruction that depends on its operands alone, and so can be reused."""
        name: str | None = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.emit(instruction)
        return name

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, or what it gave for the same key in a dominating position."""
        if key not in self._known:
            self._known[key] = build()
        built: T = self._known[key]
        return built

    def has_built(self, key: Hashable) -> bool:
        """Whether `once` has had this key in a dominating position."""
        return key in self._known

    def alloca(self, llvm_type: str, align: int = 64) -> str:
        """A pointer to a stack slot, which is made once, in the entry block."""
        name = self.register()
        self._entry.append(f"{name} = alloca {llvm_type}, align {align}")
        return name

    def constant(self, number: Any, dtype: DType = INT64, lanes: int = 1) -> Vec:
        """The same number in every lane. An integer wraps to fit."""
        if dtype.kind in "iu":
            scalar = np.uint64(int(number) % 2**64).astype(dtype)
        else:
            scalar = dtype.type(number)
        text = _literal(scalar) if lanes == 1 else f"splat ({type_of(dtype)} {_literal(scalar)})"
        return Vec(self, text, dtype, lanes, scalar)

    def vector(self, numbers: Sequence[Any], dtype: DType = INT64) -> Vec:
        """A constant with one lane for each number."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        element = type_of(dtype)
        listed = ", ".join(f"{element} {_literal(each)}" for each in np.array(numbers, dtype))
        return Vec(self, f"<{listed}>", dtype, len(numbers))

    # Memory. Elements need no alignment, and a bool takes a byte. Alias scopes do not overlap.

    def address(self, pointer: str, index: Vec | int, dtype: DType = UINT8) -> str:
        """The pointer `index` elements further on; a vector of pointers for a vector index."""
        offset = index.typed if isinstance(index, Vec) else f"i64 {index}"
        return self.pure(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, {offset}")

    def load(
        self, pointer: str, dtype: DType, lanes: int = 1, alias_scope: int | None = None
    ) -> Vec:
        if dtype == BOOL:
            return self.load(pointer, UINT8, lanes, alias_scope).ne(0)
        text = self.emit(f"load {type_of(dtype, lanes)}, ptr {pointer}, align 1{_tag(alias_scope)}")
        return Vec(self, text, dtype, lanes)

    def store(self, pointer: str, vec: Vec, alias_scope: int | None = None) -> None:
        stored = vec.convert("zext", UINT8) if vec.dtype == BOOL else vec
        self.do(f"store {stored.typed}, ptr {pointer}, align 1{_tag(alias_scope)}")

    # Control flow.

    def label(self, hint: str = "block") -> str:
        """A fresh block name, without its %."""
        return f"{hint}{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Begin a block. What was computed since the innermost `scope` opened is not reused."""
        self._forget()
        self._continue_in(label)

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def jump_if(self, condition: Vec, then: str, otherwise: str, *, rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.do(f"br {condition.typed}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A region that the code before it dominates, and whose values are not reused after it."""
        outer, self._scope_start = self._scope_start, len(self._known)
        yield
        self._forget()
        self._scope_start = outer

    @contextmanager
    def branch(self, condition: Vec, *, rare: bool = False) -> Iterator[OpenIf]:
        """Run the body if the scalar `condition` holds. `OpenIf` adds an else, and results."""
        then, branch = self.label("then"), OpenIf(self)
        self.jump_if(condition, then, branch.else_label, rare=rare)
        with self.scope():
            self.start(then)
            yield branch
            branch.close()

    @contextmanager
    def repeat(self, carried: Sequence[Vec] = ()) -> Iterator[OpenLoop]:
        """Run the body again and again, until a `leave_if` in it holds."""
        loop = OpenLoop(self, carried)
        with self.scope():
            loop.open()
            yield loop
            loop.close()

    @contextmanager
    def loop(
        self,
        start: Vec | int,
        stop: Vec | int | None,
        step: Vec | int = 1,
        carried: Sequence[Vec] = (),
    ) -> Iterator[OpenLoop]:
        """`for index in range(start, stop, step)`, with a positive step and perhaps no `stop`."""
        first = start if isinstance(start, Vec) else self.constant(start)
        loop = OpenLoop(self, carried)
        with self.scope():
            is_entered = isinstance(start, int) and isinstance(stop, int) and start < stop
            if stop is not None and not is_entered:
                loop.leave_if(first >= stop, *carried)
            loop.open(first)
            yield loop
            index = first.named(self.pure(f"add nsw {loop.index.typed}, {first.like(step).text}"))
            loop.close(index, more=None if stop is None else index < stop)

    def _continue_in(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def _forget(self) -> None:
        while len(self._known) > self._scope_start:
            self._known.popitem()


_Edge: TypeAlias = "tuple[str, Sequence[Vec]]"  # A block, and the values that leave it.


def _phi(edges: Sequence[_Edge], position: int) -> str:
    sources = ", ".join(f"[{values[position].text}, %{block}]" for block, values in edges)
    return f"phi {edges[0][1][position].type} {sources}"


def _join(function: Function, label: str, edges: Sequence[_Edge]) -> list[Vec]:
    """Begin the block where `edges` meet, and return their values there."""
    function.start(label)
    return [vec.named(function.emit(_phi(edges, at))) for at, vec in enumerate(edges[0][1])]


class OpenIf:
    """An open `if`. Each arm may `give` values of the same types, which become `results`."""

    def __init__(self, function: Function) -> None:
        self.else_label = function.label("else")
        self.results: list[Vec] = []
        self._function = function
        self._end = function.label("end")
        self._given: Sequence[Vec] = ()
        self._edges: list[_Edge] = []

    def give(self, *values: Vec) -> None:
        self._given = values

    def otherwise(self) -> None:
        """End the first arm, and begin the second."""
        self._end_arm()
        self._function.start(self.else_label)

    def close(self) -> None:
        if not self._edges:
            self.otherwise()
        self._end_arm()
        self.results = _join(self._function, self._end, self._edges)

    def _end_arm(self) -> None:
        self._edges.append((self._function.block, self._given))
        self._function.jump(self._end)
        self._given = ()


class OpenLoop:
    """An open loop. The body reads the carried `values` and sets them for the next trip."""

    index: Vec  # The counter, if the loop has one.

    def __init__(self, function: Function, carried: Sequence[Vec]) -> None:
        self.values = list(carried)
        self.results: list[Vec] = []
        self._function = function
        self._head, self._end = function.label("loop"), function.label("done")
        self._exits: list[_Edge] = []

    def leave_if(self, condition: Vec, *results: Vec, rare: bool = False) -> None:
        """Leave with these `results` if the scalar `condition` holds."""
        stay = self._function.label("stay")
        self._exits.append((self._function.block, results))
        self._function.jump_if(condition, self._end, stay, rare=rare)
        self._function._continue_in(stay)

    def open(self, *counter: Vec) -> None:
        function, initial = self._function, [*self.values, *counter]
        self._entry: _Edge = (function.block, initial)
        function.jump(self._head)
        function.start(self._head)
        self._phis = [(function.do(""), vec.named(function.register())) for vec in initial]
        self.values = [vec for _, vec in self._phis]
        if counter:
            self.index = self.values.pop()

    def close(self, *counter: Vec, more: Vec | None = None) -> None:
        function = self._function
        edges = [self._entry, (function.block, [*self.values, *counter])]
        for position, (place, vec) in enumerate(self._phis):
            function.rewrite(place, f"{vec.text} = {_phi(edges, position)}")
        if more is None:
            function.jump(self._head)
        else:
            self._exits.append((function.block, self.values))
            function.jump_if(more, self._head, self._end)
        if self._exits:
            self.results = _join(function, self._end, self._exits)
        else:
            function.start(self._end)


def _tag(alias_scope: int | None) -> str:
    """Tells LLVM which accesses cannot alias, by giving each alias scope a type of its own."""
    type_ = f'!{{!"zone{alias_scope}", !{{!"zones"}}, i64 0}}'
    return "" if alias_scope is None else f", !tbaa !{{{type_}, {type_}, i64 0}}"
