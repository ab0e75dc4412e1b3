"""Plans the arena again, so that reusing memory does not order nearby independent statements.

Two temporaries then share bytes only if every use of one already comes before every use of the
other, by a dependence or by a long distance. Only offsets change, and only in a program with no
control flow, whose temporaries have fixed sizes. Here two pairs of nests come to run at once:

    s: float32[64] at byte 512              s: float32[64]
    t: float32[64] at byte 512      =>      t: float32[64] at byte 256
    map i < 64:  s[i] = exp(a[i])
    map i < 64:  x[i] = s[63 - i]           and the same nests
    map i < 64:  t[i] = exp(b[i])
    map i < 64:  y[i] = t[63 - i]
"""

from collections.abc import Sequence

from tenfuse.backends.gpu.overlap import ALLOCATION_ALIGNMENT, BufferUses, dependences
from tenfuse.cost_model.gpu import LaunchCosts
from tenfuse.loopir.buffers import Buffer
from tenfuse.loopir.statements import For, If, LoopProgram, Nest, Stmt, SwapBuffers, buffers_of


def separate_branches(program: LoopProgram, costs: LaunchCosts) -> None:
    if any(isinstance(stmt, For | If | SwapBuffers) for stmt in program.body):
        return
    users, earlier = _users_and_earlier(program.body, costs.overlap_distance)
    if any(buffer.symbols for buffer in users):
        return

    def may_be_live_together(a: Buffer, b: Buffer) -> bool:
        return bool(users[a] & ~earlier[b] and users[b] & ~earlier[a])

    spans: dict[Buffer, tuple[int, int]] = {}
    for buffer in sorted(users, key=lambda buffer: -buffer.usual_bytes):
        taken = [span for b, span in spans.items() if may_be_live_together(b, buffer)]
        size, offset = buffer.usual_bytes + -buffer.usual_bytes % ALLOCATION_ALIGNMENT, 0
        for start, end in sorted(taken):
            if start - offset >= size:
                break
            offset = max(offset, end)
        buffer.offset, spans[buffer] = offset, (offset, offset + size)
        buffer.alias_scope = 0  # The first plan's scopes do not describe this one.
    program.shared_bytes = max((end for _, end in spans.values()), default=0)


def _users_and_earlier(
    stmts: Sequence[Stmt], distance: int
) -> tuple[dict[Buffer, int], dict[Buffer, int]]:
    """For each temporary, the statements that use it and those before them all, as bit sets."""
    users: dict[Buffer, int] = {}
    earlier: dict[Buffer, int] = {}
    _, ancestors = dependences(list(map(_uses, stmts)), lambda buffer: [buffer])
    for number, stmt in enumerate(stmts):
        distant = (1 << max(number - distance, 0)) - 1
        for buffer in buffers_of(stmt):
            if buffer.is_temporary:
                users[buffer] = users.get(buffer, 0) | 1 << number
                earlier[buffer] = earlier.get(buffer, -1) & (ancestors[number] | distant)
    return users, earlier


def _uses(stmt: Stmt) -> BufferUses:
    used = frozenset(buffers_of(stmt))
    written = frozenset(store.buffer for store in stmt.stores) if isinstance(stmt, Nest) else used
    return BufferUses(used, written)
