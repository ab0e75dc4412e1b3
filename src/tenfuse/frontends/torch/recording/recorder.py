"""Records each ATen operator that runs on fake tensors as NumPy calls on fake arrays.

PyTorch's fake tensors say what an operator returns: dtype, layout, and whose storage. So a view
needs no rule here, and any other operator needs only its values, from the first of: its rule in
the table; its functional form, if it works in place or has `out=`; a borrowed decomposition.
Failing all three, it is noted as missing and left to the subclass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from tenfuse.decompositions.registry import Borrowed
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.recording.eager_strides import copied_in, eager_order, laid_out
from tenfuse.frontends.torch.recording.fake_propagation import propagate
from tenfuse.frontends.torch.recording.storages import StorageMap
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.exchange import to_array
from tenfuse.frontends.torch.tensors.layout import TensorLayout
from tenfuse.frontends.torch.tensors.schemas import (
    OpCall,
    OpCallMode,
    for_each,
    functional_form,
    has_functional_overload,
    is_always_composite,
    is_composite,
    is_empty,
    is_view,
    returns_written,
    tensors_in,
)
from tenfuse.ir.graph import SourceLine
from tenfuse.pytree import SEQUENCES
from tenfuse.tracing.dispatch import lookup
from tenfuse.tracing.trace import current_trace

aten = torch.ops.aten

# PyTorch has already accepted the call, so from a decomposition these mean a gap in it.
_RULE_ERRORS = (UnsupportedError, TypeError, ValueError, RuntimeError, AssertionError)
# In C++ these composites read a tensor's memory. Their Python versions ask for each number.
_READ_DATA = (aten.tensor_split.tensor_indices_or_sections,)


class MissingOp(NamedTuple):
    operator: str
    source: SourceLine | None
    reason: str


def describe_missing(missing: Sequence[MissingOp]) -> str:
    """Each operator once, with the places that use it."""
    uses: dict[tuple[str, str], dict[str, None]] = {}
    for operator, source, reason in missing:
        uses.setdefault((operator, reason), {}).update({str(source): None} if source else {})
    entries = []
    for (operator, reason), places in uses.items():
        where = f" at {' and '.join(places)}" if places else ""
        why = f" ({reason})" if reason else ""
        entries.append(operator + where + why)
    return "tenfuse cannot compile " + ", ".join(entries)


class NeedsStorages(BaseException):
    """The graph can see the memory around an input, so it must be given whole storages.

    As it is no error of the program's, nothing that catches those sees it.
    """


class _NoRule(UnsupportedError):
    pass


class Recorder(OpCallMode):
    supports_higher_order_operators = True  # Such operators should get our error, not PyTorch's.

    def __init__(self, memory: StorageMap) -> None:
        super().__init__()
        self.memory = memory
        self.keeps_traced_strides = False  # Set if the graph's views were chosen by traced strides.
        self.missing: list[MissingOp] = []
        self.devices: set[torch.device] = set()
        self._unfinished: list[OpOverload] = []

    def dispatch(self, call: OpCall) -> Any:
        op = call.op
        if not isinstance(op, OpOverload):
            raise UnsupportedError(f"the higher-order operator {op} is not supported")
        if op.namespace in ("prim", "profiler"):
            return call.run()
        if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return self._lift(call)
        if op._opname.startswith("as_strided") and self.memory.is_partial(call.args[0]):
            raise NeedsStorages
        if is_view(op):
            return propagate(call)
        if is_composite(op) and not _composite_rule(op):
            with self:
                returned = self._composite(call)
                order = eager_order(call, returned) if self._follows_eager else None
                return returned if order is None else copied_in(order, returned)

        written = call.written()
        layouts = [TensorLayout.of(tensor) for tensor in written]
        returned = propagate(call)
        if returns_written(op):  # Not all of PyTorch's fake rules do.
            returned = written[0] if len(written) == 1 else tuple(written)
        returned = SEQUENCES.map(lambda x: self._unshared(x, written), returned)
        returned = laid_out(call, returned) if self._follows_eager else returned
        fresh = [t for t in tensors_in(returned) if not any(t is w for w in written)]
        self.devices.update(tensor.device for tensor in fresh)
        for tensor, layout in zip(written, layouts):
            if TensorLayout.of(tensor).shape != layout.shape and self.memory.find(tensor) is None:
                self.memory.define(tensor, 0)  # An empty `out=` tensor has been resized.
        if returned is not None and all(map(is_empty, (*fresh, *written))):
            return returned  # The result is empty, or only answers a question about metadata.
        for tensor, contents in zip(fresh, self._lower_or_call(call, returned, fresh), strict=True):
            self._define(tensor, contents)
        return returned

    def _composite(self, call: OpCall) -> Any:
        is_symbolic = call.is_symbolic()
        if is_symbolic and "upsample" in call.op._opname and call.op._overloadname == "vec":
            return call.run(partial(_resized, call.op))
        if call.op in _READ_DATA or is_symbolic:
            return call.run(call.op.decompose)
        # Not `op.decompose`, which prefers Python versions that copy where eager aliases.
        return call.run(partial(call.op._op_dk, DispatchKey.CompositeImplicitAutograd))

    @property
    def _follows_eager(self) -> bool:
        """Whether results get eager's strides. A decomposition may view fake tensors' own."""
        return not (self._unfinished or self.keeps_traced_strides)

    def _define(self, tensor: torch.Tensor, contents: Any) -> None:
        self.memory.define(tensor, contents)

    def _lift(self, call: OpCall) -> Any:
        """`torch.tensor(...)` makes a real tensor, and hands it over here."""
        (given,) = call.args
        result = call.run()
        if self.memory.find(result) is None:
            with _disable_current_modes():
                real = None if isinstance(given, FakeTensor) else to_array(given)
            self.memory.define(result, self.memory.read(given) if real is None else real)
        return result

    def _unshared(self, result: Any, written: list[torch.Tensor]) -> Any:
        """Some of PyTorch's fake rules return an operand where the real operator copies."""
        if isinstance(result, torch.Tensor) and not any(result is w for w in written):
            return result if self.memory.find(result) is None else torch.empty_like(result)
        return result

    def _lower_or_call(
        self, call: OpCall, returned: Any, fresh: list[torch.Tensor]
    ) -> Sequence[Any]:
        bindings = filter(None, map(self.memory.find, call.tensors()))
        before = [(binding.storage, binding.storage.value) for binding in bindings]
        self._unfinished.append(call.op)
        try:
            return self._lower(call, returned, fresh)
        except _RULE_ERRORS as error:
            if len(self._unfinished) > 1:
                raise  # It is the user's own operator that is missing.
            for storage, value in before:
                storage.value = value
            reason = "" if isinstance(error, _NoRule) else str(error)
            self.missing.append(MissingOp(str(call.op), current_trace().locate(), reason))
            return self._call_missing(call, fresh)
        finally:
            self._unfinished.pop()

    def _call_missing(self, call: OpCall, fresh: list[torch.Tensor]) -> Sequence[Any]:
        """The contents of the `fresh` results of the operator that was last noted as missing."""
        raise NotImplementedError

    def _lower(self, call: OpCall, returned: Any, fresh: list[torch.Tensor]) -> Sequence[Any]:
        """Makes the call's writes, and returns the contents of its `fresh` results."""
        op, written = call.op, call.written()
        if (rule := _rule(op)) and not isinstance(rule, Borrowed):
            results = call.mapped(self._operand).run(rule)
            if results is None:  # The rule only checks, or has made the writes itself.
                return []
            if isinstance(results, tuple | list):
                # PyTorch leaves out the gradients that nobody wants.
                slots = returned if fresh else written
                results = [r for r, slot in zip(results, slots, strict=True) if slot is not None]
            else:
                results = [results]
        elif functional := functional_form(call):
            results = self._record(functional)
        else:
            results = self._record(self._in_other_operators(call, fresh))
            return results if fresh else []  # With no results, it has made the writes.
        if fresh:
            return results
        for tensor, contents in zip(written, results, strict=True):
            self.memory.write(tensor, contents)
        return []

    def _record(self, function: Callable[[], Any]) -> list[Any]:
        with self:
            results = function()
        if results is NotImplemented:
            raise _NoRule
        return [self.memory.read(tensor) for tensor in tensors_in(results)]

    def _in_other_operators(self, call: OpCall, fresh: list[torch.Tensor]) -> Callable[[], Any]:
        op = call.op
        if op._opname.startswith("_foreach_"):
            return partial(for_each, call)
        if op._opname == "logspace" and not all(t.is_floating_point() for t in fresh):
            raise _NoRule  # PyTorch's decomposition rounds integers otherwise than its kernel does.
        # Many decompositions lead to a `prims` operator that leads back to the missing one.
        if self._unfinished.count(op) > 2:
            raise _NoRule
        if op.namespace == "prims" and hasattr(op, "impl_aten"):
            return partial(call.run, op.impl_aten)
        if borrowed := _rule(op):
            return partial(call.run, borrowed)
        raise _NoRule

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            return self.memory.read(argument)
        if isinstance(argument, torch.dtype):
            return numpy_dtype(argument)
        return argument


def _resized(op: OpOverload, x: torch.Tensor, sizes: Any, *settings: Any) -> Any:
    """Takes a resizing apart as PyTorch's C++ does. Its Python gathers, with checks."""
    *options, scales = settings
    sizes = upsample_compute_output_size(x.shape, sizes, scales)  # type: ignore[no-untyped-call]
    return op.overloadpacket.default(x, sizes, *options, *(scales or ()))


def _rule(op: OpOverload) -> Callable[..., Any] | None:
    """A name with no overload stands for the overloads that write nothing, if there are such."""
    is_derived = op._schema.is_mutable and has_functional_overload(op)
    return current_trace().decompositions.get(str(op)) if is_derived else lookup(str(op))


def _composite_rule(op: OpOverload) -> bool:
    """Whether the table has a rule that is meant for this composite, which then stays whole."""
    is_named = str(op) in current_trace().decompositions
    return is_named or (_rule(op) is not None and is_always_composite(op))
