"""Orders the instructions of a long block so that independent chains of arithmetic alternate.

A core looks only a few dozen floating-point instructions ahead. With one `tanh` after another it
would wait out the latency of each, and LLVM leaves that to the core.
"""

import bisect
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from tenfuse.cost_model.cpu import CodegenCosts

_MOVABLE = re.compile(r"%v\d+ = (?!phi|load volatile|load ptr|call (?!.*@llvm\.))")
_REGISTER = re.compile(r"%v\d+")


def interleaved(lines: Sequence[str], costs: CodegenCosts) -> Iterator[str]:
    """The lines of a function, with nothing moved past a store, a call or a branch."""
    for movable, group in groupby(lines, lambda line: bool(_MOVABLE.match(line))):
        block = list(group)
        is_long = len(block) >= costs.min_interleaved_block
        yield from _scheduled(block, costs) if movable and is_long else block


def _latency(line: str, costs: CodegenCosts) -> int:
    if "= fdiv" in line or "@llvm.sqrt" in line:
        return costs.division_latency
    return costs.float_latency if "= f" in line or "= call" in line else 1


def _scheduled(block: list[str], costs: CodegenCosts) -> Iterator[str]:
    """List scheduling: takes each time the first instruction whose operands would be ready."""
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
        near = [at for at in available[: costs.candidates] if at <= available[0] + costs.lookahead]
        chosen = min(near, key=lambda at: max(ready_at[at], now))
        available.remove(chosen)
        yield block[chosen]
        now = max(now, ready_at[chosen]) + 1 / costs.issue_rate
        for user in users[chosen]:
            ready_at[user] = max(ready_at[user], now + _latency(block[chosen], costs))
            missing[user] -= 1
            if not missing[user]:
                bisect.insort(available, user)
