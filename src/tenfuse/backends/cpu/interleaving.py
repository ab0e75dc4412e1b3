"""Orders the instructions of a long block so that independent chains of arithmetic alternate.

A core looks only a few dozen floating-point instructions ahead. With one `tanh` after another it
would wait out the latency of each, and LLVM leaves that to the core.
"""

import bisect
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

_MOVABLE = re.compile(r"%v\d+ = (?!phi|load volatile|load ptr|call (?!.*@llvm\.))")
_REGISTER = re.compile(r"%v\d+")
_SHORTEST_BLOCK = 48
_LOOKAHEAD = 400  # Instructions. More chains at once would run out of registers.
_ISSUED_PER_CYCLE = 1.5


def interleaved(lines: Sequence[str]) -> Iterator[str]:
    """The lines of a function, with nothing moved past a store, a call or a branch."""
    for movable, group in groupby(lines, lambda line: bool(_MOVABLE.match(line))):
        block = list(group)
        yield from _scheduled(block) if movable and len(block) >= _SHORTEST_BLOCK else block


def _latency(line: str) -> int:
    if "= fdiv" in line or "@llvm.sqrt" in line:
        return 18
    return 4 if "= f" in line or "= call" in line else 1


def _scheduled(block: list[str]) -> Iterator[str]:
    """Each time, the first instruction whose operands would be ready by then."""
    makers: dict[str, int] = {}
    users: list[list[int]] = [[] for _ in block]
    missing = []
    for at, line in enumerate(block):
        result, *operands = _REGISTER.findall(line)
        needed = {makers[operand] for operand in operands if operand in makers}
        for maker in needed:
            users[maker].append(at)
        missing.append(len(needed))
        makers[result] = at
    ready_at = [0.0] * len(block)
    available = [at for at, count in enumerate(missing) if not count]
    now = 0.0
    while available:
        near = [at for at in available[:24] if at <= available[0] + _LOOKAHEAD]
        chosen = min(near, key=lambda at: max(ready_at[at], now))
        available.remove(chosen)
        yield block[chosen]
        now = max(now, ready_at[chosen]) + 1 / _ISSUED_PER_CYCLE
        for user in users[chosen]:
            ready_at[user] = max(ready_at[user], now + _latency(block[chosen]))
            missing[user] -= 1
            if not missing[user]:
                bisect.insort(available, user)
