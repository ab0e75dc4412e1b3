"""The verifier stops each pass that has a fault put into it, and says what is wrong."""

import warnings
from typing import NamedTuple

import numpy as np
import pytest

import tenfuse
from tenfuse.backends.gpu.passes import fuse_epilogues, separate_branches
from tenfuse.driver.pass_manager import VerifierError
from tenfuse.loopir import dependence, independence
from tenfuse.schedule.attention import tiles as attention_tiles
from tenfuse.schedule.lower import bufferize
from tenfuse.schedule.matmul import symmetry, tiles
from tenfuse.schedule.passes import (
    allocate,
    bound_buffers,
    fuse,
    parallelize,
    plan_memory,
    sliding_window,
    tiling,
)


def two_totals(x, y):
    passing, lasting = np.sum(x * y, axis=1), np.sum(x * x, axis=1)
    return passing[2:] - passing[:-2], lasting


def stencil(x):
    t = np.tanh(x)
    return t[2:] + t[1:-1] + t[:-2]


def summed_stencil(x):
    return stencil(x).sum(axis=1)


def doubled(x):
    x *= 2


def two_parts(x, y):
    y[0, 1:] = x[1:] * 2
    y[1] = x + 1


def read_then_overwritten(x, y, z):
    y[1:] = x[0] * 2
    x[:, 1:] = 0
    z[1:] = 1


def running_rows(x):
    for i in range(1, len(x)):
        x[i] = np.tanh(x[i - 1])


def distant_rows(x):
    for i in range(203, len(x)):
        x[i] = np.cumsum(x[i - 203]) / x[i - 203].sum()


def normalised_rows(x):
    for i in range(len(x)):
        x[i] /= np.exp(x[i]).sum()


def rows_by_a_total(x):
    total = np.cumsum(x[0])
    for i in range(len(x)):
        x[i] /= (x[i] * total).sum()


def counted(x, at):
    counts = np.zeros(10)
    for i in range(len(x)):
        counts[at[i]] += np.exp(x[i]).sum()
    return counts


def chain(x):
    a = np.cumsum(x)
    b = np.cumsum(a[::-1])
    c = np.cumsum(b[::-1])
    return np.cumsum(c[::-1]) + np.cumsum(x[::-1])[::-1]


def kept_through_a_loop(x):
    kept = np.cumsum(x)
    for _ in range(10):
        x[:] = np.cumsum(x + kept)[::-1]
        x[:] = np.cumsum(x)[::-1]


def smoothed(x):
    for _ in range(10):
        x[1:-1] = (x[2:] + x[:-2]) / 2


def stencil_of_some_columns(x, counts):
    return stencil(x[:, : counts[0]])


def chain_of_pairs(x):
    kept = x[x > 0]
    return chain(np.outer(kept, kept))


def pairs_in_each_row(x):
    for i in range(len(x)):
        kept = x[i, : i + 1]
        x[i] = np.cumsum(np.outer(kept, kept), axis=0)[::-1].cumsum(axis=1).sum()


def pairs_of_each_row(x):
    totals = np.empty(len(x))
    for i in range(len(x)):
        kept = x[i, : i + 1]
        totals[i] = np.cumsum(np.outer(kept, kept), axis=0)[::-1].cumsum(axis=1).sum()
    return totals


def crossed_chains(x, y):
    a, b = np.cumsum(x), np.cumsum(y)
    c = np.cumsum(a[::-1])
    d = np.cumsum(b[::-1] + c[0])
    return d[::-1] * b + c[-1]


def product(a, b):
    return a @ b


def gram(a):
    return a @ a.T


def attention(q, k, v):
    scores = q @ k.transpose(0, 1, 3, 2)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def shifted_product(a, b):
    return np.exp((a @ b)[1:])


class Seeded(NamedTuple):
    """With the text `right` made `wrong` in `function`, the verifier says `message`."""

    function: object
    right: str
    wrong: str
    program: tuple
    message: str
    device: str = "cpu"


N, M = tenfuse.Dim("n", 3), tenfuse.Dim("m")
RING, BLOCKS = (stencil, (300, 2000)), (stencil, (100_000,))
RACE = r"threads race: a thread with tasks \d+ to \d+ (writes|reads) element \[.*\] of "
UNWRITTEN_PRIVATE = r"a thread with tasks \d+ to \d+ reads .* of private\d+ before that thread"
DEPENDENT = r"the points of a nest are not independent: \[.*\] writes element"
CHANGED = r"the pass has changed what is computed for element \[.*\] of "
OVERLAP = r"shared\d+ and shared\d+ overlap in the arena while both are live"
HEADS = (attention, *[np.ones((1, 4, 100, 32), np.float32)] * 3)


