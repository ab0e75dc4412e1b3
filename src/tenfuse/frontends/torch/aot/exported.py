"""`ExportedProgram`s, and the `.pt2` files that hold them."""

from __future__ import annotations

import inspect
import logging
import math
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from tenfuse.capturing.signature import ProgramGraph, ProgramSignature
from tenfuse.decompositions import Table
from tenfuse.decompositions.extents import require
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.torch.aot import programs
from tenfuse.frontends.torch.recording.fx_interpreter import FxInterpreter
from tenfuse.frontends.torch.tensors.dtypes import numpy_dtype
from tenfuse.frontends.torch.tensors.layout import size_of
from tenfuse.ir.graph import ArrayType, Value
from tenfuse.ir.sizes import Size
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.number import number
from tenfuse.tracing.placeholder import DimSymbol, Placeholder


def load(path: Path) -> ExportedProgram:
    """Like `torch.export.load`, this may unpickle: open only files that you trust."""
    with path.open("rb") as file:
        start = file.read(4)
    if start != b"PK\x03\x04":
        cause = "not a zip archive" if start else "empty"
        raise ValueError(f"{path} is not a .pt2 file: it is {cause}")
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
            if damaged := archive.testzip():
                raise ValueError(f"{path} is damaged: the checksum of {damaged} is wrong")
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is truncated or damaged: its zip directory is missing") from None
    if names.isdisjoint({"archive_format", "serialized_exported_program.json"}):
        maker = "torch.save or torch.jit.save" if "data.pkl" in names else "something else"
        raise ValueError(f"{path} was written by {maker}, not by torch.export.save")
    log = logging.getLogger("torch.export")  # PyTorch logs the cause, and raises without it.
    causes: list[Any] = []

    def note(record: logging.LogRecord) -> bool:
        causes.append(record.exc_info[1] if record.exc_info else record.getMessage())
        return False

    log.addFilter(note)
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise ValueError(f"PyTorch cannot read {path}: {(*causes, error)[0]}") from error
    finally:
        log.removeFilter(note)


def capture(
    exported: ExportedProgram,
    args: Sequence[Any],
    named: Mapping[str, Any],
    table: Table,
    signature: ProgramSignature,
) -> ProgramGraph:
    """With no examples, the inputs have the sizes and ranges that were exported."""
    program = _ExportedFunction(exported)
    if not (args or named):
        args, named = program.examples()
    return programs.capture(program, args, named, table, signature)


class _ExportedFunction(FxInterpreter):
    """The exported graph as a function of the original arguments."""

    def __init__(self, exported: ExportedProgram) -> None:
        super().__init__(exported.graph_module)
        self._exported, self._specs = exported, exported.graph_signature.input_specs
        placeholders = zip(exported.graph.find_nodes(op="placeholder"), self._specs)
        self._given = [node for node, spec in placeholders if spec.kind == InputKind.USER_INPUT]
        self._tree = exported.call_spec.in_spec
        args, self._keywords = self.examples()
        names = exported.module_call_graph[0].signature.forward_arg_names or ()
        names = [*names[: len(args)], *(f"input{n}" for n in range(len(names), len(args)))]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in (*names, *self._keywords)]
        self.__signature__ = inspect.Signature(parameters)

    def examples(self) -> tuple[Any, Any]:
        return pytree.tree_unflatten(map(self._example, self._given), self._tree)  # type: ignore[no-any-return]

    def _example(self, node: fx.Node) -> Any:
        value = node.meta["val"]
        if isinstance(value, torch.SymInt):
            raise UnsupportedError(f"the exported input {node.name} is an int that may vary")
        if not isinstance(value, torch.Tensor):
            return value
        shape = tuple(map(self._size, value.shape))
        return Placeholder.holding(Value(ArrayType(numpy_dtype(value.dtype), shape)))

    def _size(self, size: Any) -> Size:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        expr = size.node.expr
        limits = self._exported.range_constraints.get(expr) or size.node.shape_env.bound_sympy(expr)
        # PyTorch traces with sizes of at least 2, and runs the result on 0 and 1 too.
        low, high = int(limits.lower), float(limits.upper)
        dim = Dim(str(expr), low if low > 2 else 1, None if math.isinf(high) else int(high))
        return DimSymbol(dim).expr

    def __call__(self, *args: Any, **named: Any) -> Any:
        exported = self._exported
        bound = list(self.__signature__.bind(*args, **named).arguments.values())
        count = len(bound) - len(self._keywords)
        keywords = dict(zip(self._keywords, bound[count:]))
        given = self._tree.flatten_up_to((tuple(bound[:count]), keywords))
        self._require_exported(given)
        held, remaining = {**exported.state_dict, **exported.constants}, iter(given)
        inputs = [held[spec.target] if spec.target else next(remaining) for spec in self._specs]
        outputs, returned = self.run(*inputs, enable_io_processing=False), []
        targets = {spec.target or spec.arg.name: x for spec, x in zip(self._specs, inputs)}
        for spec, output in zip(exported.graph_signature.output_specs, outputs):
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(output)
            else:
                targets[spec.target].copy_(output)
        return pytree.tree_unflatten(returned, exported.call_spec.out_spec)

    def _require_exported(self, given: Sequence[Any]) -> None:
        """The graph is right only for inputs like those that it was exported for."""
        sizes: dict[Any, Any] = {}
        roots: dict[Any, Any] = {}
        for node, value in zip(self._given, given):
            exported = node.meta["val"]
            if not isinstance(exported, torch.Tensor):
                if value != exported:
                    raise ValueError(f"{node.name} was exported as {exported!r}, not {value!r}")
                continue
            problem = (
                f"{node.name} was exported as {exported.dtype} of shape {tuple(exported.shape)}"
            )
            if (value.dtype, value.ndim) != (exported.dtype, exported.ndim):
                raise ValueError(f"{problem}, but is {value.dtype} of shape {tuple(value.shape)}")
            for size, wanted in zip(value.shape, map(self._size, exported.shape)):
                low, high = (wanted, wanted) if isinstance(wanted, int) else wanted.interval
                for holds in (size >= low, math.isinf(high) or size <= high):
                    torch._check_value(holds, lambda: f"{problem}, but has a size of {size}")  # type: ignore[no-untyped-call]  # noqa: B023
                torch._check_value(size == sizes.setdefault(wanted, size), lambda: problem)  # type: ignore[no-untyped-call]  # noqa: B023
            for size, traced in zip(value.shape, exported.shape):
                if isinstance(traced, torch.SymInt) and not traced.node.expr.is_number:
                    _require_derived(size, traced.node.expr, roots, problem)


def _require_derived(size: Any, formula: Any, roots: dict[Any, Any], problem: str) -> None:
    """Sizes exported as `a * n + b` must all give one whole `n`, which `roots` records."""
    offset, term = formula.as_coeff_Add()
    factor, symbol = term.as_coeff_Mul()
    length = number(size_of(size))
    root, rest = (length - int(offset)) // int(factor), (length - int(offset)) % int(factor)
    fits = (rest == 0) & (root == roots.setdefault(symbol, root))
    require(fits, ValueError, f"{problem}, so its size cannot be {{}} in this call", length)
