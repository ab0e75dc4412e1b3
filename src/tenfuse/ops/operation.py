"""What every primitive offers besides its shape rule."""

from tenfuse.ir.graph import Primitive
from tenfuse.ops.spelling import Code, Speller


class Operation(Primitive):
    """A primitive that holds no regions."""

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
