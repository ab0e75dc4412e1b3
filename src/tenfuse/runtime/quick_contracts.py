"""Writes a contract's check as straight-line Python, which takes a tenth of the time.

The test that is written is only sufficient. A call that fails it gets the contract's full check.
"""

from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import Any

import numpy as np

from tenfuse.runtime import contracts
from tenfuse.runtime.contracts import Call, Contract, Description
from tenfuse.runtime.host import HostFunction
from tenfuse.runtime.program import HostArray

_KINDS: list[type] = [bool, int, float, complex]
_KINDS += [np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + "efdFD"]
_NUMBERS = {f"{kind.__module__}.{kind.__name__}": kind for kind in _KINDS}


class _UnusualError(Exception):
    """The contract describes something that only its full check knows."""


def quick(
    contract: Contract,
    call: Call,
    operands: Sequence[HostArray],
    keep: Callable[[list[Any]], object] = lambda objects: None,
) -> HostFunction | None:
    """`contract.fulfil` as a function of the arrays, if it can be written. `keep` gets objects."""
    if contract.capacity:
        return None
    try:
        return _Writer(contract, operands).function(call, keep)
    except _UnusualError:
        return None


class _Writer:
    """The operands are `a0`, `a1`..., and the callee gets them as `b0`, `b1`..."""

    def __init__(self, contract: Contract, operands: Sequence[HostArray]) -> None:
        self.contract, self.operands = contract, operands[: len(contract.strides)]
        self.count = len(operands)
        self.names: dict[str, Any] = {"np": np, "contracts": contracts, "contract": contract}
        self.names |= {"ndarray": np.ndarray, "may_share": np.may_share_memory}
        self.tests: list[str] = []
        self.outputs: list[str] = []
        self.held: list[str] = []
        self.objects: list[str] = []
        self.arrays: list[str] = []  # The results so far that are arrays.
        self.sizes = [
            size
            for k, x in enumerate(self.operands)
            for size in [f"b{k}.shape[{axis}]" for axis in range(x.rank)]
            or [f"int(b{k})"] * (x.dtype.kind in "iu")
        ]

    def function(self, call: Call, keep: Callable[[list[Any]], object]) -> HostFunction:
        contract, positions = self.contract, range(len(self.operands))
        self._result("result", iter(contract.descriptions))
        unwritten = () if contract.is_pure else set(positions).difference(contract.written)
        self.tests += [f"not contracts.differ(b{k}, a{k})" for k in unwritten]
        self.outputs += [f"b{k:d}" for k in contract.written]
        parameters = "".join(f"a{k}, " for k in range(self.count))
        given = "".join(f"b{k}, " for k in positions)
        lines = [
            f"def run({parameters}):",
            *(f" {line}" for k in positions for line in self._lay_out(k)),
            f" result = call([{given}])",
            f" if {' and '.join(self.tests)}:",
            *[f"  keep([{', '.join(self.objects)}])"] * bool(self.objects),
            *[f"  contracts.hold([{', '.join(self.held)}])"] * bool(self.held),
            f"  return [{', '.join(self.outputs)}]",
            f" outputs, objects = contract.accept(result, [{given}], [{parameters}])",
            " keep(objects)",
            " return outputs",
        ]
        names: dict[str, Any] = self.names | {"call": call, "keep": keep}
        exec("\n".join(lines), names)
        run: HostFunction = names["run"]
        return run

    def _named(self, value: Any) -> str:
        self.names[name := f"constant{len(self.names)}"] = value
        return name

    def _lay_out(self, k: int) -> Iterator[str]:
        contract, steps = self.contract, self.contract.strides[k]
        general = f"contract.laid_out(a{k}, {k})"
        if k in contract.read_only and not contract.is_pure:
            yield f"b{k} = {general}"
            return
        strides = tuple(step * self.operands[k].dtype.itemsize for step in steps)
        tests = [f"a{k}.strides == {self._named(strides)}"] if steps else []
        if self.operands[k].rank and not (steps and contract.is_pure):
            tests.append(f"a{k}.flags.c_contiguous")
        usual = f"a{k}" if contract.is_pure else f"a{k}.copy()"
        yield f"b{k} = {usual}" + (f" if {' and '.join(tests)} else {general}" if tests else "")

    def _result(self, expression: str, descriptions: Iterator[Description]) -> None:
        name = f"r{len(self.tests)}"
        kind_of = f"type({name} := {expression})"
        match next(descriptions):
            case ["container", str(kind), int(length)]:
                is_sequence = (
                    f"isinstance({name}, tuple)" if kind != "list" else f"type({name}) is list"
                )
                self.tests += [f"{kind_of}.__name__ == {kind!r}", is_sequence]
                self.tests.append(f"len({name}) == {length}")
                for k in range(length):
                    self._result(f"{name}[{k}]", descriptions)
            case ["array", *_] as description:
                self.tests.append(f"{kind_of} is ndarray")
                self._array(name, description)
            case ["operand", int(position)]:
                self.tests.append(f"{expression} is b{position}")
            case ["value", "builtins.NoneType"]:
                self.tests.append(f"{kind_of} is {self._named(NoneType)}")
            case ["value", kind] if kind in _NUMBERS:
                self.tests.append(f"{kind_of} is {self._named(_NUMBERS[kind])}")
                if _NUMBERS[kind] is int:
                    self.tests.append(f"-2**63 <= {name} < 2**63")
                boxing = {int: "np.int64", bool: "np.bool_"}.get(_NUMBERS[kind], "")
                self.outputs.append(f"{boxing}({name})")
            case ["value", str(kind)] if kind.startswith("scipy.") and ".sparse." not in kind:
                path = self._named(tuple(kind.rsplit(".", 1)))
                self.tests.append(f"({kind_of}.__module__, type({name}).__name__) == {path}")
                self.objects.append(name)
            case ["container", "dict", list(keys)]:
                self.tests.append(
                    f"{kind_of} is dict and [*map(repr, {name})] == {self._named(keys)}"
                )
                for k in range(len(keys)):
                    self._result(f"[*{name}.values()][{k}]", descriptions)
            case _:
                raise _UnusualError

    def _array(self, name: str, description: Description) -> None:
        _, dtype, shape, _, writeable = description
        if not (orders := contracts.orders_of(description)):
            raise _UnusualError
        found = [f"{name}.shape[{axis}]" for axis in range(len(shape))]
        extents = "".join(
            f"{own if n is None else self.sizes[n[0]] if type(n) is list else int(n)}, "
            for n, own in zip(shape, found)
        )
        self.tests += [
            f"{name}.dtype is {self._named(np.dtype(dtype))}",
            f"{name}.ndim == {len(shape)} and " * (None in shape) + f"{name}.shape == ({extents})",
            f"(flags := {name}.flags).{'c' if None in orders else 'f'}_contiguous",
            f"flags.writeable is {bool(writeable)}",
            *(f"not may_share({name}, {other})" for other in self.arrays),
        ]
        for k in range(len(self.operands)):
            is_apart = f"({name}.base is None or not may_share({name}, b{k}))"
            self.tests.append(f"{name} is not b{k} and {is_apart}")
        self.arrays.append(name)
        if None in shape:
            self.held.append(name)
            self.outputs += [f"np.int64({own})" for n, own in zip(shape, found) if n is None]
        else:
            self.outputs.append(name)
