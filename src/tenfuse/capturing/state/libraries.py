"""Which modules' code and objects may hold a program's state."""

import sys
from functools import cache

_STATELESS = {"torch", "numpy", "scipy", "sympy", "tenfuse", "tqdm", "loguru", "pytest", "_pytest"}
# Programs keep data in instances of these modules' classes, but not in their globals.
_CONTAINERS = (
    *("types", "argparse", "collections", "queue", "weakref", "functools", "contextlib", "_thread"),
    *("torch.nn", "torch.ao", "torch.distributions", "torch.optim", "torch.utils.data"),
    "torch._dynamo.eval_frame",
)
SOURCES_OF_NUMBERS = ("time", "random", "numpy.random", "os", "uuid", "secrets", "datetime")


@cache
def is_followed(module: str | None) -> bool:
    """Whether the globals and classes of this module are searched."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:  # A file of the user's may have such a name.
        return not _file(package).startswith(sys.base_prefix) and bool(_file(package))
    return package not in _STATELESS or (module or "").startswith("tenfuse.examples")


@cache
def has_followed_objects(module: str | None) -> bool:
    return is_followed(module) or (module or "").startswith(_CONTAINERS)


@cache
def is_installed(module: str | None) -> bool:
    return any(folder in _file(module) for folder in ("/site-packages/", "/dist-packages/"))


def _file(module: str | None) -> str:
    return str(getattr(sys.modules.get(module or ""), "__file__", None) or "")
