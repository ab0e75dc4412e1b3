"""Sets of addresses, held as the bits of integers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

_NEAR = 1 << 14  # Addresses. Pieces further apart stay apart, so the gap takes no memory.
_LONGEST_PIECE = 1 << 23


class Piece(NamedTuple):
    """Has the address `start + k` if bit `k` is set."""

    start: int
    bits: int

    def seen_from(self, other: Piece) -> int:
        """This piece's bits, numbered as those of `other` are, if the two reach each other."""
        shift = self.start - other.start
        if not -self.bits.bit_length() < shift < other.bits.bit_length():
            return 0
        return self.bits << shift if shift >= 0 else self.bits >> -shift


class Region:
    """An immutable set of addresses in one buffer."""

    __slots__ = ("pieces",)

    def __init__(self, *pieces: Piece) -> None:
        self.pieces = pieces

    def __bool__(self) -> bool:
        return bool(self.pieces)

    def __or__(self, other: Region) -> Region:
        if not self.pieces:
            return other
        pieces = list(self.pieces)
        for new in other.pieces:
            for at, old in enumerate(pieces):
                first, second = (old, new) if old.start <= new.start else (new, old)
                shift = second.start - first.start
                if shift <= min(first.bits.bit_length() + _NEAR, _LONGEST_PIECE):
                    pieces[at] = Piece(first.start, first.bits | second.bits << shift)
                    break
            else:
                pieces.append(new)
        return Region(*pieces)

    def __sub__(self, other: Region) -> Region:
        return Region(*self._without(other)) if other.pieces else self

    def __and__(self, other: Region) -> Region:
        common = (
            Piece(a.start, a.bits & b.seen_from(a)) for a in self.pieces for b in other.pieces
        )
        return Region(*(piece for piece in common if piece.bits))

    def _without(self, other: Region) -> Iterator[Piece]:
        for piece in self.pieces:
            bits = piece.bits
            for taken in other.pieces:
                bits ^= bits & taken.seen_from(piece)
            if bits:
                yield Piece(piece.start, bits)

    @property
    def lowest(self) -> int:
        return min(start + (bits & -bits).bit_length() - 1 for start, bits in self.pieces)

    @property
    def highest(self) -> int:
        return max(start + bits.bit_length() - 1 for start, bits in self.pieces)


NOWHERE = Region()


def spread(bits: int, step: int, count: int) -> int:
    """The union of `count` copies of `bits`, each `step` further on than the last."""
    if step == 0 or count == 1:
        return bits
    length = bits.bit_length()
    if step <= length == bits.bit_count():
        return (1 << length + step * (count - 1)) - 1
    made = 1
    while made < count:
        more = min(made, count - made)
        bits |= bits << step * more
        made += more
    return bits
