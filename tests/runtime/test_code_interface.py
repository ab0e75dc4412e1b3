"""Saved machine code runs only under its own interface number, so that number must keep up."""

import ast
import hashlib
from pathlib import Path

import pytest

from tenfuse import runtime
from tenfuse.runtime.file import CODE_INTERFACES

# The modules of the runtime that say what a compiled program holds, and how its code is called.
SHARED = ["archive", "failures", "formulas", "outputs", "program"]
MODULES = {
    "cpu": [*SHARED, "cpu", "externs", "heap", "native", "objects", "serving", "tables", "undo"],
    "cuda": [
        *SHARED,
        *(f"cuda/{name}" for name in ["call", "driver", "executor", "interpreter"]),
        *(f"cuda/{name}" for name in ["layouts", "memory", "plan", "workspace"]),
    ],
}
# Each device's interface number, and the digest of its modules when that was last confirmed.
CONFIRMED = {"cpu": (3, "be09144102c75e17"), "cuda": (3, "f51ef8dc10afdc61")}


def outline(node):
    """The syntax tree as nested lists, without what does not run or varies with Python's version.

    Later versions add fields that are empty here, and empty strings inside f-strings.
    """
    if isinstance(node, list):
        return [outline(item) for item in node if not is_ignored(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, outline(value)) for name, value in sorted(ast.iter_fields(node))]
    return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]


def is_ignored(node):
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant(str())) | ast.Constant(""):
            return True
    return False


def digest(*sources):
    return hashlib.sha256(ascii([*map(outline, map(ast.parse, sources))]).encode()).hexdigest()[:16]


@pytest.mark.parametrize("device", CODE_INTERFACES)
def test_the_interface_number_is_confirmed_for_this_runtime(device):
    folder = Path(runtime.__file__).parent
    found = digest(*((folder / f"{name}.py").read_bytes() for name in MODULES[device]))
    assert (CODE_INTERFACES[device], found) == CONFIRMED[device], (
        f"The code of {', '.join(MODULES[device])} in runtime/ defines the {device} interface, and "
        "it or the interface's number has changed. Unless an engine that was saved before the "
        f"change still runs correctly, raise CODE_INTERFACES[{device!r}] in runtime/file.py. Then "
        f"record that number and the digest {found!r} in this test's CONFIRMED."
    )


def test_only_a_change_of_code_changes_the_digest():
    plain = digest("def size(x):\n    return f'{x:>8}', 64")
    described = (
        '"""A module."""\nimport os\ndef size(x):  # Why.\n  """What."""\n  return (f"{x:>8}", 64)'
    )
    assert digest(described) == plain
    assert digest("def size(x):\n    return f'{x:>8}', 32") != plain
    assert digest("SIZE = 0") != digest("SIZE = None")
