"""Leaves modules as they were, whatever a program that runs on fake tensors stores in them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from tenfuse.frontends.torch.schemas import tensors_in


class ModuleState:
    """A context that notes `program`, if it is a module, and every module that is called in it."""

    def __init__(self, program: Any) -> None:
        self._program, self._thread = getattr(program, "__self__", program), threading.get_ident()
        self._seen: dict[nn.Module, str] = {}
        self._saved: list[tuple[str, Any, Any]] = []  # Each container's owner, itself and a copy.

    def __enter__(self) -> ModuleState:
        if isinstance(self._program, nn.Module):
            self._note(self._program)
        self._hook = nn.modules.module.register_module_forward_pre_hook(self._note)
        return self

    def _note(self, root: nn.Module, *args: Any) -> None:
        if root in self._seen or threading.get_ident() != self._thread:
            return
        for name, module in root.named_modules(prefix=type(root).__name__):
            if self._seen.setdefault(module, name) == name:
                held = (x for x in vars(module).values() if type(x) in (list, dict))
                self._saved += [(name, x, x.copy()) for x in (vars(module), *held)]

    def tensors(self) -> Iterator[tuple[str, torch.Tensor, Any]]:
        """Each tensor that a module held: its name, itself, and what is in its place now."""
        for owner, container, before in self._saved:
            for key, old in before.items() if isinstance(before, dict) else ():
                if key not in ("_parameters", "_buffers"):
                    yield from ((f"{owner}.{key}", x, container.get(key)) for x in tensors_in(old))

    def changed_numbers(self) -> Iterator[str]:
        for name, old, new in self._attributes():
            if type(old) in (int, float) and repr(old) != repr(new):
                yield name

    def holding(self, is_wanted: Callable[[torch.Tensor], bool]) -> Iterator[str]:
        """The attributes that hold such a tensor, alone or in a list, a tuple or a dict."""
        for name, _, new in self._attributes():
            held = list(new.values()) if type(new) is dict else new
            if any(map(is_wanted, tensors_in(held))):
                yield name

    def _attributes(self) -> Iterator[tuple[str, Any, Any]]:
        """Each one's name, what it was, and what it is."""
        before = {id(container): copy for _, container, copy in self._saved}
        for module, owner in self._seen.items():
            now = vars(module) | module._buffers
            for key in [key for key in now if key not in ("_parameters", "_buffers")]:
                yield f"{owner}.{key}", before[id(vars(module))].get(key), now[key]

    def __exit__(self, *error: object) -> None:
        self._hook.remove()
        for _, container, before in self._saved:
            if isinstance(container, list):
                container[:] = before
            else:
                for key in container.keys() - before.keys():
                    del container[key]
                container.update(before)
