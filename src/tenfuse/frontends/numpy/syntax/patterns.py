"""Turns a pattern of a `match` statement into plain tests and assignments."""

import ast
from typing import Any

from tenfuse.frontends.numpy.syntax.nodes import copied, store

_SEQUENCE, _MAPPING = 1 << 5, 1 << 6  # The flags that CPython's own `match` tests on a type.
# The one positional pattern of these classes matches the whole subject.
_MATCH_SELF = "bool bytearray bytes dict float frozenset int list set str tuple"


def conditions(pattern: ast.pattern, subject: ast.expr) -> tuple[list[ast.expr], list[ast.stmt]]:
    """The tests that must all hold, in order, and then the assignments of the captured names.

    Raises `NotImplementedError` for alternatives that capture names, and for `**rest`.
    """
    tests: list[ast.expr] = []
    binds: list[ast.stmt] = []

    def code(template: str, **parts: Any) -> ast.expr:
        return _filled(template, {"subject": subject, **parts})

    def inner(part: ast.pattern | None, value: ast.expr) -> None:
        found = conditions(part, value) if part else ([], [])
        tests.extend(found[0])
        binds.extend(found[1])

    match pattern:
        case ast.MatchValue(value=value):
            tests.append(code("subject == value", value=value))
        case ast.MatchSingleton(value=constant):
            tests.append(code(f"subject is {constant}"))
        case ast.MatchAs(pattern=part, name=name):
            inner(part, subject)
            binds += [ast.Assign([store(name)], code("subject"))] if name else []
        case ast.MatchStar(name=name):
            binds += [ast.Assign([store(name)], code("[*subject]"))] if name else []
        case ast.MatchOr(patterns=parts):
            options = [conditions(part, subject) for part in parts]
            if any(names for _, names in options):
                raise NotImplementedError
            each = (ast.BoolOp(ast.And(), [*x, code("True"), code("True")]) for x, _ in options)
            tests.append(ast.BoolOp(ast.Or(), [*each]))
        case ast.MatchSequence(patterns=parts):
            count, kinds = len(parts), [*map(type, parts)]
            star = kinds.index(ast.MatchStar) if ast.MatchStar in kinds else count
            tests.append(code(f"subject.__class__.__flags__ & {_SEQUENCE}"))
            tests.append(code(f"len(subject) {'==' if star == count else '+ 1 >='} {count}"))
            for n, part in enumerate(parts):
                key = f"{n}:{n + 1 - count or ''}" if n == star else n if n < star else n - count
                inner(part, code(f"subject[{key}]"))
        case ast.MatchMapping(keys=keys, patterns=parts, rest=None):
            tests.append(code(f"subject.__class__.__flags__ & {_MAPPING}"))
            tests += [code("key in subject", key=key) for key in keys]
            for entry, part in zip(keys, parts):
                inner(part, code("subject[key]", key=entry))
        case ast.MatchClass(cls=cls, patterns=parts, kwd_attrs=names, kwd_patterns=named):
            tests.append(code("isinstance(subject, cls)", cls=cls))
            is_whole = isinstance(cls, ast.Name) and cls.id in _MATCH_SELF.split()
            fields = [*(f"cls.__match_args__[{n}]" for n in range(len(parts))), *map(repr, names)]
            for field, part in zip(fields, [*parts, *named]):
                if is_whole and part in parts:
                    inner(part, subject)
                else:
                    tests.append(code(f"hasattr(subject, {field})", cls=cls))
                    inner(part, code(f"getattr(subject, {field})", cls=cls))
        case _:
            raise NotImplementedError
    return tests, binds


def _filled(template: str, parts: dict[str, ast.expr]) -> ast.expr:
    """The expression `template`, with no positions, and with a copy of each part for its name."""

    class Filler(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.Name) and node.id in parts:
                return copied(parts[node.id])
            for position in node._attributes:
                delattr(node, position)
            return self.generic_visit(node)

    return Filler().visit(ast.parse(template, mode="eval").body)  # type: ignore[no-any-return]