def a_warm_up_row_too_few(program):
    return Seeded(
        sliding_window._Band._ahead_of,
        "return Stage(lead, warmup)",
        "return Stage(lead, max(warmup - 1, 0))",
        program,
        f"after slide_windows: ({UNWRITTEN_PRIVATE}|{CHANGED})",
    )


def a_window_one_row_short(program, message):
    right = "window.newest - behind + height"
    return Seeded(tiling.tile, right, f"{right} - 1", program, f"after slide_windows: {message}")


def wrongly_independent(program, message):
    return Seeded(
        independence.has_independent_trips, "return all(", "return True or all(", program, message
    )


FAULTS = {
    "warm-up rows clear another thread's totals": Seeded(
        sliding_window._Band._ahead_of,
        "nest.kind is not Kind.MAP and any(lasting)",
        "False",
        (two_totals, (40_000, 8), (40_000, 8)),
        f"after slide_windows: {RACE}output",
    ),
    "a ring lacks a warm-up row": a_warm_up_row_too_few(RING),
    "a block lacks a warm-up row": a_warm_up_row_too_few(BLOCKS),
    "rows of run-time length lack one": a_warm_up_row_too_few(
        (stencil_of_some_columns, (300, 2000), np.ones(1, int))
    ),
    "a ring is a row short": a_window_one_row_short(RING, CHANGED),
    "a ring under a long sum is a row short": a_window_one_row_short(
        (summed_stencil, (300, 2000)), CHANGED
    ),
    "a block is a row short": a_window_one_row_short(BLOCKS, r"a store to private\d+ is out of"),
    "a window stays shared": Seeded(
        tiling.tile, "buffer.space = Space.PRIVATE", "pass", RING, f"{RACE}shared"
    ),
    "a stage does not run ahead": Seeded(
        sliding_window._Band._ahead_of, "lead = max(", "lead = min(", RING, "after slide_windows"
    ),
    "the last tile is lost": Seeded(
        tiling.tile,
        "(rows + height - 1) // height",
        "rows // height",
        (doubled, (100_003,)),
        r"no task writes element \[\d+\] of input0",
    ),
    "the last of very many tiles is lost": Seeded(
        tiling.tile,
        "(rows + height - 1) // height",
        "rows // height",
        (doubled, (10_000_003,)),
        r"no task writes element \[10000002\] of input0",
    ),
    "the last tile runs past the end": Seeded(
        tiling.tile,
        "minimum(since + height, length)",
        "since + height",
        (doubled, (100_003,)),
        "the symbol nest0_rows takes the value .*, outside its promised range",
    ),
    "a fused store loses its guards": Seeded(
        fuse._Group.fused,
        "nest.over(extents, index, guards, fetch)",
        "nest.over(extents, index, (), fetch)",
        (two_parts, (100,), (2, 100)),
        rf"after fuse_nests: ({CHANGED}input1|a store to input1 is out of bounds)",
    ),
    "a fusion crosses a dependence": Seeded(
        fuse._Group.join,
        "self._forced_shift(nest, successors)",
        "shift",
        (stencil, (100,)),
        f"after fuse_nests: {DEPENDENT}",
    ),
    "a fused load misses the store before it": Seeded(
        fuse._Group.fused,
        "pending.get((buffer, index), ())",
        "()",
        (lambda x: (t := np.tanh(x), t * 2), (100,)),
        r"after fuse_nests: element \[0\] of output1 is read before it is written",
    ),
    "a write moves before a read": Seeded(
        dependence.conflicts,
        "(a.writes or b.writes)",
        "a.writes",
        (read_then_overwritten, (9, 9), (10,), (10,)),
        f"after fuse_nests: {CHANGED}input1",
    ),
    "a store that is read is dropped": Seeded(
        fuse._drop_unread_stores,
        "s.buffer in read or ",
        "",
        (chain, (100,)),
        r"after fuse_nests: element \[0\] of shared\d+ is read before it is written",
    ),
    "an output's store is dropped": Seeded(
        fuse._drop_unread_stores,
        " or not s.buffer.is_temporary",
        "",
        (stencil, (100,)),
        r"after fuse_nests: element \[0\] of output1 is never written",
    ),
    "an argument's store is dropped": Seeded(
        fuse._drop_unread_stores,
        " or not s.buffer.is_temporary",
        "",
        (two_parts, (100,), (2, 100)),
        "after fuse_nests: the argument input1 is no longer written",
    ),
    "a copy overwrites its source": Seeded(
        bufferize.Bufferizer.overwrites_source,
        "return any(",
        "return False and any(",
        (smoothed, (100,)),
        f"after lower: {DEPENDENT}",
    ),
    "a recurrence is vectorised": wrongly_independent(
        (running_rows, (100, 100)), f"after lift_loops: {DEPENDENT}"
    ),
    "a distant recurrence is threaded": wrongly_independent(
        (distant_rows, (1000, 1000)), f"after parallelize_loops: {RACE}input0"
    ),
    "a scatter is threaded": wrongly_independent(
        (counted, (1000, 1000), np.zeros(1000, int)), f"after parallelize_loops: {RACE}output"
    ),
    "a trip's temporary stays shared": Seeded(
        parallelize._threaded,
        "buffer.space = Space.PRIVATE",
        "pass",
        (normalised_rows, (1000, 1000)),
        f"after parallelize_loops: {RACE}shared",
    ),
    "a shared temporary is made private": Seeded(
        independence.trip_local_buffers,
        " and users[b] <= inside",
        "",
        (rows_by_a_total, (1000, 1000)),
        r"private\d+ is private, but used outside any task",
    ),
    "a counter loses its let": Seeded(
        parallelize._threaded,
        "Let(loop.counter, position(trip + loop.start)), ",
        "",
        (normalised_rows, (1000, 1000)),
        r"after parallelize_loops: the symbol \w+ is used where it has no value",
    ),
    "threads share a row of tiles": Seeded(
        tiles._MatMulBuilder.some_tiles,
        "for at in (begin, end)",
        "for at in (begin - self.width, end)",
        (product, (300, 300), (300, 300)),
        f"after tile_matmuls: {RACE}output",
    ),
    "a factor is not packed": Seeded(
        tiles._MatMulBuilder._layers,
        "self._pack_y()",
        "pass",
        (product, (300, 300), (300, 300)),
        f"after tile_matmuls: {UNWRITTEN_PRIVATE}",
    ),
    "unmasked loads pass the last row": Seeded(
        tiles._MatMulBuilder._even_rows,
        'self.let("top", minimum(wanted, last_top), 0, last_top)',
        "wanted",
        (product, (101, 40), (40, 64)),
        "after tile_matmuls: an unmasked load from input0 is out of bounds",
    ),
    "mirrored stores do not say that they repeat": Seeded(
        symmetry.stored_twice, "repeated=True", "repeated=False", (gram, (700, 700)), DEPENDENT
    ),
    "attention leaves its sums unset": Seeded(
        attention_tiles.RowBuilder.build,
        "self.stmts += self.softmax.start(tiles * tall)",
        "pass",
        HEADS,
        f"after lower: {UNWRITTEN_PRIVATE}",
    ),
    "a lifetime ends a statement early": Seeded(
        plan_memory._first_fit,
        "p[2] <= last and first <= p[3]",
        "p[2] < last and first < p[3]",
        (chain, (100,)),
        f"after plan_memory: {OVERLAP}",
    ),
    "a lifetime ends inside a loop": Seeded(
        plan_memory._lifetimes,
        "max(last, ended)",
        "last",
        (kept_through_a_loop, (100,)),
        f"after plan_memory: {OVERLAP}",
    ),
    "the arena is too small": Seeded(
        plan_memory._Layout.pack,
        "+ ARENA_MARGIN if",
        "- 64 if",
        (chain, (100,)),
        r"shared\d+ does not lie within the \d+ bytes of its arena",
    ),
    "neighbours in the arena get two alias scopes": Seeded(
        plan_memory._number_alias_scopes,
        "start < end",
        "False",
        (chain, (100,)),
        "share memory, but are in different alias scopes",
    ),
    "swapped buffers get two alias scopes": Seeded(
        plan_memory._number_alias_scopes,
        "b in swapped or ",
        "",
        (smoothed, (10_000,)),
        r"input0 and shared\d+ share memory, but are in different alias scopes",
    ),
    "a plan suits only the typical sizes": Seeded(
        plan_memory._Layout.pack,
        "self._greatest([floor, *below])",
        "max([floor, *below], key=estimate)",
        (crossed_chains, (N,), (M,)),
        rf"(?s)after plan_memory: {OVERLAP}.*with m = \d+, n = \d+",
    ),
    "a run-time size is rounded down": Seeded(
        plan_memory._Layout.pack,
        " + ALIGNMENT - 1)",
        ")",
        (chain, (N,)),
        f"after plan_memory: {OVERLAP}",
    ),
    "buffers of run-time size get alias scopes": Seeded(
        plan_memory._number_alias_scopes,
        " or (b.is_temporary and b.symbols)",
        "",
        (chain, (N,)),
        "share memory, but are in different alias scopes",
    ),
    "live buffers share a block": Seeded(
        plan_memory._number_blocks,
        "_meet(life, t)",
        "life == t",
        (chain_of_pairs, (N,)),
        r"after plan_memory: shared\d+ and shared\d+ share a block while both are live",
    ),
    "a buffer is allocated after its first use": Seeded(
        allocate.allocate_buffers,
        "[*map(Allocate, due), stmt]",
        "[stmt, *map(Allocate, due)]",
        (chain_of_pairs, (N,)),
        r"after allocate_buffers: \w+ is used before it is allocated",
    ),
    "a buffer is allocated before its size is known": Seeded(
        allocate.allocate_buffers,
        "if not is_local(buffer, stmt)",
        "",
        (pairs_of_each_row, (N, M)),
        r"after allocate_buffers: the symbol \w+ is used where it has no value",
    ),
    "an output is not allocated": Seeded(
        allocate.allocate_buffers,
        "b.symbols <= known or",
        "b.symbols <= known or not b.is_temporary or",
        (chain_of_pairs, (N,)),
        r"after plan_memory: output\d has a size from data, but is never allocated",
    ),
    "a bound is too low": Seeded(
        bound_buffers._bound,
        "else limit for",
        "else limit - 1 for",
        (lambda x: chain(x[: int(x[0])]).sum(), (N,)),
        r"after bound_buffers: a store to shared\d+ is out of bounds",
    ),
    "a task's buffer is allocated before it has a size": Seeded(
        allocate.allocate_buffers,
        " or not buffer.symbols.isdisjoint(defined_in([stmt]))",
        "",
        (pairs_of_each_row, (N, M)),
        r"after allocate_buffers: the symbol \w+ is used where it has no value",
    ),
    "rows of any length lack a warm-up row": a_warm_up_row_too_few((stencil, (N, M))),
    "the last tile of any length is lost": Seeded(
        tiling.tile,
        "(rows + height - 1) // height",
        "rows // height",
        (doubled, (N,)),
        r"no task writes element \[\d+\] of input0",
    ),
    "the GPU's second plan reuses live memory": Seeded(
        separate_branches.separate_branches,
        "offset = max(offset, end)",
        "pass",
        (chain, (100,)),
        f"after separate_branches: {OVERLAP}",
        "cuda",
    ),
    "an epilogue on the GPU loses its guards": Seeded(
        fuse_epilogues._joined,
        "found.guards, fetch",
        "(), fetch",
        (shifted_product, (64, 64), (64, 64)),
        "after fuse_epilogues: a store to output2 is out of bounds, at index -1 of axis 0",
        "cuda",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_seeded_fault_is_caught(name, schedule, seed_fault):
    function, right, wrong, program, message, device = FAULTS[name]
    schedule(*program, device=device)
    seed_fault(function, right, wrong)
    with pytest.raises(VerifierError, match=message):
        schedule(*program, device=device)


def test_jit_does_not_fall_back_from_a_fault(seed_fault):
    seed_fault(*FAULTS["a fusion crosses a dependence"][:3])
    with warnings.catch_warnings(action="error"), pytest.raises(VerifierError):
        tenfuse.jit(stencil)(np.ones(100))


def test_the_torch_backend_does_not_fall_back_from_a_fault(seed_fault):
    torch = pytest.importorskip("torch")
    seed_fault(*FAULTS["an output's store is dropped"][:3])
    with pytest.raises(VerifierError):
        torch.compile(lambda x: x.sin() + 1, backend="tenfuse")(torch.ones(100))
    torch.compiler.reset()
