"""What every primitive offers besides its shape rule."""

from collections.abc import Mapping
from typing import Self, TypeAlias

from tenfuse.ir.graph import ArrayType, Primitive
from tenfuse.ir.sizes import Size, Symbol, substitute
from tenfuse.ops.spelling import Code, Speller

Substitution: TypeAlias = Mapping[Symbol, Size]


def substitute_type(type_: ArrayType, values: Substitution) -> ArrayType:
    return ArrayType(type_.dtype, tuple(substitute(extent, values) for extent in type_.shape))


class Operation(Primitive):
    """A primitive that holds no regions and defines no symbol."""

    def substitute(self, values: Substitution) -> Self:
        """The same operation with other sizes in place of some symbols."""
        return self

    @property
    def aliases(self) -> bool:
        """Whether the NumPy spelling may give a view of the first operand."""
        return False

    def spell(self, speller: Speller, *operands: Code) -> str:
        """The NumPy expression for the results, or the statement if there are none."""
        raise NotImplementedError

    def spell_loosely(self, speller: Speller, *operands: Code) -> str | None:
        """A shorter expression, if there is one, for where NumPy converts and broadcasts."""
        return None
