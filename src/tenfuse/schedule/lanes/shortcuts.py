"""Spares a group of trips some or all of its serial part.

Sums of integers come out the same in any order, so lanes add up theirs together. And state that a
test against itself guards, such as the least value so far, seldom changes. If no lane passes that
test with the state as the group found it, then none would have in its turn.

    n[] = add(n[], count)                           sum:      n[] add= count
    best[] = where(less(x, best[]), x, best[])  =>  trigger:  less(x, best[])
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

from tenfuse.loopir.buffers import Buffer, Space
from tenfuse.loopir.expressions import Apply, Literal, Scalar, Substituter, apply, literal, load
from tenfuse.loopir.rewriting import Names, names_in, operands_of, roots_of, stores_in
from tenfuse.loopir.statements import Assert, If, Nest, Stmt, Store, walk


def split_sums(stmts: list[Stmt], serial: Names) -> tuple[list[Store], list[Stmt]]:
    """The integer sums that nothing else uses, and the other statements."""
    others = (root for s in walk(stmts) if not isinstance(s, Nest) for root in roots_of(s))
    uses = Counter(names_in(*others))
    for store in stores_in(stmts):
        uses.update(names_in(*operands_of(store)) | {store.buffer})
    sums, rest = [], list[Stmt]()
    for stmt in stmts:
        if not isinstance(stmt, Nest):
            rest.append(stmt)
            continue
        kept = []
        for store in stmt.stores:
            is_sum = not store.index and store.buffer.dtype.kind in "iu" and uses[store.buffer] == 1
            is_sum &= store.buffer.space is not Space.INPUT  # A failure must find it as it was.
            term = _term(store.value, store.buffer) if is_sum else None
            if term and serial.isdisjoint(names_in(term)):
                sums.append(Store(store.buffer, (), term, combine="add"))
            else:
                kept.append(store)
        rest += [Nest((), tuple(kept))] if kept else []
    return sums, rest


def _term(value: Scalar, total: Buffer) -> Scalar | None:
    """What `value` adds to `total`, if it is such a sum."""
    old = load(total, ())
    if value is old:
        return literal(0, old.dtype)
    if isinstance(value, Apply) and value.function == "where":
        test, *choices = value.operands
        first, second = (_term(choice, total) for choice in choices)
        return first and second and apply("where", test, first, second)
    if isinstance(value, Apply) and value.function == "add":
        for rest, term in (value.operands, value.operands[::-1]):
            if total not in names_in(term) and (earlier := _term(rest, total)):
                return term if rest is old else apply("add", earlier, term)
    return None


def trigger_of(stmts: Sequence[Stmt], serial: Names, own: set[Buffer]) -> Scalar | None:
    """A test without which `stmts` change nothing, if each part of it looks at the state."""
    tests: list[Scalar] = []
    known: dict[Scalar, Scalar] = {}  # The values of the scalars that live within one trip.
    for stmt in stmts:
        by = Substituter({}, known=known)
        if isinstance(stmt, Assert):
            tests.append(apply("invert", by.scalar(stmt.condition)))
        elif isinstance(stmt, If) and not stmt.otherwise:
            test = by.scalar(stmt.condition)
            if serial.isdisjoint(names_in(test)):
                is_plain = own.isdisjoint(store.buffer for store in stores_in(stmt.then))
                if not (is_plain and (inner := trigger_of(stmt.then, serial, own))):
                    return None
                test = apply("bitwise_and", test, by.scalar(inner))
            tests.append(test)
        elif isinstance(stmt, Nest):
            for store in stmt.stores:
                if store.buffer in own:
                    known[load(store.buffer, ())] = by.scalar(store.value)
                elif changes := _changes(store):
                    tests.append(by.scalar(changes))
                else:
                    return None
        else:
            return None
    if not tests or any(serial.isdisjoint(names_in(test)) for test in tests):
        return None
    return reduce(partial(apply, "bitwise_or"), dict.fromkeys(tests))


def _changes(store: Store) -> Scalar | None:
    """A test that holds wherever `store` changes its element."""
    old, value = load(store.buffer, store.index), store.value
    if isinstance(value, Literal) and value.dtype.kind in "biu":
        return apply("not_equal", old, value)
    if isinstance(value, Apply) and value.function == "where":
        test, first, second = value.operands
        return test if second is old else apply("invert", test) if first is old else None
    return None
