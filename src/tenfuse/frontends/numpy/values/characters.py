"""One character of a known string, picked by a run-time index. It is held as its code point."""

from __future__ import annotations

from typing import Any

from tenfuse.frontends.numpy.values import segments
from tenfuse.frontends.numpy.values.proxies import DeferredString


def character_at(text: str, index: Any) -> Any:
    at = segments.position(index, len(text), "string index out of range")
    code = segments.read(list(map(ord, text)), at)
    return chr(code) if isinstance(code, int) else DeferredString(chr, (code,))


def is_character(value: Any) -> bool:
    return isinstance(value, DeferredString) and value.function is chr


def code_points(key: Any) -> Any:
    """A character, or a tuple of them, as ints. Anything else gives None."""
    if is_character(key):
        return key.args[0]
    if type(key) is tuple:
        codes = tuple(map(code_points, key))
        return codes if codes and all(code is not None for code in codes) else None
    return ord(key) if type(key) is str and len(key) == 1 else None


def has_characters(key: Any) -> bool:
    """Whether `key` is made of characters, of which some are run-time values."""
    parts = key if type(key) is tuple else (key,)
    return any(map(is_character, parts)) and code_points(key) is not None
