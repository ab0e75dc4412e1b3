"""Renumbers the names in generated code by first appearance, so that renamed code is equal."""

import re
from collections.abc import Collection

_LLVM_FUNCTION = re.compile(r"^(?=define )", re.MULTILINE)
_LLVM_LOCAL = re.compile(r"(?<=%)[\w.]+|^[\w.]+(?=:)", re.MULTILINE)  # A register or a label.
_LLVM_GLOBAL = re.compile(r"(?<=@)[\w.]+")
_LLVM_DEFINED = re.compile(r"^(?:define [^@]*)?@([\w.]+)(?!.*\bexternal\b)", re.MULTILINE)

_PYTHON_FUNCTION = re.compile(r"^(?=def )", re.MULTILINE)
_PYTHON_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*\b(?!=)")  # Not an attribute or a keyword.
_PYTHON_DEFINED = re.compile(r"^def (\w+)", re.MULTILINE)
_PYTHON_BINDING = re.compile(r"^def \w+\((.*)\):|^ +(?:for )?([\w, ]+?) (?:=|in) ", re.MULTILINE)
_JSON_KEY = re.compile(r'(?<=")\w+(?=":)')


def anonymous(code: str) -> str:
    """The names that `code` defines, replaced. Those that it only uses are part of its meaning."""
    kernels, is_triton, plan = code.partition("\nplan = ")
    return _anonymous_triton(kernels, plan) if is_triton else _anonymous_llvm(code)


def _anonymous_llvm(code: str) -> str:
    code = _renumbered(code, _LLVM_GLOBAL, "g", set(_LLVM_DEFINED.findall(code)))
    return "".join(_renumbered(part, _LLVM_LOCAL, "v") for part in _LLVM_FUNCTION.split(code))


def _anonymous_triton(kernels: str, plan: str) -> str:
    parts = []
    for part in _PYTHON_FUNCTION.split(kernels):
        bindings = (names for groups in _PYTHON_BINDING.findall(part) for names in groups)
        parts.append(_renumbered(part, _PYTHON_NAME, "$", re.findall(r"\w+", " ".join(bindings))))
    code = f"{''.join(parts)}\nplan = {_renumbered(plan, _JSON_KEY, 'key')}"
    return _renumbered(code, _PYTHON_NAME, "$f", _PYTHON_DEFINED.findall(kernels))


def _renumbered(
    text: str, name: re.Pattern[str], prefix: str, only: Collection[str] | None = None
) -> str:
    numbers: dict[str, int] = {}
    chosen = None if only is None else set(only)

    def replacement(match: re.Match[str]) -> str:
        if chosen is not None and match[0] not in chosen:
            return match[0]
        return f"{prefix}{numbers.setdefault(match[0], len(numbers))}"

    return name.sub(replacement, text)
