"""The parameters and results of a program that is built ahead of time, for every front end.

Examples become parameters, and what the program returns becomes flat results. The engine's
`Convention` says how both nest.
"""

from __future__ import annotations

import copy
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, SupportsFloat, SupportsInt

import numpy as np
from numpy.typing import NDArray

from tenfuse import pytree
from tenfuse.backends.python import EntryPoint, to_source
from tenfuse.capturing.sharing import bases_of
from tenfuse.decompositions.basics import as_array, as_dtype
from tenfuse.errors import UnsupportedError
from tenfuse.ir.dtypes import DType
from tenfuse.ir.graph import ArrayType, Graph, Value
from tenfuse.ir.indexing import IndexMap, index_of, packed_strides
from tenfuse.ir.sizes import Shape, Size
from tenfuse.runtime.convention import Convention, Tree, tree_of
from tenfuse.runtime.program import strides_of
from tenfuse.runtime.sizing import Dim
from tenfuse.tracing.array import FakeArray, FakeScalar
from tenfuse.tracing.layout import is_packed
from tenfuse.tracing.number import FakeNumber
from tenfuse.tracing.placeholder import DimSymbol, as_dim, shown, usual_shape
from tenfuse.tracing.storage import Storage


class Results(NamedTuple):
    """What a program returns, flat. With no `tree`, the engine returns them as they are."""

    arrays: Sequence[FakeArray]
    names: Sequence[str] = ()
    tree: Tree | None = None


@dataclass(eq=False)
class ProgramGraph(Graph):
    """A graph that knows how it is called. `state` has what its hidden parameters hold at first."""

    convention: Convention = field(default_factory=Convention, repr=False)
    inputs: Sequence[FakeArray] = field(default=(), repr=False)
    returned: Results = field(default=Results(()), repr=False)
    state: Sequence[NDArray[Any]] = field(default=(), repr=False)

    def source(self) -> str:
        """Runnable NumPy. Its last function takes the parameters and returns the results."""
        is_single = len(self.results) == 1 and self.convention.nested([self], False) is self
        return to_source(self, EntryPoint(pack=itemgetter(0)) if is_single else None)


