"""What the steps of lifting build with, and how they give up."""

from tenfuse.ir.sizes import Size, Symbol
from tenfuse.transforms.autodiff.builder import DerivativeBuilder


class Unliftable(Exception):
    """The loop has to stay a loop."""


class LiftBuilder(DerivativeBuilder):
    """Lifting makes no loops, so it needs no new symbols, and copies keep those they had."""

    def __init__(self) -> None:
        super().__init__(_no_symbol)

    def symbol_like(self, symbol: Symbol, low: Size | None, high: Size | None) -> Symbol:
        return Symbol(symbol.name, low, high)


def _no_symbol(low: Size | None, high: Size | None) -> Symbol:
    raise AssertionError("lifting defines no symbol")
