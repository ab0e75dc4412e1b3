"""Python statements, as text."""

import ast
import linecache

from tenfuse.ir.graph import SourceLine
from tenfuse.ops.calculus import ReversedLine

_AUGMENTED = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def neat(statement: str) -> str:
    """With no needless parentheses, and `a[i] += b` for `a[i] = a[i] + b`."""
    tree = ast.parse(statement).body[0]
    match tree:
        case ast.Assign([ast.Subscript() as target], ast.BinOp(left, operator, right)):
            text = ast.unparse(target)
            is_same = ast.unparse(left) in (text, text.removesuffix("[...]"))
            if is_same and isinstance(operator, _AUGMENTED):
                tree = ast.AugAssign(target, operator, right)
    match tree:
        case ast.AugAssign(place, ast.Add(), ast.UnaryOp(ast.USub(), operand)):
            tree = ast.AugAssign(place, ast.Sub(), operand)
    return ast.unparse(tree)


def in_sequence(assignments: dict[str, str]) -> list[str]:
    """Statements for simultaneous assignments: one each, but for those that read each other."""
    waiting, statements = {name: _names_in(text) for name, text in assignments.items()}, []

    def is_unread(name: str) -> bool:
        return all(other == name or name not in reads for other, reads in waiting.items())

    while waiting:
        ready = next(([name] for name in waiting if is_unread(name)), list(waiting))
        statements.append(f"{', '.join(ready)} = {', '.join(assignments[name] for name in ready)}")
        for name in ready:
            del waiting[name]
    return statements


def reversal_comment(source: SourceLine | None) -> str:
    """Names the user's statement, if `source` belongs to a reverse sweep."""
    if not isinstance(source, ReversedLine):
        return ""
    text = linecache.getline(*source).strip() or str(source)
    return f"# Reverse of: {''.join(c if c.isprintable() else ' ' for c in text)}"


def _names_in(text: str) -> set[str]:
    return {part.id for part in ast.walk(ast.parse(text)) if isinstance(part, ast.Name)}
