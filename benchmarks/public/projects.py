"""Names a function in someone else's repository, and imports it from a checkout."""

import contextlib
import importlib
import importlib.util
import io
import operator
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# Given the function's module and a generator, makes the arguments of one call.
Maker = Callable[[ModuleType, np.random.Generator], tuple]


@dataclass(frozen=True)
class Project:
    repository: str  # OWNER/NAME on GitHub, and the checkout's path.
    commit: str
    root: str = ""  # The folder that imports start from.
    # Packages whose `__init__.py` is not run, since it needs an installation or unused libraries.
    bare: tuple[str, ...] = ()

    def imported(self, checkouts: Path) -> dict[str, ModuleType]:
        """The modules that have come from the checkout."""
        folder = f"{checkouts / self.repository}{os.sep}"
        return {
            name: module
            for name, module in sys.modules.copy().items()
            if (spec := getattr(module, "__spec__", None))
            and any(
                str(x).startswith(folder)
                for x in (spec.origin, *(spec.submodule_search_locations or ()))
            )
        }

    def load(self, checkouts: Path, module: str) -> ModuleType:
        """A new copy of the module and of all that it imports from the checkout."""
        root = checkouts / self.repository / self.root
        for name in self.imported(checkouts):
            del sys.modules[name]
        if str(root) not in sys.path:
            sys.path.insert(0, str(root))
        for name in self.bare:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations.append(str(root.joinpath(*name.split("."))))
            sys.modules[name] = importlib.util.module_from_spec(spec)
        with contextlib.redirect_stdout(io.StringIO()):
            return importlib.import_module(module)


@dataclass(frozen=True)
class Program:
    project: Project
    module: str
    function: str  # A method is "Class.method", and its first argument is the object.
    make: Maker
    clocks: tuple[str, ...] = ()  # Attributes that hold the time, which differs between runs.

    def find(self, module: ModuleType) -> Callable[..., Any]:
        """The function, without the Numba decorator that it may have."""
        function = operator.attrgetter(self.function)(module)
        return getattr(function, "py_func", function)


@dataclass
class Suite:
    programs: dict[str, Program] = field(default_factory=dict)

    def add(self, project: Project, module: str, *functions: str, clocks: tuple[str, ...] = ()):
        """Decorates the maker of the functions' arguments."""

        def register(make: Maker) -> Maker:
            for function in functions:
                name = f"{module.rpartition('.')[2]}.{function}"
                self.programs[name] = Program(project, module, function, make, clocks)
            return make

        return register
