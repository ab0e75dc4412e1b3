"""Math functions as inline vector code."""

from collections.abc import Callable

from tenfuse.backends.cpu.llvm import Vec

FUNCTIONS: dict[str, Callable[..., Vec]] = {}
