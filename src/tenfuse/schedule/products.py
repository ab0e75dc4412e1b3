"""Turns reductions that are matrix products into blocked sweeps."""

from tenfuse.schedule.loops import Program
from tenfuse.schedule.machine import Machine


def tile_products(program: Program, machine: Machine) -> None:
    pass