@dataclass(eq=False)
class ProgramSignature:
    """Makes a program's parameters, with no need of a trace.

    The program sees its inputs in C order, unless `follows_examples` gives them the examples'
    strides.
    """

    sizes: Mapping[str, int] | None = None  # Fixed sizes that replace the `Dim`s, by name.
    follows_examples: bool = False

    def __post_init__(self) -> None:
        self.inputs: list[FakeArray] = []
        self.examples: list[Any] = []  # Each input's example, if `arguments` made the inputs.
        self.parameters: list[Value] = []
        self.hidden: dict[Value, Storage] = {}  # The parameters for state that it has written.
        self._symbols: dict[str, DimSymbol] = {}
        self._trees: list[Any] | None = None

    @property
    def dims(self) -> list[Dim]:
        return [symbol.dim for symbol in self._symbols.values()]

    def parameter(
        self, name: str, dtype: DType, shape: Sequence[int | Dim], strides: Shape | None = None
    ) -> FakeArray:
        """The next input. It is in C order, and `strides` are only what the program sees."""
        usual = usual_shape(dtype, shape)
        extents = tuple(map(self._size, shape, usual))
        self.parameters.append(Value(ArrayType(dtype, extents), name=name))
        storage = Storage(self.parameters[-1], strides or packed_strides(extents))
        self.inputs.append(FakeArray(storage, IndexMap(extents, index_of(extents))))
        return self.inputs[-1]

    def _size(self, size: int | Dim, usual: int) -> Size:
        if not isinstance(size, Dim):
            return size
        if size.min == size.max:
            return size.min
        if self.sizes is not None:
            return self.sizes[size.name]
        symbol = self._symbols.setdefault(size.name, DimSymbol(size, usual))
        if symbol.dim != size:
            ranges = " and ".join(
                dim.range + (f", typically {dim.typical}" if dim.typical is not None else "")
                for dim in (symbol.dim, size)
            )
            raise ValueError(f"two Dims are called {size}, with the ranges {ranges}")
        return symbol.expr

    def arguments(
        self, function: Any, args: Sequence[Any], named: Mapping[str, Any], floats: bool = False
    ) -> Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]]:
        """Makes an input of each array in a call's examples, and with `floats` of each float.

        Returns a function from proxies for the inputs to a fresh copy of the call's arguments.
        """

        def declared(value: Any, path: str) -> Tree | None:
            is_float = floats and isinstance(value, float | complex | np.floating)
            if not (is_float or is_array(value)):
                return None
            strides = unusual_strides(value) if self.follows_examples else None
            self.parameter(path, *type_of(np.asarray(value) if is_float else value), strides)
            self.examples.append(value)
            return ["array", len(self.inputs) - 1]

        given = [*zip(input_names(function, len(args)), args), *named.items()]
        trees = self._trees = [[name, tree_of(value, name, declared)] for name, value in given]

        def called_with(inputs: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
            values = [
                _with_inputs(value, tree, inputs) for (_, value), (_, tree) in zip(given, trees)
            ]
            return values[: len(args)], dict(zip(named, values[len(args) :]))

        return called_with

    def storages(self) -> dict[Value, Storage]:
        """The memory of each parameter."""
        return {p: array.storage for p, array in zip(self.parameters, self.inputs)} | self.hidden

    def writes(self) -> dict[Value, Value]:
        """What each parameter that has been written holds now."""
        return {p: each.value for p, each in self.storages().items() if each.value is not p}

    def restore(self, writes: Mapping[Value, Value]) -> None:
        """Undoes all writes to the parameters but these."""
        for parameter, storage in self.storages().items():
            storage.value = writes.get(parameter, parameter)

    def finish(self, graph: Graph, results: Results) -> ProgramGraph:
        """The whole program, given the graph of the trace, which must still be active."""
        values = [array.value for array in results.arrays]
        writes = self.writes()
        convention = Convention(self._trees, results.tree, *sized_axes(self.parameters))
        convention.shared.extend(bases_of(self.inputs, results.arrays))
        parameters, nodes = list(self.parameters), list(graph.nodes)
        return ProgramGraph(parameters, nodes, values, writes, convention, self.inputs, results)


def sized_axes(parameters: Sequence[Value]) -> tuple[list[Dim], list[list[int]]]:
    """A `Convention`'s `dims` and `axes`, for parameters that a signature has made."""
    dims: dict[Dim, int] = {}
    axes = [
        [position, axis, dims.setdefault(dim, len(dims))]
        for position, parameter in enumerate(parameters)
        for axis, dim in enumerate(map(shown, parameter.shape))
        if isinstance(dim, Dim)
    ]
    return list(dims), axes


def is_array(value: Any) -> bool:
    return isinstance(value, FakeArray | np.ndarray) or hasattr(value, "__dlpack__")


def type_of(example: Any) -> tuple[DType, tuple[int | Dim, ...]]:
    """The dtype and shape of an array, a tensor or a fake."""
    if isinstance(example, FakeArray):
        return example.dtype, tuple(map(as_dim, example.extents))
    if isinstance(example, np.ma.MaskedArray):
        raise TypeError("an example is a masked array, whose mask would be ignored")
    return dtype_named(example.dtype), tuple(example.shape)


def unusual_strides(example: Any) -> Shape | None:
    """An example's strides in elements, unless it is in C order."""
    if isinstance(example, FakeArray):
        is_usual = not example.is_fixed or example.is_packed("C")
        return None if is_usual else example.steps
    if not hasattr(example, "strides") and not hasattr(example, "stride"):
        return None
    strides = strides_of(example)
    return None if is_packed(tuple(example.shape), strides) else strides


def dtype_named(dtype: Any) -> DType:
    """NumPy's dtype for one of its own or of PyTorch's."""
    if (torch := sys.modules.get("torch")) and isinstance(dtype, torch.dtype):
        try:
            dtype = np.dtype(str(dtype).removeprefix("torch."))
        except TypeError:
            raise UnsupportedError(f"tensors of {dtype} are not supported") from None
    return as_dtype(dtype)


def flatten_results(
    result: Any, as_fake: Callable[[Any], Any] = lambda value: value, numbers: bool = False
) -> Results:
    """Takes apart what a program returned. `as_fake` converts its library's arrays and numbers.

    With `numbers`, even those that are constant are results, since another capture's may differ.
    """
    arrays: list[FakeArray] = []
    names: list[str] = []

    def leaf(value: Any, path: str) -> Tree | None:
        value = as_fake(value)
        if (
            type(value) is complex
            or isinstance(value, FakeNumber)
            or (numbers and type(value) in (bool, int, float))
        ):
            kind = "number"
        elif isinstance(value, FakeScalar | np.generic):
            kind = "scalar"
        elif isinstance(value, FakeArray | np.ndarray):
            kind = "array"
        else:
            return None
        names.append(path if path[:1] not in ("", "[") else f"output{len(arrays)}")
        arrays.append(as_array(value))
        return [kind, len(arrays) - 1]

    return Results(arrays, names, tree_of(result, "", leaf, is_result=True))


def warn_of_lost_stores(lost: Sequence[str]) -> None:
    """`lost` has the paths of arrays that a program stores in its arguments but does not return."""
    if lost:
        warnings.warn(
            f"the program assigns to {lost[0]}, which the engine's caller will not see; "
            "return the new array, or write into the old one",
            stacklevel=1,
        )


def _is_leaf(value: Any) -> bool:
    # A symbolic number is an object whose attributes lead to all of its trace.
    return is_array(value) or isinstance(value, SupportsInt | SupportsFloat)


_ARGUMENTS = pytree.OBJECTS.until(_is_leaf)


def arrays_in(items: Mapping[str, Any]) -> dict[str, Any]:
    """Each array among the `items` or inside them, by its path."""
    return {
        path: leaf
        for name, item in items.items()
        for path, leaf in pytree.leaves_with_path(_ARGUMENTS, item, name)
        if is_array(leaf)
    }


def containers_in(value: Any) -> dict[int, Any]:
    """`value` and each container inside it, by their ids."""
    return {id(container): container for container in _ARGUMENTS.containers(value)}


def positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def input_names(function: Any, count: int) -> list[str]:
    names = positional_names(function)
    return [*names[:count], *(f"input{n}" for n in range(len(names), count))]


def _with_inputs(value: Any, tree: Tree, inputs: Sequence[Any]) -> Any:
    """A copy of `value`, which a program may change, with `inputs` for its arrays."""
    kind, contents = tree
    if kind == "array":
        return inputs[contents]
    parts = pytree.OBJECTS.children(value)
    if parts is None or not isinstance(contents, list):
        return _deep_copy(value) if parts else value
    node, children = parts
    trees = contents if kind in ("tuple", "list") else [child for _, child in contents]
    return node.rebuild([_with_inputs(child, tree, inputs) for child, tree in zip(children, trees)])


def _deep_copy(value: Any) -> Any:
    """Copies an object with no arrays, such as an empty cache, since the program may fill it."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value
