"""Leaves modules as they were, whatever a program that runs on fake tensors stores in them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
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

    def __exit__(self, *error: object) -> None:
        self._hook.remove()
        for _, container, before in self._saved:
            if isinstance(container, list):
                container[:] = before
            else:
                for key in container.keys() - before.keys():
                    del container[key]
                container.update(before)
