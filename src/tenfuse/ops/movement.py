"""Reading and replacing parts of arrays. Every index is in range: front ends check it first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tenfuse.ir.dtypes import INT64, kind
from tenfuse.ir.graph import ArrayType, Node, Value, require
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.open_arrays import is_open
from tenfuse.ir.sizes import Shape, Symbol, dot
from tenfuse.ops.batching import Batched, Batching, Operand
from tenfuse.ops.calculus import Calculus
from tenfuse.ops.creation import Empty, Iota
from tenfuse.ops.elementwise import ELEMENTWISE
from tenfuse.ops.index_maps import (
    inverse,
    is_broadcast,
    is_injective,
    is_reshape,
    repeated_axes,
    spreading,
    without_axes,
)
from tenfuse.ops.numpy_source import Code, SourceWriter, dtype_argument, shape_source
from tenfuse.ops.open_arrays import open_array_source
from tenfuse.ops.operation import Operation, Substitution, Tangents, linear_tangent
from tenfuse.ops.subscripts import (
    flat_run,
    index_sources,
    read_suffix,
    slice_suffix,
)
from tenfuse.ops.windows import overlap_of


@dataclass(frozen=True)
class Indexed(Operation):
    index_map: IndexMap

    @property
    def reads(self) -> frozenset[Symbol]:
        return self.index_map.symbols

    def substitute(self, values: Substitution) -> Self:
        return replace(self, index_map=self.index_map.substitute(values))

    def _seen_through(self, base: ArrayType) -> ArrayType:
        require(len(self.index_map.index) == len(base.shape), "the index map has the wrong rank")
        return ArrayType(base.dtype, self.index_map.shape)

    def __repr__(self) -> str:
        return f"{self.name}[{self.index_map}]"


class View(Indexed):
    """Any slice, transpose, broadcast, diagonal or reshape."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        (base,) = operands
        return [self._seen_through(base)]

    @property
    def aliases(self) -> bool:
        return bool(self.index_map.index)

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        (base,), shape = operands, shape_source(writer, self.index_map.shape)
        dtype = dtype_argument(base.type.dtype)
        if is_open(self.index_map.shape):
            return open_array_source(writer, self._seen_through(base.type))
        if 0 in self.index_map.shape or 0 in base.type.shape:
            return f"np.zeros({shape}{dtype})"
        if not base.type.shape and self.index_map.shape:
            if base.loose in ("(0.0)", "(0)", "(False)"):
                return f"np.zeros({shape}{dtype})"
            return f"np.full({shape}, {base.loose}{dtype})"
        text = f"{base}{read_suffix(writer, self.index_map, base.type.shape)}"
        return f"np.broadcast_to({text}, {shape})" if repeated_axes(self.index_map) else text

    def to_loose_numpy(self, writer: SourceWriter, *operands: Code) -> str | None:
        (base,) = operands
        if not base.type.shape:
            return base.loose
        if 0 in self.index_map.shape or 0 in base.type.shape or not repeated_axes(self.index_map):
            return None
        if is_broadcast(self.index_map, base.type.shape):
            return base.text
        return f"{base}{read_suffix(writer, self.index_map, base.type.shape)}"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        index_map, base = self.index_map, node.inputs[0].type
        if 0 in seed.shape:  # The map of an empty view may point anywhere.
            return total
        if axes := repeated_axes(index_map):
            seed = calculus.sum(seed, axes)
            index_map = without_axes(index_map, axes)
        if (back := inverse(index_map, base.shape)) is not None:
            return calculus.add(total, calculus.emit(View(back), seed))
        total = total or calculus.full(base)
        if is_injective(index_map, base.shape):
            return calculus.add_at(index_map, total, seed)
        if overlap := overlap_of(index_map):
            zeros = calculus.full(ArrayType(seed.dtype, overlap.padded_shape))
            padded = calculus.emit(Update(overlap.padded), zeros, seed)
            sums = calculus.sum(calculus.emit(View(overlap.skewed), padded), overlap.taps)
            return calculus.add_at(overlap.covered, total, sums)
        indices = [calculus.emit(Iota(index_map.shape, position)) for position in index_map.index]
        return _scatter_add(calculus, total, seed, indices)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return [batching.view(batching.lifted(self.index_map), operands[0].value)]


