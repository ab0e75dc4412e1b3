"""Runs a compiled stencil over a grid in chunks, on a Dask cluster of two worker processes.

Run it with `python -m tenfuse.examples.tiles`. It needs `dask[array,distributed]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tenfuse

STEPS = 8  # A cell depends on those this far away, so chunks must overlap by as much.


@tenfuse.jit(strict=True)
def diffuse(u: NDArray[np.float64]) -> NDArray[np.float64]:
    u = u.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    return u


def local_cluster() -> Any:
    """Dask gives each worker process one thread for its libraries, and tenfuse keeps to that."""
    from distributed import LocalCluster

    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=2, threads_per_worker=1, **addresses)


def diffuse_in_chunks(grid: NDArray[np.float64], side: int) -> Any:
    """`diffuse` on a periodic grid, whose sides are multiples of `side`."""
    import dask.array

    # Compiled here, the machine code travels with the function, and no worker generates any.
    diffuse.engine(np.empty((side + 2 * STEPS,) * 2))
    chunks = dask.array.from_array(grid, chunks=side)
    tiles = chunks.map_overlap(diffuse, depth=STEPS, boundary="periodic", meta=grid[:0, :0])
    return tiles.compute()


def diffuse_whole(grid: NDArray[np.float64]) -> Any:
    return diffuse(np.pad(grid, STEPS, "wrap"))[STEPS:-STEPS, STEPS:-STEPS]


def main() -> None:
    from distributed import Client

    grid = np.random.default_rng(0).random((2048, 2048))
    with local_cluster() as cluster, Client(cluster):
        difference = np.abs(diffuse_in_chunks(grid, 512) - diffuse_whole(grid)).max()
    print(f"16 chunks on two workers differ from one process by {difference}")


if __name__ == "__main__":
    main()
