"""Sorts rows of a few elements by comparing every pair, which gives each element's rank."""

from itertools import combinations

from tenfuse.backends.cpu.llvm import Function, Vec
from tenfuse.backends.cpu.routines.procedures import Pointer, Setting, count_true
from tenfuse.backends.cpu.routines.sorting.places import ordinal


def sort_tiny(
    function: Function,
    begin: Vec,
    end: Vec,
    length: Setting,
    gives_places: Setting,
    rows: Pointer,
    results: Pointer,
) -> None:
    places = range(length.value)
    with function.loop(begin, end) as loop:
        row, result = (each + loop.index * length.value for each in (rows, results))
        elements, ranks = [row[k] for k in places], [function.constant(k) for k in places]
        ordinals = list(map(ordinal, elements))
        for first, second in combinations(places, 2):
            swaps = count_true(ordinals[second] < ordinals[first])
            ranks[first], ranks[second] = ranks[first] + swaps, ranks[second] - swaps
        for place, rank in enumerate(ranks):
            result[rank] = place if gives_places.value else elements[place]
