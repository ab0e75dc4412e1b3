"""Lists what each statement loads and stores, with the conditions under which that matters.

A load is total, so it matters only where a store that is made uses its value.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from tenfuse.ir.indexing import Axis, Index, index_of
from tenfuse.ir.sizes import Shape, Size, constant_part, dot, interval, symbols_in, terms
from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Apply, Holds, Load, Scalar, data_in, in_order
from tenfuse.loopir.statements import (
    Assert,
    For,
    If,
    Kind,
    Let,
    Nest,
    OpaqueCall,
    Place,
    Save,
    Stmt,
    Store,
)
from tenfuse.loopir.verify.integers import conjuncts, has_data
from tenfuse.loopir.verify.layouts import extents_of
from tenfuse.ops import ArgSort, Fourier

_Conditions: TypeAlias = frozenset[Size]  # All of them are zero or more.
_MOST_CASES = 6  # In which one expression is used. The others go unchecked.
_WIDEST_KNOWN_RANGE = 1 << 31  # Data with a wider range says nothing of where an index is.


@dataclass(eq=False)
class Reference:
    """`buffer` at `address`, at each point of the box `extents` where all `guards` hold.

    An index that depends on data is taken to be anything, and gets an axis of its own.
    """

    buffer: Buffer
    address: Size
    extents: Shape
    guards: tuple[Size, ...] = ()
    writes: bool = False
    may_collide: bool = False  # Whether two such stores to one element are harmless.
    index: Index | None = None  # None if data decides it, or if only the address is known.
    from_data: bool = False
    covers: dict[tuple[int, ...], Any] = field(default_factory=dict)  # By `symbols`' values.

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The keys of the symbols that come from outside the nest."""
        used = symbols_in(self.address, *self.extents, *self.guards, *(self.index or ()))
        return tuple(symbol.key for symbol in used if not isinstance(symbol, Axis))


def is_reduction(nest: Nest) -> bool:
    """Whether `nest` stores once for all positions `along`, as the GPU's attention does too."""
    return nest.kind is Kind.REDUCE or nest.stores[0].combine == "attend"


def is_register(buffer: Buffer) -> bool:
    """Whether `buffer` only names a reduction's result for its epilogue, and has no memory."""
    return buffer.space is Space.PRIVATE and buffer.shape == (0,)


def kept_extents(nest: Nest) -> Shape:
    """The box in which `nest` stores."""
    if not is_reduction(nest):
        return nest.extents
    return tuple(1 if axis in nest.along else n for axis, n in enumerate(nest.extents))


def guards_on(nest: Nest, store: Store) -> tuple[Size, ...]:
    """The conditions for `store` to be made. A reduction's guards only choose its terms."""
    return () if store.combine and is_reduction(nest) else store.guards


def references_of(stmt: Stmt) -> list[Reference]:
    """What `stmt` itself touches, loads first."""
    match stmt:
        case Nest():
            found = [*_loads_of_nest(stmt), *stores_of(stmt)]
            return [reference for reference in found if not is_register(reference.buffer)]
        case OpaqueCall(operands, results):
            written = [_placed(place, writes=True) for place in results if place]
            return [*map(_placed, operands), *written]
        case (
            Let(value=root)
            | If(condition=root)
            | Assert(condition=root)
            | For(proceed=Scalar() as root)
            | Save(address=Scalar() as root)
        ):
            return list(_loads((), [(root, ())]))
    return []


