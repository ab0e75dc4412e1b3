"""A function's graph and its NumPy text, with all but its arguments taken as constants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tenfuse.backends.python import EntryPoint, to_source
from tenfuse.capturing.signature import positional_names
from tenfuse.driver.pipeline import tidy
from tenfuse.errors import UnsupportedError
from tenfuse.frontends.numpy.jit.attempts import fixing_numbers_if_needed
from tenfuse.frontends.numpy.jit.capture import CaptureAttempt, capture_call
from tenfuse.frontends.numpy.values.containers import DICTS, leaves, map_leaves, split_container
from tenfuse.frontends.numpy.values.libraries import unwrapped
from tenfuse.frontends.numpy.values.plan import CapturePlan
from tenfuse.frontends.numpy.values.proxies import DeferredString, type_of
from tenfuse.ir.graph import Graph
from tenfuse.tracing.array import FakeArray
from tenfuse.tracing.operand import Fake
from tenfuse.tracing.wrapper import ArrayWrapper
from tenfuse.transforms.autodiff.lifting import keeping_loops


@dataclass(eq=False)
class CapturedGraph(Graph):
    """A graph that knows the call that it came from."""

    call: CaptureAttempt | None = field(default=None, repr=False)
    name: str = "program"
    signature: tuple[str, ...] = ()

    def source(self) -> str:
        """The graph as runnable NumPy, whose last function takes the captured arguments."""
        return self.printed(self)

    def printed(self, graph: Graph) -> str:
        assert self.call
        result, inputs = self.call.result, self.call.context.inputs
        paths = tuple(entry.source.path for entry in self.call.inputs)
        direct = paths == self.signature

        def pack(results: Any) -> str:
            return _as_source(result, iter(results))

        text = to_source(graph, EntryPoint(self.name if direct else f"{self.name}_arrays", pack))
        if direct:
            return text
        kernel = text.rpartition("\ndef ")[2].partition("(")[0]
        lines = [f"def {self.name}({', '.join(self.signature)}):"]
        for path, value in inputs.fixed_arguments.items():
            problem = f"this source is for {path} = {value}"
            lines += [f"if {path} != {value}:", f"    raise ValueError({problem!r})"]
        return text + "\n\n" + "\n    ".join([*lines, f"return {kernel}({', '.join(paths)})\n"])


def _as_source(value: Any, results: Iterator[str]) -> str:
    if isinstance(value, Fake):
        return next(results)
    if isinstance(value, np.generic | float):
        number = (
            f"float({str(value)!r})" if not np.isfinite(value) else repr(np.asarray(value).item())
        )
        return number if type(value) is float else f"np.{type(value).__name__}({number})"
    if isinstance(value, ArrayWrapper | DeferredString) or not (parts := split_container(value)):
        if isinstance(value, int | complex | str | bytes | None):
            return repr(value)
        raise UnsupportedError(f"a {type_of(value).__name__} as a result has no NumPy source")
    (kind, size, keys), items = parts[0], [_as_source(item, results) for item in parts[1]]
    if kind in DICTS or isinstance(keys, tuple):
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(keys, items)) + "}"
    if kind is list:
        return f"[{', '.join(items)}]"
    return f"({items[0]},)" if size == 1 else f"({', '.join(items)})"


def capture(program: Any, /, *examples: Any, **named: Any) -> CapturedGraph:
    """The typed graph of `program` for arguments like `examples`, before any optimisation.

    Examples may be fakes. Its parameters are the arrays and floats among the arguments, which are
    taken not to overlap; its results are the arrays and numbers in what `program` returns.
    """
    program = unwrapped(program)
    args, kwargs = examples, named
    if any(isinstance(leaf, FakeArray) for leaf in leaves((args, kwargs))):
        args, kwargs = map_leaves(_real, (args, kwargs))
    attempt = partial(capture_call, program, args, kwargs)
    captured = fixing_numbers_if_needed(attempt, CapturePlan(frozen=True))
    if captured.error:
        raise captured.explained(program)
    name, names = getattr(program, "__name__", ""), positional_names(program)[: len(args)]
    rest = ["*args"] if len(names) < len(args) else []
    signature = (*names, *rest, *kwargs)
    name = name if name.isidentifier() else "program"
    return CapturedGraph(**vars(captured.graph), call=captured, name=name, signature=signature)


def _real(example: Any) -> Any:
    """An array of a fake's type. Its pages are never touched, so they take no memory."""
    return np.empty(example.shape, example.dtype) if isinstance(example, FakeArray) else example


def source_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    with keeping_loops():
        graph = capture(function, *args, **kwargs)
    return graph.printed(tidy(graph))
