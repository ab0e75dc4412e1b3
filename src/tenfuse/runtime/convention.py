"""How a program's own arguments and results, which may nest, map to an engine's flat arrays.

A tree is plain data, `[kind, contents]`:

- "tuple" and "list" hold a list of trees;
- "dict", "namedtuple" and "object" hold a list of `[key, tree]`;
- "array", "scalar" (NumPy's) and "number" (Python's) hold the position of an input or output;
- "value" holds a constant that JSON can hold, and "text" a description of any other.

Only results have these, which keep their types:

- "constant" holds a description under "text", and what `constants.encode` gives under "spelling";
- "instance" holds one `[name of a class, tree]`, whose tree is a "namedtuple" or an "object".
"""

from __future__ import annotations

import json
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from numbers import Number
from reprlib import recursive_repr
from types import SimpleNamespace
from typing import Any, TypeAlias

from tenfuse.pytree import child_path, keyed_children
from tenfuse.runtime import constants, views
from tenfuse.runtime.sizing import Dim
from tenfuse.runtime.views import Base, ResultView

Tree: TypeAlias = list[Any]

_SEQUENCES = {"tuple": tuple, "list": list}
_CONSTANTS = ("value", "text", "constant")
_ABSENT: Any = object()


class ResultDict(dict[Any, Any]):
    """A dict of results that, like `transformers`' outputs, also serves `.name` and `[0]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}, only {list(self)}")
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if type(key) is not int or not all(isinstance(name, str) for name in self):
            raise KeyError(key)
        return list(self.values())[key]


@dataclass(frozen=True)
class Convention:
    """`arguments` has `[name, tree]` for each, in order. With no trees, all is flat.

    Each of `axes` says that an input's axis has a run-time size: `[input, axis, one of dims]`.
    Each of `layouts` says that the program's answer is only for one layout of an input:
    `[input, strides in elements]`, with None for C order. `counters` are for the engine's `State`.
    """

    arguments: list[Any] | None = None
    returns: Tree | None = None
    dims: list[Dim] = field(default_factory=list)
    axes: list[list[int]] = field(default_factory=list)
    shared: list[Base] = field(default_factory=list)
    layouts: list[list[Any]] = field(default_factory=list)
    counters: list[int] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> Convention:
        fields = json.loads(text or "{}")
        dims = [Dim(**dim) for dim in fields.get("dims", ())]
        shared = [
            Base(**base | {"views": [ResultView(**view) for view in base["views"]]})
            for base in fields.get("shared", ())
        ]
        return Convention(**fields | {"dims": dims, "shared": shared})

    def flattened(
        self, names: Sequence[str], args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """A call with the program's own arguments, as one with the inputs called `names`."""
        if self.arguments is None or self.is_flat(names, args, named):
            return args, named
        trees = dict(self.arguments)
        if len(args) > len(trees) or not trees.keys() >= named.keys():
            return args, named
        given = dict(zip(trees, args))
        for name in given.keys() & named.keys():
            raise TypeError(f"input {name!r} was given twice")
        given.update(named)
        found = (pair for name, t in trees.items() for pair in _match(t, given, name, name))
        return (), {names[position]: value for position, value in found}

    def is_flat(self, names: Sequence[str], args: Sequence[Any], named: Mapping[str, Any]) -> bool:
        """Whether a call gives flat inputs. A number in a constant's place is not a later input."""
        if len(args) + len(named) != len(names):
            return False
        if named and named.keys() != set(names[len(args) :]):
            return False
        for x, (_, (kind, _)) in zip(args, self.arguments or ()):
            if kind in _CONSTANTS and isinstance(x, Number):
                return False
        return all(hasattr(x, "dtype") or isinstance(x, Number) for x in (*args, *named.values()))

    def with_views(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The outputs of a call, sharing memory as the program's results do."""
        sizes = {self.dims[dim].name: inputs[n].shape[axis] for n, axis, dim in self.axes}
        return views.shared(self.shared, inputs, outputs, sizes)

    def nested(self, outputs: Sequence[Any], convert: bool = True) -> Any:
        """With `convert`, 0-d outputs become the scalars and numbers that the program returns."""
        if self.returns is None:
            return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        return _unflatten(self.returns, outputs, convert)


def tree_of(
    value: Any,
    path: str,
    leaf: Callable[[Any, str], Tree | None],
    around: tuple[int, ...] = (),
    is_result: bool = False,
) -> Tree:
    """The tree of `value`. `leaf` gives that of an array at a path, and None for anything else."""
    if tree := leaf(value, path):
        return tree
    if constants.is_literal(value):
        return ["value", value]
    parts = None if id(value) in around else keyed_children(value)
    if parts is None:
        return _constant(value, is_result)
    kind, items = parts
    trees = [
        [key, tree_of(item, child_path(path, kind, key), leaf, (*around, id(value)), is_result)]
        for key, item in items
    ]
    if kind == "object" and not any(_holds_arrays(tree) for _, tree in trees):
        return _constant(value, is_result)
    if not all(constants.is_literal(key) for key, _ in trees):
        raise TypeError(f"the keys of {path or 'the result'} must be strings or numbers")
    tree = [kind, [tree for _, tree in trees] if kind in _SEQUENCES else trees]
    return _instance(type(value), tree) if is_result else tree


def _instance(cls: type, tree: Tree) -> Tree:
    is_named_tuple = tree[0] == "namedtuple" and hasattr(cls, "_make")
    if is_named_tuple or (tree[0] == "object" and constants.is_plain_class(cls)):
        with suppress(LookupError):
            return ["instance", [[constants.name_of(cls), tree]]]
    return tree


def _constant(value: Any, is_result: bool) -> Tree:
    if is_result:
        with suppress(LookupError):
            return ["constant", {"text": _text(value), "spelling": constants.encode(value)}]
    return ["text", _text(value)]


@recursive_repr()
def _text(value: Any) -> str:
    """As `repr`, but with all the fields of a plain object, which its own `repr` may hide."""
    cls: Any = type(value)
    parts = keyed_children(value)
    is_plain = cls.__repr__ is object.__repr__ or constants.is_plain_class(cls)
    if not parts or not (is_plain or cls in (tuple, list, dict)):
        return repr(value)
    return f"{cls.__qualname__}({', '.join(f'{key}={_text(item)}' for key, item in parts[1])})"


def _children(tree: Tree) -> list[Any]:
    kind, contents = tree
    if kind in _SEQUENCES:
        return list(enumerate(contents))
    return contents if isinstance(contents, list) else []


def _holds_arrays(tree: Tree) -> bool:
    if isinstance(tree[1], list):
        return any(_holds_arrays(child) for _, child in _children(tree))
    return tree[0] not in _CONSTANTS


def _match(tree: Tree, owner: Mapping[Any, Any], key: Any, path: str) -> Iterator[tuple[int, Any]]:
    """The inputs in `owner[key]`. Constants may be left out, but may not differ."""
    (kind, contents), value = tree, owner.get(key, _ABSENT)
    if value is _ABSENT:
        return
    if kind in _CONSTANTS:
        given = value if kind == "text" and isinstance(value, str) else _text(value)
        # Some files of format 1 store an object's own `repr`.
        if (wanted := contents if kind == "text" else repr(contents)) not in (given, repr(value)):
            raise ValueError(f"{path} was compiled in as {wanted}, but is {given}")
    elif not isinstance(contents, list):
        yield contents, value
    else:
        children, parts = _children(tree), keyed_children(value)
        items = dict(parts[1]) if parts else {}
        if isinstance(value, tuple | list) and len(value) == len(children):
            items = {key: item for (key, _), item in zip(children, value)}
        if parts is None or (kind != "object" and items.keys() - dict(children).keys()):
            raise TypeError(f"{path} must be a {kind} with the items {list(dict(children))}")
        for key, child in children:
            yield from _match(child, items, key, child_path(path, kind, key))


@cache
def _tuple_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Result", names, rename=True)


def _unflatten(tree: Tree, outputs: Sequence[Any], convert: bool) -> Any:
    kind, contents = tree
    if kind == "array" or (kind in ("scalar", "number") and not convert):
        return outputs[contents]
    if kind in ("scalar", "number"):
        return outputs[contents][()] if kind == "scalar" else outputs[contents].item()
    if kind == "constant":
        with suppress(LookupError):
            return constants.decode(contents["spelling"])
        return contents["text"]
    if kind == "instance":
        ((name, plain),) = contents
        try:
            cls = constants.named(name)
        except LookupError:
            return _unflatten(plain, outputs, convert)
        return constants.instance_of(
            cls, {key: _unflatten(t, outputs, convert) for key, t in plain[1]}
        )
    if kind in _CONSTANTS:
        return contents
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_unflatten(item, outputs, convert) for item in contents)
    items = {key: _unflatten(item, outputs, convert) for key, item in contents}
    if kind == "namedtuple":
        return _tuple_type(tuple(items))(*items.values())
    return ResultDict(items) if kind == "dict" else SimpleNamespace(**items)
