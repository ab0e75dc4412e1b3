"""Lists, dicts and objects that are one object on some runs only, as after `a = b if c else []`.

Where paths meet, a container is built afresh. It keeps a flag for each other one that it may be,
which answers `is` and picks the object that the caller gets. Neither may change after that.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from tenfuse.frontends.numpy.values.undo_log import UndoLog


class Identities:
    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        # For the id of each joined container, what `of` returns.
        self._flags: dict[int, list[tuple[Any, Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._flags)

    def link(self, joined: Any, other: Any, flag: Any) -> None:
        """Notes that `joined` is `other` whenever `flag` holds."""
        found = self._flags.setdefault(id(joined), [(joined, True)])
        for candidate, also in self.of(other):
            known = next((n for n, (x, _) in enumerate(found) if x is candidate), None)
            if known is None:
                found.append((candidate, flag & also))
            else:
                found[known] = candidate, found[known][1] | (flag & also)
        self._undo_log.freeze(joined)
        self._undo_log.freeze(other)

    def of(self, container: Any) -> list[tuple[Any, Any]]:
        """Each object that `container` may be, with its flag. The first is `container` itself."""
        return self._flags.get(id(container), [(container, True)])

    def rivals_of(self, container: Any) -> list[Any]:
        """All the containers that may be `container` on some run, and it."""
        groups = ([x for x, _ in found] for found in self._flags.values())
        return [x for group in groups if any(x is container for x in group) for x in group]

    def are_same(self, a: Any, b: Any) -> Any:
        """`a is b`, as a real or a fake bool."""
        flags = (ours & theirs for x, ours in self.of(a) for y, theirs in self.of(b) if x is y)
        return reduce(operator.or_, flags, False)
