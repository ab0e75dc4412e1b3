"""A small integer algebra for sizes and indices.

A `Size` is a plain `int` or an `Expr`: a constant plus integer multiples of atoms. The operators
`+ - * // %` keep that form canonical, so `==` means "written the same", and they use the ranges
of symbols to remove divisions. Divisors must be positive. There is no `<`: ask `provably_le`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TypeAlias, Union

Size: TypeAlias = Union[int, "Expr"]
Shape: TypeAlias = tuple[Size, ...]
Interval: TypeAlias = tuple[float, float]  # Inclusive; an open end is infinite.

# No array is longer: this is all of a 64-bit machine's address space. It keeps every range finite.
LARGEST_SIZE = 2**48
_FAR = 2**20


class Atom:
    """A term that is not a sum. Atoms with the same `key` are the same atom."""

    key: str
    interval: Interval
    operands: tuple[Size, ...] = ()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    @cached_property
    def expr(self) -> Expr:
        return Expr({self: 1}, 0)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(*self.operands)

    @cached_property
    def depth(self) -> int:
        """How long the chain of atoms is that this one's value or range depends on."""
        return _depth_above(self.operands)

    def rebuilt(self, *operands: Size) -> Size:
        """The same operation on other operands."""
        raise NotImplementedError


class Symbol(Atom):
    """An integer known only at run time, from `low` to `high` inclusive (None: no limit).

    An argument's size or stride has a `typical` value, which code is tuned for.
    """

    def __init__(
        self,
        name: str,
        low: Size | None = None,
        high: Size | None = None,
        typical: int | None = None,
    ) -> None:
        self.name, self.low, self.high, self.typical = name, low, high, typical
        self.key = self.label = f"{name}[{low}:{high}]"
        if typical is not None:
            self.key += f"~{typical}"
        if isinstance(low, Expr) or isinstance(high, Expr):
            # Caches outlive a program, and in the next the same names may have other ranges.
            limits = repr([limit if limit is None else _key(limit) for limit in (low, high)])
            self.key += hashlib.blake2b(limits.encode(), digest_size=8).hexdigest()
        self.interval = (
            -math.inf if low is None else interval(low)[0],
            math.inf if high is None else interval(high)[1],
        )
        self.symbols = frozenset([self])
        self.depth = _depth_above(limit for limit in (low, high) if limit is not None)

    def __repr__(self) -> str:
        return self.name


class _Compound(Atom):
    def __init__(self, *operands: Size) -> None:
        self.operands = operands
        self.key = f"{type(self).__name__}({','.join(map(_key, operands))})"
        self.interval = self._interval(*map(interval, operands))

    def _interval(self, a: Interval, b: Interval) -> Interval:
        raise NotImplementedError


class Product(_Compound):
    """An atom times an atom or a further product, in the order of their keys."""

    def _interval(self, a: Interval, b: Interval) -> Interval:
        corners = [x * y if x and y else 0 for x in a for y in b]
        return min(corners), max(corners)

    def rebuilt(self, *operands: Size) -> Size:
        return operands[0] * operands[1]

    def __repr__(self) -> str:
        return " * ".join(map(_grouped, self.operands))


