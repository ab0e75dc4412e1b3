"""Finds the inputs whose strides decide what a program computes.

An engine copies an argument into the layout of its code, which most programs cannot notice. One can
if it asks about strides, or if it writes to what is a view for some layouts and a copy for others.
Such an engine takes those inputs only in the layouts of its examples.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import combinations

from tenfuse.capturing.signature import ProgramGraph, ProgramSignature, unusual_strides
from tenfuse.capturing.state.digests import digest_of

_MOST_QUESTIONS = 3  # Each test of contiguity doubles the number of captures.

Inputs = frozenset[int]  # Positions among the program's inputs.


@dataclass
class LayoutUse:
    """How one capture has used its inputs' layouts.

    `decisive` has the inputs whose layouts decide the answer, and `doubtful` those whose layouts
    may. A question is a test of contiguity. A probe is a capture that is compared with the first
    one, and never compiled.
    """

    flipped: frozenset[Hashable] = frozenset()  # The questions that get the opposite answer.
    separates: bool = False  # Whether this is the probe that settles `doubtful`.
    decisive: set[int] = field(default_factory=set)
    doubtful: set[int] = field(default_factory=set)
    questions: dict[Hashable, Inputs] = field(default_factory=dict)

    def answer(self, question: Hashable, inputs: Inputs, truth: bool) -> bool:
        """Records a test of contiguity, whose truth follows from the layouts of `inputs`."""
        self.questions[question] = self.questions.get(question, inputs) | inputs
        return truth != (question in self.flipped)


def for_any_layout(
    captured: Callable[[ProgramSignature], ProgramGraph], signature: ProgramSignature
) -> ProgramGraph:
    """A capture in C order if that serves every layout, and else in those of the examples."""

    def has_others() -> bool:
        return not signature.follows_examples and any(map(unusual_strides, signature.examples))

    try:
        graph = captured(signature)
        if not (graph.convention.layouts and has_others()):
            return graph
    except Exception:
        if not has_others():
            raise
    return captured(replace(signature, follows_examples=True))


def with_layouts(
    graph: ProgramGraph,
    use: LayoutUse,
    probe: Callable[[LayoutUse], ProgramGraph],
    signature: ProgramSignature,
) -> ProgramGraph:
    """`graph`, whose capture has seen `use`, with the layouts that its inputs must have."""
    for position in sorted(_decisive(graph, use, probe)):
        array = graph.inputs[position]
        if array.ndim:
            is_usual = not signature.follows_examples or array.is_packed("C")
            graph.convention.layouts.append([position, None if is_usual else list(array.steps)])
    return graph


def _decisive(
    graph: ProgramGraph, use: LayoutUse, probe: Callable[[LayoutUse], ProgramGraph]
) -> set[int]:
    def settled(seen: LayoutUse) -> set[int]:
        if seen.doubtful <= seen.decisive:
            return seen.decisive
        try:
            probe(apart := LayoutUse(seen.flipped, separates=True))
        except Exception:
            return seen.decisive | seen.doubtful
        return seen.decisive | apart.decisive

    decisive, questions = settled(use), use.questions
    asked = {position for inputs in questions.values() for position in inputs}
    if asked <= decisive or len(questions) > _MOST_QUESTIONS:
        return decisive | asked
    digest = digest_of(graph)
    for count in range(1, len(questions) + 1):
        for flipped in combinations(questions, count):
            try:
                is_same = digest_of(probe(other := LayoutUse(frozenset(flipped)))) == digest
            except Exception:
                return decisive | asked
            if not (is_same and other.questions.keys() <= questions.keys()):
                return decisive.union(asked, *other.questions.values())
            decisive |= settled(other)
    return decisive
