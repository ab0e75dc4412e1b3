"""A tensor compiler for unmodified NumPy and PyTorch code."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tenfuse.errors import (
    EngineError,
    FallbackWarning,
    MismatchError,
    RecompileWarning,
    UnsupportedError,
)
from tenfuse.loading import load  # Importing this also tells `pickle` how to store an engine.
from tenfuse.runtime import Dim, Engine, get_num_threads, set_num_threads

if TYPE_CHECKING:
    from tenfuse.api.build import build, capture, infer
    from tenfuse.api.registry import core_decompositions, get_decompositions, register_decomposition
    from tenfuse.decompositions import remove_decompositions
    from tenfuse.frontends.numpy.autodiff.custom import custom_vjp, stop_gradient
    from tenfuse.frontends.numpy.host.rules import fake, register_fake
    from tenfuse.frontends.numpy.jit.checking import checked
    from tenfuse.frontends.numpy.jit.derivatives import grad, jvp, value_and_grad, vjp
    from tenfuse.frontends.numpy.jit.dispatch import jit
    from tenfuse.frontends.numpy.jit.jacobians import hessian, jacobian
    from tenfuse.frontends.numpy.jit.mapping import vmap
    from tenfuse.ir.graph import Graph

# The compiler's names are imported at their first use, so that running an engine does not load it.
# mypy and import-linter read the imports above, and a test keeps this table the same as those.
_HOMES = {
    "api.build": "build capture infer",
    "decompositions": "remove_decompositions",
    "frontends.numpy.jit.checking": "checked",
    "frontends.numpy.jit.dispatch": "jit",
    "frontends.numpy.autodiff.custom": "custom_vjp stop_gradient",
    "frontends.numpy.jit.derivatives": "grad jvp value_and_grad vjp",
    "frontends.numpy.jit.jacobians": "hessian jacobian",
    "frontends.numpy.jit.mapping": "vmap",
    "frontends.numpy.host.rules": "fake register_fake",
    "ir.graph": "Graph",
    "api.registry": "core_decompositions get_decompositions register_decomposition",
}

__all__ = [
    "Dim",
    "Engine",
    "EngineError",
    "FallbackWarning",
    "Graph",
    "MismatchError",
    "RecompileWarning",
    "UnsupportedError",
    "build",
    "capture",
    "checked",
    "core_decompositions",
    "custom_vjp",
    "fake",
    "get_decompositions",
    "get_num_threads",
    "grad",
    "hessian",
    "infer",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "register_decomposition",
    "register_fake",
    "remove_decompositions",
    "set_num_threads",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            value = getattr(importlib.import_module(f"tenfuse.{home}"), name)
            setattr(sys.modules[__name__], name, value)
            return value
    raise AttributeError(f"module 'tenfuse' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
