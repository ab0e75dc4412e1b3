import ast
import inspect

from support.native_programs import run_python

import tenfuse


def test_the_lazy_names_are_those_that_the_checkers_see():
    statements = ast.parse(inspect.getsource(tenfuse)).body
    (checked,) = (statement for statement in statements if isinstance(statement, ast.If))
    declared = {(line.module, name.name) for line in checked.body for name in line.names}
    homes = tenfuse._HOMES.items()
    assert declared == {
        (f"tenfuse.{home}", name) for home, names in homes for name in names.split()
    }


def test_every_public_name_resolves():
    assert all(callable(getattr(tenfuse, name)) for name in tenfuse.__all__)


def test_importing_the_package_loads_neither_the_compiler_nor_llvm():
    script = "import sys, tenfuse; print({'tenfuse.ir', 'llvmlite'} & set(sys.modules))"
    assert run_python(script) == "set()"
