"""Walks over nested containers."""

from collections import namedtuple
from types import MappingProxyType, SimpleNamespace

from tenfuse.pytree import OBJECTS, SEQUENCES, leaves_with_path, replace_at

Point = namedtuple("Point", "x y")


def nested():
    return {"a": [1, (2,), ()], "p": Point(3, SimpleNamespace(w=4))}


def test_a_registry_decides_what_is_a_leaf():
    assert list(OBJECTS.leaves(nested())) == [1, 2, 3, 4]
    assert list(SEQUENCES.leaves([1, (2, {"k": 3})])) == [1, 2, {"k": 3}]
    assert list(SEQUENCES.until(lambda x: type(x) is tuple).leaves([1, [(2, 3)]])) == [1, (2, 3)]


def test_map_keeps_classes_and_leaves_the_original_alone():
    tree = nested()
    negated = OBJECTS.map(lambda n: -n, tree)
    assert negated == {"a": [-1, (-2,), ()], "p": (-3, SimpleNamespace(w=-4))}
    assert type(negated["p"]) is Point and tree == nested()
    assert OBJECTS.map(str, MappingProxyType({"k": 1})) == {"k": "1"}
    assert type(SEQUENCES.map(str, Point(1, 2))) is tuple


def test_unflatten_inverts_flatten():
    leaves, treedef = SEQUENCES.flatten([1, (2, []), None])
    assert leaves == [1, 2, None]
    assert SEQUENCES.unflatten(treedef, "abc") == ["a", ("b", []), "c"]
    assert treedef == SEQUENCES.flatten([0, (0, []), 0])[1] != SEQUENCES.flatten([0, [0, []], 0])[1]
    assert SEQUENCES.flatten(5) == ([5], None)


def test_paths_are_written_as_in_python():
    paths = [path for path, _ in leaves_with_path(OBJECTS, nested(), "t")]
    assert paths == ["t['a'][0]", "t['a'][1][0]", "t['p'].x", "t['p'].y.w"]


def test_replacing_copies_only_the_containers_on_the_way():
    tree = nested()
    changed = replace_at(tree, "t", {"t['p'].y.w": 9})
    assert changed["p"].y.w == 9 and tree == nested() and changed["a"] is tree["a"]


def test_a_container_inside_itself_is_a_leaf_there():
    shared = [1]
    tree = SimpleNamespace(first=shared, second=shared)
    tree.itself = tree
    assert [x is tree or x for x in OBJECTS.leaves(tree)] == [1, 1, True]
    assert [*map(id, OBJECTS.containers(tree))] == [id(tree), id(shared), id(shared)]
    assert OBJECTS.map(lambda x: x, tree).itself is tree
