"""The verifier for loop programs, which `TENFUSE_PASSES=verify` runs after every pass.

It looks only at the IR, never at a pass's plan, and reports only a fault that it can show.

These hold for every run:

- structure.py: types, ranks and kinds fit; symbols are defined once and before their uses; private
  buffers stay in tasks; no constant is written, and passes write the same arguments as before.
- heap.py: a buffer whose size comes from data is allocated ahead of each use, by the main thread.
- arena.py: buffers share bytes or blocks only if they are never live together, and then share an
  alias scope. An arena that depends on the arguments' sizes is checked at the sampled and the
  typical ones.
- bounds.py: the stores and unmasked loads that the promised ranges of symbols keep in bounds.

The rest is a search for a witness. execution.py runs the integers of the program, with the set of
addresses that each access touches (references.py, footprints.py), and checks that:

- each symbol keeps its promised range, and all other stores and unmasked loads stay in bounds,
  which for a buffer that grows are the rows allocated so far;
- shadow.py: no element is used before it is written, by the same thread if it is private, and every
  element of an output is written;
- races.py: no point of a nest, and no thread, writes an element that another uses.

Last, equivalence.py compares a few elements of each stretch of statements that the pass rewrote
with what the old statements computed (fingerprints.py), unless data or a long matrix product is in
the way. coverage.py checks that a new parallel loop leaves no element out.

The search is exact for small programs of fixed sizes. Beyond them it samples (sampling.py): four to
six choices of the arguments' sizes and of the symbols that come from data, the first and last trips
of a long loop, one split into about seven threads, and two corners of a nest that spans millions of
elements. An index from data is trusted to be in bounds, and may be any element in a race. A witness
is not reported if the graph's own tests of data might rule it out (trust.py).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tenfuse.ir.sizes import Symbol
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import LoopProgram, written_by
from tenfuse.loopir.verify.arena import check_arena
from tenfuse.loopir.verify.equivalence import Version, check_equivalence, version_of
from tenfuse.loopir.verify.execution import Sample, execute
from tenfuse.loopir.verify.facts import facts_of
from tenfuse.loopir.verify.faults import LoopError, Violation, at_sizes
from tenfuse.loopir.verify.heap import check_allocations
from tenfuse.loopir.verify.integers import bindings_of
from tenfuse.loopir.verify.layouts import may_overlap_itself
from tenfuse.loopir.verify.sampling import Guess, guesses_for, typical_sizes
from tenfuse.loopir.verify.structure import check_structure, check_written_arguments
from tenfuse.loopir.verify.trust import trusted_names

__all__ = ["LoopError", "verify"]


@dataclass
class _LastVerified:
    """A program as it was when last verified, and what its first version settled."""

    version: Version | None = None
    trusted: set[Symbol | Buffer] = field(default_factory=set)
    guesses: list[Guess] = field(default_factory=list)


_last_verified: WeakKeyDictionary[LoopProgram, _LastVerified] = WeakKeyDictionary()


def verify(program: LoopProgram) -> None:
    """Raises `LoopError`, naming the statement, buffer and element, if `program` breaks a rule."""
    last = _last_verified.setdefault(program, _LastVerified())
    old = last.version
    new = version_of(program.body, facts_of(program.body, old.facts if old else {}))
    try:
        if new != old:
            check_structure(program, new.facts)
            check_allocations(program, new.facts)
            samples = _run_samples(program, new, last)
            if old:
                check_written_arguments(old.facts, new.facts)
            if old and samples:
                sample = max(samples, key=lambda sample: len(sample.reached))
                with at_sizes(sample.sizes):
                    check_equivalence(old, new, sample)
        sizes = [typical_sizes(program.inputs), *(guess.sizes for guess in last.guesses)]
        check_arena(program, new.facts, sizes)
    except Violation as violation:
        raise violation.explained(program) from None
    last.version = new


def _run_samples(program: LoopProgram, version: Version, last: _LastVerified) -> list[Sample]:
    is_as_lowered, samples = last.version is None, []
    if is_as_lowered:
        last.trusted, last.guesses = trusted_names(version.facts), _guesses(program, version)
    settled = []  # Sizes at which nothing else was guessed, so that another run would be the same.
    for guess in list(last.guesses):
        if guess.sizes in settled:
            continue
        sample = Sample(guess.data, guess.sizes, last.trusted)
        try:
            with at_sizes(guess.sizes):
                execute(program, version.facts, sample)
            samples.append(sample)
        except Violation as violation:
            if is_as_lowered and sample.is_doubtful and sample.has_guessed:
                last.guesses.remove(guess)  # The graph may tie its sizes in ways not seen here.
            elif not sample.is_doubtful or last.trusted.isdisjoint(violation.parts):
                raise
        if not sample.has_guessed:
            settled.append(guess.sizes)
    return samples


def _guesses(program: LoopProgram, version: Version) -> list[Guess]:
    """Those that a caller may give: no two elements of a written argument are in one place."""
    written = {buffer for stmt in version.facts for buffer in written_by(stmt)}
    varying = [buffer for buffer in program.inputs if buffer in written and buffer.symbols]

    def is_valid(guess: Guess) -> bool:
        return not any(may_overlap_itself(buffer, bindings_of(guess.sizes)) for buffer in varying)

    return list(filter(is_valid, guesses_for(program.inputs, version.facts)))