def viewed(value: Value) -> Value:
    """The base if `value` is a view, and else `value`."""
    return value.node.inputs[0] if value.node and isinstance(value.node.op, View) else value


class Update(Indexed):
    """`(base, part)`: the base after `base[index_map] = part`. No element is written twice."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, part = operands
        require(part == self._seen_through(base), "the new part does not fit the index map")
        return [base]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        """The statement that changes the base in place."""
        base, part = operands
        if 0 in self.index_map.shape:
            return "pass"
        slicing = slice_suffix(writer, self.index_map, base.type.shape)
        if slicing is not None:
            return f"{base}{slicing}{'' if slicing.endswith(']') else '[...]'} = {part.loose}"
        if (run := flat_run(writer, self.index_map, base.type.shape)) is not None:
            return f"{base}{run} = {part}.ravel()"
        if is_reshape(self.index_map, base.type.shape):
            return f"{base}[...] = {part}.reshape({base}.shape)"
        return f"{base}[{', '.join(index_sources(writer, self.index_map))}] = {part.loose}"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        if k:
            return calculus.add(total, calculus.emit(View(self.index_map), seed))
        if inverse(self.index_map, seed.shape) is not None:
            return total
        return calculus.add(total, calculus.emit(self, seed, calculus.full(node.inputs[1].type)))

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        return batching.append(
            Update(batching.lifted(self.index_map)), [*map(batching.batched, operands)]
        )


@dataclass(frozen=True)
class Gather(Operation):
    """`(base, *indices)`: `base[indices]`, for int64 arrays of one shape on the leading axes."""

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, *indices = operands
        return [ArrayType(base.dtype, _picked_shape(base.shape, indices))]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        base, *indices = operands
        text = f"{base}[{', '.join(map(str, indices))}]"
        # NumPy takes 0-d indices for plain integers, and then gives a view.
        return (
            text
            if indices[0].type.shape or len(indices) == len(base.type.shape)
            else f"{text}.copy()"
        )

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        base, *indices = node.inputs
        return _scatter_add(calculus, total or calculus.full(base.type), seed, indices)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        base, *indices = operands
        if batching.is_last and not any(each.is_batched for each in indices):
            return batching.append(self, [each.value for each in operands])
        picks, axis = _batched_indices(batching, indices)
        if base.is_batched:
            picks.insert(0, batching.serials(picks[0].shape, axis))
        source = batching.along(base) if base.is_batched else base.value
        return [batching.restored(batching.emit(self, source, *picks), axis)]

    def __repr__(self) -> str:
        return "gather"


@dataclass(frozen=True, repr=False)
class Scatter(Indexed):
    """`(base, part, *indices)`: the base after `view[indices] = part`, entry by entry in order.

    With `combine`, an elementwise function, each entry is combined with what is there instead.
    """

    combine: str | None = None

    @property
    def name(self) -> str:
        return f"scatter_{self.combine}" if self.combine else "scatter"

    def infer(self, *operands: ArrayType) -> list[ArrayType]:
        base, part, *indices = operands
        shape = _picked_shape(self._seen_through(base).shape, indices)
        require(part == ArrayType(base.dtype, shape), "the new part does not fit the indices")
        if self.combine:
            require(kind(base.dtype) in ELEMENTWISE[self.combine].kinds, "the dtype does not fit")
        return [base]

    def to_numpy(self, writer: SourceWriter, *operands: Code) -> str:
        """The statement that changes the base in place."""
        base, part, *indices = operands
        if 0 in self.index_map.shape:
            return "pass"
        picks = ", ".join(map(str, indices))
        slicing = slice_suffix(writer, self.index_map, base.type.shape)
        if slicing is None or repeated_axes(self.index_map):
            shape = shape_source(writer, self.index_map.shape)
            positions = index_sources(writer, self.index_map)
            picks = ", ".join(f"np.broadcast_to({p}, {shape})[{picks}]" for p in positions)
            slicing, picks = ("", picks) if positions else ("[None]", f"0 * {indices[0]}")
        if self.combine:
            return f"np.{self.combine}.at({base}{slicing}, ({picks}), {part})"
        return f"{base}{slicing}[{picks}] = {part.loose}"

    def tangent(self, calculus: Calculus, node: Node, tangents: Tangents) -> Value | None:
        assert self.combine in (None, "add"), "the others are differentiated as loops"
        return linear_tangent(calculus, node, tangents)

    def adjoint(
        self, calculus: Calculus, node: Node, k: int, seed: Value, total: Value | None
    ) -> Value | None:
        _, part, *indices = node.inputs
        if k == 0 and self.combine:
            return calculus.add(total, seed)
        if k == 0:
            return calculus.add(
                total, calculus.emit(self, seed, calculus.full(part.type), *indices)
            )
        picked = calculus.emit(Gather(), calculus.emit(View(self.index_map), seed), *indices)
        if indices[0].shape and not self.combine:
            picked = calculus.apply("where", self._survivors(calculus, part, indices), picked, 0)
        return calculus.add(total, picked)

    def _survivors(self, calculus: Calculus, part: Value, indices: Sequence[Value]) -> Value:
        """Which elements of `part` no later entry overwrites."""
        entries, places = indices[0].shape, self.index_map.shape[: len(indices)]
        serials = calculus.emit(Iota(entries, dot(index_of(entries), packed_strides(entries))))
        blank = calculus.emit(Empty(ArrayType(INT64, places)))  # Only what is stored is read.
        latest = calculus.emit(Scatter(IndexMap.identity(places)), blank, serials, *indices)
        survives = calculus.apply("equal", calculus.emit(Gather(), latest, *indices), serials)
        others = range(len(entries), len(part.shape))
        return calculus.emit(View(spreading(part.shape, others)), survives)

    def batch(self, batching: Batching, node: Node, *operands: Operand) -> Batched:
        (base, part, *indices), index_map = operands, batching.lifted(self.index_map)
        if batching.is_last and not any(each.is_batched for each in indices):
            picks, entries = [each.value for each in indices], batching.batched(part)
        else:
            picks, axis = _batched_indices(batching, indices)
            picks.insert(0, batching.serials(picks[0].shape, axis))
            entries, rank = batching.along(part, axis), len(self.index_map.shape)
            if batching.is_last:
                index_map = index_map.then(
                    IndexMap.transpose(index_map.shape, [rank, *range(rank)])
                )
        op = Scatter(index_map, self.combine)
        return batching.append(op, [batching.batched(base), entries, *picks])


def _batched_indices(batching: Batching, indices: Sequence[Operand]) -> tuple[list[Value], int]:
    """The index arrays, and the axis of theirs that the batch lies along."""
    return [*map(batching.batched, indices)], len(indices[0].shape) if batching.is_last else 0


def _scatter_add(calculus: Calculus, total: Value, part: Value, indices: Sequence[Value]) -> Value:
    op = Scatter(IndexMap.identity(total.shape), "add")
    return calculus.by_parts(lambda *parts: calculus.emit(op, *parts, *indices), total, part)


def _picked_shape(base: Shape, indices: Sequence[ArrayType]) -> Shape:
    require(0 < len(indices) <= len(base), "there must be one index array for each leading axis")
    require(set(indices) == {ArrayType(INT64, indices[0].shape)}, "indices are int64, of one shape")
    return indices[0].shape + base[len(indices) :]
