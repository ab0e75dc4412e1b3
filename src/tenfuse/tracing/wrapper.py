"""NumPy's objects that are one plain array with other rules, such as `np.matrix`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

from tenfuse.errors import UnsupportedError

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
_PROTOCOLS = """eq ne lt le gt ge neg pos abs invert bool int float complex index round contains
    getitem setitem delitem iter reversed call array str format"""


class ArrayWrapper:
    """A proxy whose whole state is a fake `array` and a constant `description`.

    So loops, lists, host calls and results treat it as a container of that array. What a subclass
    does not define is refused.
    """

    __array_ufunc__ = None  # This makes arrays leave their operators to the wrapper.

    def __init__(self, description: Any, array: Any) -> None:
        self.description, self.array = description, array

    @property
    def contents(self) -> list[Any]:
        """What the constructor and `realised` take after the description."""
        return [self.array]

    @staticmethod
    def realised(description: Any, array: Any) -> Any:
        """The real object, which shares its memory with the real `array`."""
        raise NotImplementedError

    @property
    def eager_type(self) -> type:
        raise NotImplementedError

    @property
    def label(self) -> str:
        """What a refusal calls it."""
        return f"a numpy.{self.eager_type.__name__}"

    @property
    def length(self) -> Any:
        """`len()`, which may be a run-time integer."""
        raise NotImplementedError

    @property
    def has_rows(self) -> bool:
        """Whether iterating gives `row(k)` for each `k` below `length`, even at a run-time `k`."""
        return False

    def row(self, position: Any) -> Any:
        return self[position]  # type: ignore[index]

    def attributes(self) -> dict[Hashable, Callable[[], Any]]:
        """For each attribute that compiles, a function that gives its value."""
        return {}

    def attribute(self, name: str) -> Any:
        if getter := self.attributes().get(name):
            return getter()
        if hasattr(self.eager_type, name):
            self.refuse(f"the attribute {name}")
        raise AttributeError(f"{self.eager_type.__name__!r} object has no attribute {name!r}")

    def set_attribute(self, name: str, value: Any) -> None:
        self.refuse(f"assigning to the attribute {name}")

    def as_operand(self) -> Any:
        """The plain array that is stored by `x[...] = self` and added by `x += self`."""
        self.refuse()

    def given_to(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        """Calls a function of NumPy's with arguments that this object is among."""
        self.refuse(getattr(function, "__name__", "this function"))

    def refuse(self, use: str = "this use") -> NoReturn:
        raise UnsupportedError(f"{use} of {self.label} is not supported: use plain arrays")

    def __len__(self) -> int:
        return int(self.length)

    def __copy__(self) -> ArrayWrapper:
        return type(self)(self.description, self.array.copy("K"))


def _refuse(self: ArrayWrapper, *operands: Any, **keywords: Any) -> NoReturn:
    self.refuse()


for _name in _PROTOCOLS.split() + [side + x for x in _OPERATORS.split() for side in ("", "r", "i")]:
    setattr(ArrayWrapper, f"__{_name}__", _refuse)