def reference_to(
    buffer: Buffer,
    index: Index,
    extents: Shape,
    guards: Iterable[Size] = (),
    writes: bool = False,
    may_collide: bool = False,
) -> Reference:
    guards = tuple(guards)
    if not any(map(has_data, (*index, *guards))):
        return Reference(buffer, buffer.address(index), extents, guards, writes, may_collide, index)
    known = [guard for guard in guards if not has_data(guard)]
    lengths, positions = list(extents), list[Size]()

    def any_of(count: Size) -> Size:
        lengths.append(count)
        return Axis(len(lengths) - 1, count).expr

    for position, length in zip(index, extents_of(buffer)):
        unknown = {atom: k for atom, k in terms(position).items() if has_data(atom.expr)}
        widest = min(interval(length)[1], _WIDEST_KNOWN_RANGE)
        if any(not atom.interval[1] - atom.interval[0] < widest for atom in unknown):
            period = math.gcd(*terms(position).values())
            first = constant_part(position) % period
            position = first + period * any_of((length - first + period - 1) // period)
        elif unknown:
            for atom, factor in unknown.items():
                low, high = map(int, atom.interval)
                position += (low + any_of(high - low + 1) - atom.expr) * factor
            known += [position, length - 1 - position]
        positions.append(position)
    address = dot(positions, buffer.strides)
    return Reference(
        buffer, address, tuple(lengths), tuple(known), writes, may_collide, from_data=True
    )


def stores_of(nest: Nest) -> Iterator[Reference]:
    """A scatter that combines also reads the element that it stores to."""
    extents = kept_extents(nest)
    for store in nest.stores:
        # A sort on the GPU computes a permutation, and stores each element at its new place.
        permutes = bool(data_in(*store.index)) and _computes(nest, ArgSort)
        where = store.buffer, store.index, extents, guards_on(nest, store)
        if nest.kind is Kind.SCATTER and store.combine and not is_reduction(nest):
            yield reference_to(*where)
        yield reference_to(*where, writes=True, may_collide=store.repeated or permutes)


def _loads_of_nest(nest: Nest) -> Iterator[Reference]:
    roots: defaultdict[Shape, list[tuple[Scalar, Sequence[Size]]]] = defaultdict(list)
    kept = kept_extents(nest)
    for store in () if _exchanges_contents(nest) else nest.stores:
        needed = (store.value, *data_in(*store.index))
        roots[nest.extents if store.combine else kept] += [(n, store.guards) for n in needed]
    # A group of transforms fills its spare lanes from past the end of its operand.
    overreads = _computes(nest, Fourier)
    for extents, group in roots.items():
        for reference in _loads(extents, group):
            if not overreads or reference.buffer.space is Space.PRIVATE:
                yield reference


def _exchanges_contents(nest: Nest) -> bool:
    """Whether `nest` only trades two buffers' elements, to which their values do not matter."""
    return len(nest.stores) == 2 and all(
        isinstance(b.value, Load)
        and (b.value.buffer, b.value.index) == (a.buffer, b.index) == a[:2]
        for a, b in (nest.stores, nest.stores[::-1])
    )


def _computes(nest: Nest, operation: type) -> bool:
    return any(isinstance(node.op, operation) for node in nest.nodes)


def _loads(extents: Shape, roots: Sequence[tuple[Scalar, Sequence[Size]]]) -> Iterator[Reference]:
    """The loads that `roots` need, each root where its guards hold."""
    cases: dict[Scalar, list[_Conditions]] = {}

    def need(scalar: Scalar, case: _Conditions) -> None:
        known = cases.get(scalar)
        if known is None:
            cases[scalar] = [case]
        elif not any(other <= case for other in known):
            known[:] = [*(other for other in known if not case < other), case][:_MOST_CASES]

    for root, guards in roots:
        need(root, frozenset(guards))
    for scalar in reversed(in_order(root for root, _ in roots)):
        for case in cases.get(scalar, ()):
            if isinstance(scalar, Apply) and scalar.function == "where":
                condition, chosen, otherwise = scalar.operands
                parts = list(conjuncts(condition))
                tests = [part.sizes[0] for part in parts if isinstance(part, Holds)]
                need(condition, case)
                need(chosen, case.union(tests))
                failures = [[-1 - test] for test in tests] if len(tests) == len(parts) else [[]]
                for failure in failures:
                    need(otherwise, case.union(failure))
                continue
            for operand in scalar.operands:
                need(operand, case)
            if isinstance(scalar, Load) and scalar.buffer.space is not Space.CONSTANT:
                yield reference_to(scalar.buffer, scalar.index, extents, case)


def _placed(place: Place, writes: bool = False) -> Reference:
    extents, strides = place.type.shape, place.strides
    if place.type.dtype.kind == "c":
        extents, strides = (*extents, 2), (*(2 * stride for stride in strides), 1)
    address = place.start + dot(index_of(extents), strides)
    return Reference(place.buffer, address, extents, writes=writes)