class Quotient(_Compound):
    """Floor division."""

    def _interval(self, a: Interval, b: Interval) -> Interval:
        corners = [x if math.isinf(x) else x // max(y, 1) for x in a for y in b]
        return min(corners), max(corners)

    def rebuilt(self, *operands: Size) -> Size:
        return operands[0] // operands[1]

    def __repr__(self) -> str:
        return " // ".join(map(_grouped, self.operands))


class Remainder(_Compound):
    """What floor division leaves, never negative."""

    def _interval(self, a: Interval, b: Interval) -> Interval:
        return 0, min(b[1] - 1, a[1] if a[0] >= 0 else math.inf)

    def rebuilt(self, *operands: Size) -> Size:
        return operands[0] % operands[1]

    def __repr__(self) -> str:
        return " % ".join(map(_grouped, self.operands))


class Minimum(_Compound):
    def _interval(self, a: Interval, b: Interval) -> Interval:
        return min(a[0], b[0]), min(a[1], b[1])

    def rebuilt(self, *operands: Size) -> Size:
        return minimum(*operands)

    def __repr__(self) -> str:
        return f"min{self.operands}"


class Maximum(_Compound):
    def _interval(self, a: Interval, b: Interval) -> Interval:
        return max(a[0], b[0]), max(a[1], b[1])

    def rebuilt(self, *operands: Size) -> Size:
        return maximum(*operands)

    def __repr__(self) -> str:
        return f"max{self.operands}"


class Expr:
    """`constant + sum(factor * atom)` with at least one atom. It prints as Python."""

    def __init__(self, terms: dict[Atom, int], constant: int) -> None:
        self.terms, self.constant = terms, constant
        self._hash: int | None = None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Expr)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is known only at run time")

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Expr(self.terms, self.constant + other) if other else self
        if not isinstance(other, Expr):
            return NotImplemented
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return _sum(terms, self.constant + other.constant)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other == 1:
                return self
            return _sum({atom: k * other for atom, k in self.terms.items()}, self.constant * other)
        if not isinstance(other, Expr):
            return NotImplemented
        total = other * self.constant + (self - self.constant) * other.constant
        for a, j in self.terms.items():
            for b, k in other.terms.items():
                total += _product([*factors_of(a), *factors_of(b)]) * (j * k)
        return total

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self)[0]

    def __mod__(self, other: Size) -> Size:
        return _divide(self, other)[1]

    def __rmod__(self, other: int) -> Size:
        return _divide(other, self)[1]

    @cached_property
    def interval(self) -> Interval:
        low: float = self.constant
        high: float = self.constant
        for atom, factor in self.terms.items():
            least, most = atom.interval if factor > 0 else atom.interval[::-1]
            low, high = low + factor * least, high + factor * most
        if (gap := self._unclamped_gap()) is not None:
            least, most = interval(gap)
            return max(low, self.constant + min(least, 0)), min(high, self.constant + max(most, 0))
        return low, high

    def _unclamped_gap(self) -> Size | None:
        """`a - b`, if the terms are `a` and `b` clamped alike, as the two ends of a slice are."""
        if len(self.terms) != 2 or {*self.terms.values()} != {1, -1}:
            return None
        first, second = sorted(self.terms, key=self.terms.__getitem__, reverse=True)
        if not (isinstance(first, Minimum | Maximum) and type(second) is type(first)):
            return None
        limits = {*first.operands} & {*second.operands}
        a, b = ([x for x in atom.operands if x not in limits] for atom in (first, second))
        return a[0] - b[0] if limits and a and b else None

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset[Symbol]().union(*(atom.symbols for atom in self.terms))

    def sorted_terms(self) -> list[tuple[Atom, int]]:
        """The terms in a fixed order, added ones first."""
        return sorted(self.terms.items(), key=lambda term: (term[1] < 0, term[0].key))

    def __repr__(self) -> str:
        parts = []
        for atom, factor in self.sorted_terms():
            text = repr(atom) if factor == 1 else _grouped(atom.expr)
            parts.append((factor, text if abs(factor) == 1 else f"{abs(factor)} * {text}"))
        if self.constant:
            leads = self.constant > 0 and parts[0][0] < 0
            parts.insert(0 if leads else len(parts), (self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if parts[0][0] > 0 else f"-{text[3:]}"


def terms(size: Size) -> Mapping[Atom, int]:
    return {} if isinstance(size, int) else size.terms


def constant_part(size: Size) -> int:
    return size if isinstance(size, int) else size.constant


def interval(size: Size) -> Interval:
    return (size, size) if isinstance(size, int) else size.interval


def seems_far_outside(size: Size, low: Size | None, high: Size | None) -> bool:
    """Whether the interval of `size` is much wider than limits that it is known to keep.

    Costs are estimated by intervals, so such a size is better given a symbol with those limits.
    """
    least, most = interval(size)
    is_below = low is not None and least < interval(low)[0] - _FAR
    return is_below or (high is not None and most > interval(high)[1] + _FAR)


def symbols_in(*sizes: Size) -> frozenset[Symbol]:
    return frozenset[Symbol]().union(*(size.symbols for size in sizes if isinstance(size, Expr)))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def dot(index: Iterable[Size], strides: Iterable[Size]) -> Size:
    """The flat position of `index`, with digits that a reshape split put back together."""
    return _recombined(_weighted_sum(zip(index, strides, strict=True)))


def minimum(a: Size, b: Size) -> Size:
    if provably_le(a, b):
        return a
    return b if provably_le(b, a) else Minimum(*sorted((a, b), key=_key)).expr


def maximum(a: Size, b: Size) -> Size:
    if provably_le(b, a):
        return a
    if provably_le(a, b):
        return b
    if isinstance(b, int) and (clamp := as_clamp(a)) and clamp[1] <= b:
        return maximum(clamp[0], b)
    return Maximum(*sorted((a, b), key=_key)).expr


def as_clamp(size: Size) -> tuple[Size, int] | None:
    """`(value, least)`, if `size` is the greater of a `value` and the constant `least`."""
    match [*terms(size).items()]:
        case [(Maximum(operands=(int(least), value) | (value, int(least))), 1)]:
            return value + constant_part(size), least + constant_part(size)
    return None


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """`size` with all of the symbols in `values` replaced at once."""
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size

    def replaced(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.expr)
        return atom.rebuilt(*(substitute(operand, values) for operand in atom.operands))

    return _recombined(_map_atoms(size, replaced))


def slope(size: Size, symbol: Symbol) -> int | None:
    """How much `size` grows when `symbol` grows by one, if that is a constant."""
    if any(atom != symbol and symbol in atom.symbols for atom in terms(size)):
        return None
    return terms(size).get(symbol, 0)


def symbolic_slope(size: Size, symbol: Symbol) -> Size | None:
    """As `slope`, but it may be any size that `symbol` does not change, such as a row's length."""
    total: Size = 0
    for atom, factor in terms(size).items():
        if symbol in atom.symbols:
            others = factors_of(atom)
            if [each for each in others if symbol in each.symbols] != [symbol]:
                return None
            others.remove(symbol)
            total += _product(others) * factor
    return total


@lru_cache(maxsize=1 << 14)
def provably_le(a: Size, b: Size) -> bool:
    """Whether `a <= b` for every value of their symbols. False may mean "cannot tell"."""
    return _provably_nonnegative(b - a, budget=11)


def _provably_nonnegative(size: Size, budget: int) -> bool:
    low, high = interval(size)
    if low >= 0 or high < 0 or isinstance(size, int) or not budget:
        return low >= 0
    # Put the innermost atom at its worst value, which is written in terms of outer ones.
    atom = max(size.terms, key=lambda atom: (atom.depth, atom.key))
    factor = size.terms[atom]
    rest = size - atom.expr * factor

    def holds_at(value: Size) -> bool:
        return _provably_nonnegative(rest + value * factor, budget - 1)

    if isinstance(atom, Minimum | Maximum):
        worst_is_either = isinstance(atom, Minimum) == (factor > 0)
        return (all if worst_is_either else any)(map(holds_at, atom.operands))
    if isinstance(atom, Symbol):
        limit = atom.low if factor > 0 else atom.high
        return limit is not None and holds_at(limit)
    if isinstance(atom, Remainder) and factor < 0 and holds_at(atom.operands[1] - 1):
        return True
    if isinstance(atom, Quotient) and isinstance(divisor := atom.operands[1], int):
        least = atom.operands[0] - (divisor - 1 if factor > 0 else 0)
        if _provably_nonnegative(rest * divisor + least * factor + divisor - 1, budget - 1):
            return True
    elif isinstance(atom, Quotient) and factor == -1 and interval(divisor)[0] >= 1:
        # `x // d <= rest` if `x < (rest + 1) * d`, as for the row of a place in a flat image.
        margin = (rest + 1) * divisor - 1 - atom.operands[0]
        if _provably_nonnegative(margin, budget - 1):
            return True
    extreme = atom.interval[factor < 0]
    return not math.isinf(extreme) and holds_at(int(extreme))


@lru_cache(maxsize=1 << 14)
def _divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Floor quotient and remainder, with as little left inside the new atoms as can be proved."""
    size = _recombined(size)
    if isinstance(divisor, Expr):
        return _divide_by_expr(size, divisor)
    if isinstance(size, int):
        return divmod(size, divisor)
    whole, rest = _split(size, divisor, lambda factor: factor % divisor == 0)
    for quotient, remainder in ((whole, rest), _split(size, divisor, lambda factor: factor > 0)):
        low, high = interval(remainder)
        if high - low < divisor and low // divisor == high // divisor:
            carry = int(low // divisor)
            return quotient + carry, remainder - carry * divisor
    for common in sorted({math.gcd(k, divisor) for k in terms(rest).values()} - {1}, reverse=True):
        coarse, fine = _split(rest, common, lambda factor, c=common: factor % c == 0)  # type: ignore[misc]
        if interval(fine)[0] >= 0 and interval(fine)[1] < common:
            quotient, remainder = _divide(coarse, divisor // common)
            return whole + quotient, remainder * common + fine
    quotient, remainder = Quotient(rest, divisor).expr, Remainder(rest, divisor).expr
    for atom, factor in terms(rest).items():
        if factor == 1 and isinstance(atom, Quotient | Remainder):
            (inner, by), others = atom.operands, rest - atom.expr
            if isinstance(by, int) and isinstance(atom, Quotient):
                quotient = (inner + others * by) // (by * divisor)
            elif isinstance(by, int) and by % divisor == 0 and others == 0:
                quotient, remainder = inner // divisor % (by // divisor), inner % divisor
    return whole + quotient, remainder


def _divide_by_expr(size: Size, divisor: Expr) -> tuple[Size, Size]:
    leader, scale = max(divisor.terms.items(), key=lambda t: (len(factors_of(t[0])), t[0].key))
    whole: Size = 0
    for atom, factor in terms(size).items():
        factors = factors_of(atom)
        for wanted in factors_of(leader):
            if wanted not in factors:
                break
            factors.remove(wanted)
        else:
            if factor % scale == 0:
                whole += _product(factors) * (factor // scale)
    rest = size - whole * divisor
    if rest == 0 or (provably_le(0, rest) and provably_le(rest + 1, divisor)):
        return whole, rest
    # The leading term may also belong to the remainder, as `m` does in `(m + i) % (m + n)`.
    if provably_le(rest, -1) and provably_le(0, rest + divisor):
        return whole - 1, rest + divisor
    return whole + Quotient(rest, divisor).expr, Remainder(rest, divisor).expr


def _split(size: Size, divisor: int, reduces: Callable[[int], bool]) -> tuple[Size, Size]:
    """`size` as `whole * divisor + rest`, reducing the constant and the chosen factors."""
    chosen = {atom: k // divisor for atom, k in terms(size).items() if reduces(k)}
    whole = _sum(chosen, constant_part(size) // divisor)
    return whole, size - whole * divisor


def _recombined(size: Size) -> Size:
    """`size` with `x // d * d + x % d` turned back into `x`, where that leaves fewer atoms."""
    if not any(isinstance(atom, Remainder) for atom in terms(size)):
        return size
    return _without_remainders(size)


@lru_cache(maxsize=1 << 14)
def _without_remainders(size: Size) -> Size:
    def expanded(atom: Atom) -> Size:
        if not isinstance(atom, Remainder):
            return atom.expr
        value, divisor = atom.operands
        return value - value // divisor * divisor

    def divisions(candidate: Size) -> int:
        return sum(not isinstance(atom, Symbol) for atom in terms(candidate))

    return min(size, _map_atoms(size, expanded), key=divisions)


def _map_atoms(size: Size, replace: Callable[[Atom], Size]) -> Size:
    parts = ((replace(atom), factor) for atom, factor in terms(size).items())
    return _weighted_sum(parts, constant_part(size))


def _weighted_sum(parts: Iterable[tuple[Size, Size]], constant: int = 0) -> Size:
    factors: dict[Atom, int] = {}
    for part, weight in parts:
        if isinstance(weight, Expr):
            part, weight = part * weight, 1
        if isinstance(part, Expr):
            for atom, factor in part.terms.items():
                factors[atom] = factors.get(atom, 0) + factor * weight
            part = part.constant
        constant += part * weight
    return _sum(factors, constant)


def _sum(factors: dict[Atom, int], constant: int) -> Size:
    nonzero = {atom: factor for atom, factor in factors.items() if factor}
    return Expr(nonzero, constant) if nonzero else constant


def factors_of(atom: Atom) -> list[Atom]:
    if not isinstance(atom, Product):
        return [atom]
    return [factor for operand in atom.operands for a in terms(operand) for factor in factors_of(a)]


def _product(factors: list[Atom]) -> Size:
    if not factors:
        return 1
    first, *others = sorted(factors, key=lambda atom: atom.key)
    return Product(first.expr, _product(others)).expr if others else first.expr


def _depth_above(sizes: Iterable[Size]) -> int:
    return 1 + max((atom.depth for size in sizes for atom in terms(size)), default=0)


def _key(size: Size) -> str:
    parts = sorted(f"{factor}*{atom.key}" for atom, factor in terms(size).items())
    return "+".join([*parts, str(constant_part(size))])


def _grouped(size: Size) -> str:
    """`size` as an operand of `*`, `//` or `%`."""
    bare = (Symbol, Minimum, Maximum)
    if isinstance(size, int) or any(size == a.expr and isinstance(a, bare) for a in size.terms):
        return repr(size)
    return f"({size})"
