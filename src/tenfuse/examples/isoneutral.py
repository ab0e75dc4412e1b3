"""Isoneutral mixing in an ocean model, by the triad scheme of Griffies et al. (1998).

Eddies stir tracers along surfaces of constant density. With small slopes Sx and Sy of those
surfaces, a diffusivity K becomes the tensor

        | 1   0   Sx          |
    K * | 0   1   Sy          |
        | Sx  Sy  Sx^2 + Sy^2 |

A triad is a cell with one of its side faces and one of its level faces. Its slope takes both
density gradients with that one cell's expansion coefficients, so that no density is ever mixed.
Each face belongs to four triads in each plane, and its diagonal entry is their weighted mean.

Axes run east, north and down. Face `i` of an axis lies between cells `i` and `i + 1`. The
outermost cells are a halo, which is read and never written.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Field: TypeAlias = NDArray[np.float64]
Offset: TypeAlias = tuple[int, int, int]

EAST, NORTH, DOWN = range(3)
HERE: Offset = (0, 0, 0)

STEEPEST_SLOPE = 4e-3  # The slope around which mixing fades out.
TAPER_WIDTH = 1e-3  # The range of slopes over which it fades.
LEAST_STRATIFICATION = 1e-12  # 1/m; stands in where the water column is unstable.


@dataclass
class Ocean:
    widths: tuple[Field, Field, Field]  # m, of the cells along each axis
    depth: Field  # m, of each level's centre
    wet: Field  # 1 for water and 0 for land
    temperature: Field  # degrees Celsius
    salinity: Field  # g/kg
    diffusivity: Field  # m^2/s


@dataclass
class Mixing:
    """The tensor's diagonal, and the tapered slopes of each face's 2 x 2 triads."""

    k_11: Field
    k_22: Field
    k_33: Field
    east_triads: Field
    north_triads: Field
    floor_triads_x: Field
    floor_triads_y: Field


def moved(offset: Offset, axis: int, cells: int) -> Offset:
    i, j, k = (n + cells * (a == axis) for a, n in enumerate(offset))
    return i, j, k


def interior(field: Field, offset: Offset = HERE) -> Field:
    """The field's neighbour at `offset` for each interior cell. Axes of length one broadcast."""
    box = [slice(1 + o, n - 1 + o) if n > 1 else slice(None) for o, n in zip(offset, field.shape)]
    return field[tuple(box)]


class Faces:
    """What triads need to know of the faces across one axis."""

    def __init__(self, ocean: Ocean, axis: int) -> None:
        before = (slice(None),) * axis + (slice(None, -1),)
        after = (slice(None),) * axis + (slice(1, None),)
        self.width = ocean.widths[axis].reshape([-1 if a == axis else 1 for a in range(3)])
        self.distance = self.width.copy()
        self.distance[before] = 0.5 * (self.width[before] + self.width[after])
        self.open = np.zeros_like(ocean.wet)
        self.open[before] = ocean.wet[before] * ocean.wet[after]
        self.warming = np.zeros_like(ocean.wet)
        self.salting = np.zeros_like(ocean.wet)
        for gradient, tracer in (self.warming, ocean.temperature), (self.salting, ocean.salinity):
            gradient[before] = (tracer[after] - tracer[before]) / self.distance[before]


def isoneutral_mixing(ocean: Ocean, mixing: Mixing) -> None:
    """Fills the interior of `mixing` from the state of `ocean`."""
    # Warm water and deep water expand more when heated.
    expansion = 5.3e-5 + 1.05e-5 * ocean.temperature + 2.6e-8 * ocean.depth
    contraction = 7.8e-4 - 1.9e-6 * ocean.temperature
    levels = Faces(ocean, DOWN)

    def density_gradient(faces: Faces, face: Offset, cell: Offset) -> Field:
        haline = interior(contraction, cell) * interior(faces.salting, face)
        return haline - interior(expansion, cell) * interior(faces.warming, face)

    def triad(sides: Faces, cell: Offset, side: Offset, level: Offset) -> tuple[Field, Field]:
        """The slope, and the share of mixing that it allows: none if a face is closed."""
        stratification = np.maximum(density_gradient(levels, level, cell), LEAST_STRATIFICATION)
        slope = density_gradient(sides, side, cell) / stratification
        taper = 0.5 * (1.0 + np.tanh((STEEPEST_SLOPE - np.abs(slope)) / TAPER_WIDTH))
        return slope, taper * interior(sides.open, side) * interior(levels.open, level)

    k_33 = interior(mixing.k_33)
    k_33[...] = 0.0
    for axis, diagonal, side_triads, floor_triads in (
        (EAST, mixing.k_11, mixing.east_triads, mixing.floor_triads_x),
        (NORTH, mixing.k_22, mixing.north_triads, mixing.floor_triads_y),
    ):
        sides = Faces(ocean, axis)
        k_lateral = interior(diagonal)
        k_lateral[...] = 0.0
        for across in range(2):
            for below in range(2):
                # A side face: the cell on either hand, with its ceiling or its floor.
                cell = moved(HERE, axis, across)
                level = moved(cell, DOWN, below - 1)
                slope, share = triad(sides, cell, HERE, level)
                weight = interior(levels.distance, level) / (4.0 * interior(levels.width))
                k_lateral += weight * interior(ocean.diffusivity, cell) * share
                side_triads[1:-1, 1:-1, 1:-1, across, below] = share * slope

                # A floor: the cell above or below it, with either of its side faces.
                cell = moved(HERE, DOWN, below)
                side = moved(cell, axis, across - 1)
                slope, share = triad(sides, cell, side, HERE)
                weight = interior(sides.distance, side) / (4.0 * interior(sides.width))
                k_33 += weight * interior(ocean.diffusivity, cell) * share * slope**2
                floor_triads[1:-1, 1:-1, 1:-1, across, below] = share * slope


def make_inputs(grid: tuple[int, int, int] = (160, 160, 32)) -> tuple[Ocean, Mixing]:
    """A basin 4 km deep with a ridge, a thermocline that shoals to the north, and eddies."""
    nx, ny, nz = grid
    x, y = np.linspace(0, 1, nx)[:, None, None], np.linspace(0, 1, ny)[None, :, None]
    thickness = np.geomspace(1.0, 20.0, nz)
    thickness *= 4000.0 / thickness.sum()
    depth = np.cumsum(thickness) - thickness / 2
    sea_floor = 4000.0 - 2500.0 * np.exp(-(((x - 0.4 - 0.1 * np.sin(6 * y)) / 0.08) ** 2))
    eddies = np.sin(40 * x + 3 * np.cos(17 * y)) * np.cos(33 * y)
    upper = np.exp(-depth / (900.0 - 500.0 * y + 150.0 * eddies))
    ocean = Ocean(
        widths=(np.full(nx, 2e6 / nx), np.linspace(2.4e6, 1.6e6, ny) / ny, thickness),
        depth=depth,
        wet=(depth < sea_floor).astype(np.float64),
        temperature=2.0 + (22.0 - 14.0 * y) * upper,
        salinity=34.7 + (0.9 - 1.1 * y + 0.1 * eddies) * upper,
        diffusivity=300.0 + 1200.0 * upper,
    )
    shapes = 3 * [grid] + 4 * [(*grid, 2, 2)]
    return ocean, Mixing(*(np.zeros(shape) for shape in shapes))
