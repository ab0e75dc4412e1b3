"""The form in which the support library checks the guards of a compiled function.

Steps work on numbered registers that hold objects: the constants, then a call's `args` and
`kwargs`, and then what the steps have read.
"""

import ctypes
from ctypes import c_int64, c_void_p
from enum import IntEnum


class Opcode(IntEnum):
    """`a` is always a register. So are `b` and `c`, unless they are described otherwise."""

    # Tests.
    IS = 0
    TYPE_IS = 1
    COMPARE = 2  # `c` is one of `COMPARISONS`.
    TRUTH = 3
    LENGTH = 4  # `b` is the length.
    SKIP_IF_IS = 5  # `c` is the number of steps to skip.
    GET_IS = 6  # `a.get(b, c)` is what the register `target` has.
    # Tests of an `ndarray`.
    DTYPE = 7
    SHAPE = 8  # `b` is the address of `c` words.
    STRIDES = 9  # Likewise.
    FLAGS = 10  # The bits in the mask `b` are `c`.
    # Tests of a function.
    CODE_IS = 11
    GLOBALS_IS = 12
    # Reads, into the register `target`.
    ATTRIBUTE = 13
    ITEM = 14
    TUPLE_ITEM = 15  # `b` is the position.
    GET = 16  # `a.get(b, c)`.
    CALL = 17  # `b` is the address of the numbers of `c` registers, the arguments.


COMPARISONS = ("Lt", "LtE", "Eq", "NotEq", "Gt", "GtE")  # As CPython numbers and `ast` names them.


class GuardRow(ctypes.Structure):
    _fields_ = (
        ("opcode", c_int64),
        ("target", c_int64),
        ("a", c_int64),
        ("b", c_int64),
        ("c", c_int64),
    )


class EntryTable(ctypes.Structure):
    """A function of `args` and `kwargs`. It gives `miss` if a step fails or raises an `Exception`.

    Otherwise it makes the call `finish`, and returns or raises what that does.
    """

    _fields_ = (
        ("steps", c_void_p),
        ("step_count", c_int64),
        ("constants", c_void_p),
        ("constant_count", c_int64),
        ("register_count", c_int64),
        ("most_arguments", c_int64),
        ("miss", c_void_p),
        ("finish", GuardRow),
    )


class DispatchTable(ctypes.Structure):
    """A function of any arguments: the first of `entries` that does not `miss`, or `otherwise`.

    Each of those takes the `args` and the `kwargs`.
    """

    _fields_ = (
        ("entries", c_void_p),
        ("entry_count", c_int64),
        ("miss", c_void_p),
        ("otherwise", c_void_p),
    )
