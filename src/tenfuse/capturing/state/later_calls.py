"""Decides whether the later calls of a program would compute what its first one does.

Each state that a call can leave is the start of another capture, until no new state appears.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tenfuse.errors import UnsupportedError
from tenfuse.runtime.sizing import Dim

_MOST_CALLS = 4  # A cache stops changing after one or two calls. A counter never does.
_MOST_STATES = 24
_MOST_NAMED = 5
_TRIAL_SIZES = (64, 1024, 8192, 2**16)

# A fixed size for each `Dim`, in a trial capture. With None, the `Dim`s stay symbols.
Sizes: TypeAlias = tuple[tuple[str, int], ...] | None


class StateError(UnsupportedError):
    """The program keeps state between calls, at `paths`. `reason` says why an engine cannot."""

    def __init__(self, paths: Iterable[str], reason: str = "an engine cannot keep that") -> None:
        self.paths = list(dict.fromkeys(paths))
        names = ", ".join(self.paths[:_MOST_NAMED])
        if len(self.paths) > _MOST_NAMED:
            names += " and more"
        super().__init__(
            f"the program changes {names}, which a later call would read, but {reason}; "
            "keep the state in arrays and numbers, or pass it as an argument and return it"
        )


class MayBeCacheError(StateError):
    """The state may be a cache of sizes and weights alone, which a trial at fixed sizes shows."""


class Ending(NamedTuple):
    """One way in which a call can end. `changes` summarises what it stores at each path."""

    changes: Mapping[str, Hashable]
    next_call: Callable[[Sizes], CapturedCall]


class CapturedCall(NamedTuple):
    digest: Callable[[], str]  # A digest of what the call computes.
    endings: Sequence[Ending]


def require_no_state(
    first: CapturedCall, first_at: Callable[[Sizes], CapturedCall], dims: Sequence[Dim]
) -> None:
    """Raises `StateError` unless every later call computes what `first` does."""
    try:
        _changed_paths({None: first})
    except MayBeCacheError as error:
        wanted = {path for ending in first.endings for path in ending.changes}
        if not _passes_trial(wanted, first_at, dims):
            raise StateError(error.paths) from None


def require_caches(
    paths: Iterable[str], first_at: Callable[[Sizes], CapturedCall], dims: Sequence[Dim]
) -> None:
    """Refuses the tables at `paths`, which sizes key, unless a hit computes what a miss does."""
    if (names := ", ".join(dict.fromkeys(paths))) and not _passes_trial(set(), first_at, dims):
        raise UnsupportedError(
            f"the program keeps state for each size in {names}, which a later call would read; "
            "an engine can do without a cache only if its entries follow from sizes and weights"
        )


def refuse_caches(paths: Iterable[str]) -> None:
    """For a program with other state, which no trial at fixed sizes could compare."""
    if names := ", ".join(dict.fromkeys(paths)):
        raise UnsupportedError(f"the program keeps state for each size in {names}")


def _passes_trial(
    wanted: set[str], first_at: Callable[[Sizes], CapturedCall], dims: Sequence[Dim]
) -> bool:
    """Whether the state is only a cache, judged by captures at fixed sizes.

    A table that is kept for the longest input so far equals a fresh one only in its values. So it
    is computed at a small size, and at one that is large enough to change each `wanted` path.
    """
    larges = (tuple((d.name, _within(d, size)) for d in dims) for size in _TRIAL_SIZES)
    for large in dict.fromkeys(larges):
        small = tuple((d.name, _within(d, min(16, n // 2))) for d, (_, n) in zip(dims, large))
        try:
            if _changed_paths({sizes: first_at(sizes) for sizes in {small, large}}) >= wanted:
                return True
        except Exception:
            return False
    return False


def _within(dim: Dim, size: int) -> int:
    return max(dim.min, min(size, dim.max or size))


def _changed_paths(firsts: Mapping[Sizes, CapturedCall]) -> set[str]:
    pending = [(e, dict(e.changes), 1) for first in firsts.values() for e in first.endings]
    seen: set[frozenset[tuple[str, Hashable]]] = {frozenset()}
    unsettled: list[str] = []
    for ending, state, count in pending:
        if frozenset(state.items()) in seen:
            continue
        seen.add(frozenset(state.items()))
        if count > _MOST_CALLS or len(seen) > _MOST_STATES:
            raise StateError(unsettled)
        for sizes, first in firsts.items():
            try:
                later = ending.next_call(sizes)
            except StateError:
                raise
            except Exception as error:
                raise MayBeCacheError(state) from error
            if later.digest() != first.digest():
                raise MayBeCacheError(state)
            for each in later.endings:
                new = [path for path, summary in each.changes.items() if state.get(path) != summary]
                unsettled = new or unsettled
                pending.append((each, {**state, **each.changes}, count + 1))
    return {path for state in seen for path, _ in state}
