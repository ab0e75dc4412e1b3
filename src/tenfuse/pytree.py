"""Pytrees, as in JAX: containers nested to any depth, with anything else as their leaves.

Callers differ on what a container is, so the walks are methods of a `Registry`, which knows how to
take apart and rebuild one level. A front end with containers of its own makes its own registry.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Node = TypeVar("Node")  # What is left of a container without its children.


class TreeDef(NamedTuple):
    """The structure of a pytree. A leaf's is None."""

    node: Any
    children: tuple[TreeDef | None, ...]


@dataclass(frozen=True)
class Registry(Generic[Node]):
    """Which values are containers.

    `children` takes a container apart, and returns None for a leaf. `rebuild` is its inverse. With
    `cuts_cycles`, a container that is met again inside itself is a leaf there.
    """

    children: Callable[[Any], tuple[Node, Sequence[Any]] | None]
    rebuild: Callable[[Node, list[Any]], Any]
    cuts_cycles: bool = False

    def until(self, is_leaf: Callable[[Any], bool]) -> Registry[Node]:
        """A registry that also takes for leaves the containers that satisfy `is_leaf`."""
        return Registry(
            lambda tree: None if is_leaf(tree) else self.children(tree),
            self.rebuild,
            self.cuts_cycles,
        )

    def leaves(self, tree: Any, ancestors: tuple[int, ...] = ()) -> Iterator[Any]:
        if parts := id(tree) not in ancestors and self.children(tree):
            ancestors = self._inside(tree, ancestors)
            for child in parts[1]:
                yield from self.leaves(child, ancestors)
        else:
            yield tree

    def containers(self, tree: Any, ancestors: tuple[int, ...] = ()) -> Iterator[Any]:
        """Every subtree that is not a leaf, each before those inside it."""
        if parts := id(tree) not in ancestors and self.children(tree):
            yield tree
            ancestors = self._inside(tree, ancestors)
            for child in parts[1]:
                yield from self.containers(child, ancestors)

    def map(
        self, function: Callable[[Any], Any], tree: Any, ancestors: tuple[int, ...] = ()
    ) -> Any:
        """`tree` in new containers, with `function` applied to each leaf."""
        if not (parts := id(tree) not in ancestors and self.children(tree)):
            return function(tree)
        ancestors = self._inside(tree, ancestors)
        return self.rebuild(parts[0], [self.map(function, x, ancestors) for x in parts[1]])

    def flatten(self, tree: Any) -> tuple[list[Any], TreeDef | None]:
        leaves: list[Any] = []
        outline = Registry(
            self.children, lambda node, children: TreeDef(node, tuple(children)), self.cuts_cycles
        )
        return leaves, outline.map(leaves.append, tree)

    def unflatten(self, treedef: TreeDef | None, leaves: Iterable[Any]) -> Any:
        remaining = iter(leaves)
        if treedef is None:
            return next(remaining)
        return self.rebuild(treedef.node, [self.unflatten(x, remaining) for x in treedef.children])

    def _inside(self, tree: Any, ancestors: tuple[int, ...]) -> tuple[int, ...]:
        return (*ancestors, id(tree)) if self.cuts_cycles else ()


def _sequence_children(value: Any) -> tuple[type, Sequence[Any]] | None:
    if isinstance(value, tuple):
        return tuple, value
    return (list, value) if isinstance(value, list) else None


# Tuples and lists, as among an operator's operands. Their subclasses are rebuilt as plain ones.
SEQUENCES: Registry[type] = Registry(_sequence_children, lambda cls, children: cls(children))


def keyed_children(value: Any) -> tuple[str, list[tuple[Any, Any]]] | None:
    """The kind of one of a user's containers, and its `(key, child)` pairs. None for a leaf.

    The kind is "tuple", "list", "namedtuple", "dict" or "object". Engine files store these words.
    """
    if isinstance(value, tuple) and (keys := getattr(value, "__match_args__", None)):
        return "namedtuple", list(zip(keys, value))
    if isinstance(value, tuple | list):
        return "list" if isinstance(value, list) else "tuple", list(enumerate(value))
    if isinstance(value, Mapping):
        return "dict", list(value.items())
    if hasattr(value, "__dict__") and not callable(value) and not hasattr(value, "__spec__"):
        return "object", list(vars(value).items())
    return None


def child_path(path: str, kind: str, key: Any) -> str:
    """How the user would write a child of the container at `path`, as in `x.weights[0]`."""
    if not path and kind not in ("tuple", "list"):
        return str(key)
    return f"{path}.{key}" if kind in ("object", "namedtuple") else f"{path}[{key!r}]"


class ObjectNode(NamedTuple):
    """A node of `OBJECTS`. The `original` supplies its class, and whatever is not a child."""

    original: Any
    kind: str
    keys: list[Any]

    def paths(self, path: str) -> list[str]:
        return [child_path(path, self.kind, key) for key in self.keys]

    def rebuild(self, children: list[Any]) -> Any:
        original, kind, keys = self
        if kind == "namedtuple" and hasattr(original, "_make"):
            return original._make(children)
        if isinstance(original, tuple | list):
            return type(original)(children)
        if kind == "dict" and not isinstance(original, MutableMapping):
            return dict(zip(keys, children))
        rebuilt = copy.copy(original)
        for key, child in zip(keys, children):
            (rebuilt if kind == "dict" else vars(rebuilt))[key] = child
        return rebuilt


def _object_children(value: Any) -> tuple[ObjectNode, list[Any]] | None:
    if not (parts := keyed_children(value)):
        return None
    kind, items = parts
    return ObjectNode(value, kind, [key for key, _ in items]), [child for _, child in items]


# A program's arguments and results: sequences, mappings, and the attributes of other objects.
OBJECTS: Registry[ObjectNode] = Registry(_object_children, ObjectNode.rebuild, cuts_cycles=True)


def leaves_with_path(
    registry: Registry[ObjectNode], tree: Any, path: str = "", ancestors: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The leaves of `tree`, which is at `path`. `registry` is `OBJECTS` or a restriction of it."""
    if parts := id(tree) not in ancestors and registry.children(tree):
        for inner, child in zip(parts[0].paths(path), parts[1]):
            yield from leaves_with_path(registry, child, inner, (*ancestors, id(tree)))
    else:
        yield path, tree


def replace_at(tree: Any, path: str, replacements: Mapping[str, Any]) -> Any:
    """`tree`, which is at `path`, with other subtrees at the paths in `replacements`.

    Only the containers around those are copied.
    """
    if path in replacements:
        return replacements[path]
    is_around = any(inner.startswith((f"{path}.", f"{path}[")) for inner in replacements)
    if not (parts := is_around and _object_children(tree)):
        return tree
    node, children = parts
    pairs = zip(children, node.paths(path))
    return node.rebuild([replace_at(child, inner, replacements) for child, inner in pairs])
