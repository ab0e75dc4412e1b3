"""What a back end must know of an index expression, in order to emit it cheaply and safely."""

from tenfuse.ir.sizes import (
    Atom,
    Maximum,
    Minimum,
    Product,
    Quotient,
    Remainder,
    Size,
    constant_part,
    interval,
    terms,
)

_PRIMITIVES: dict[type[Atom], str] = {
    Product: "multiply",
    Minimum: "minimum",
    Maximum: "maximum",
    Quotient: "floor_divide",
    Remainder: "remainder",
}


def primitive_of(atom: Atom) -> str:
    """The elementwise primitive that computes `atom`, which is no symbol, from its operands."""
    return _PRIMITIVES[type(atom)]


def may_truncate(atom: Atom) -> bool:
    """Whether `atom` divides a number that is never negative, so that truncating is flooring."""
    return isinstance(atom, Quotient | Remainder) and interval(atom.operands[0])[0] >= 0


def magnitude(size: Size) -> float:
    """A bound on the absolute value of `size`, of its factors, and of any of its partial sums."""
    parts = (abs(k) * max(1, *map(abs, atom.interval)) for atom, k in terms(size).items())
    return abs(constant_part(size)) + sum(parts)
