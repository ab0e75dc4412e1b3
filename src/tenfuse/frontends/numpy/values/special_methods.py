"""The names of the special methods that a proxy must define or refuse."""

ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow and or xor lshift rshift"
BINARY_METHODS = (
    *(f"__{side}{name}__" for name in ARITHMETIC.split() for side in ("", "r", "i")),
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
)
OTHER_METHODS = (
    *("__neg__", "__pos__", "__abs__", "__invert__", "__bool__", "__hash__", "__len__"),
    *("__iter__", "__next__", "__reversed__", "__contains__", "__enter__", "__exit__"),
    *("__getitem__", "__setitem__", "__delitem__", "__int__", "__float__", "__index__"),
    *("__str__", "__format__"),
)
