"""HTML and SVG as a tree, in which a string is always text and never markup."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias, Union

Content: TypeAlias = Union[str, "Markup", Iterable["Content"], None]


class Markup:
    def __init__(self, source: str) -> None:
        self.source = source


def tag(name: str, /, *contents: Content, **attributes: object) -> Markup:
    """An attribute's underscores are hyphens, but for a last one, as in `class_`."""
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{escape(_text(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{''.join(pairs)}>{_source(contents)}</{name}>")


def _text(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    return escape(content) if isinstance(content, str) else "".join(map(_source, content or ()))
