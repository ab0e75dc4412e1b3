"""Marks the stretches of a launch plan that are worth recording as CUDA graphs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from tenfuse.cost_model.gpu import LaunchCosts
from tenfuse.runtime.cuda.plan import (
    Command,
    Launch,
    LaunchBranch,
    LaunchLoop,
    Overlap,
    Replay,
    SwapSlots,
    walk,
)


def with_replays(commands: Sequence[Command], fixed: set[int], costs: LaunchCosts) -> list[Command]:
    """A stretch runs from one of the host's decisions to the next.

    Runs with the same sizes and the same arena agree in the `fixed` slots.
    """

    def count(command: Command) -> int | None:
        return _launch_count(command, costs.max_replayed)

    def inside(command: Command) -> Command:
        if isinstance(command, LaunchLoop):
            return replace(command, body=with_replays(command.body, fixed, costs))
        if isinstance(command, LaunchBranch):
            arms = command.then, command.otherwise
            return LaunchBranch(*(with_replays(arm, fixed, costs) for arm in arms))
        return command

    marked: list[Command] = []
    for is_recordable, group in groupby(commands, lambda command: count(command) is not None):
        run = list(group)
        if is_recordable and sum(filter(None, map(count, run))) >= costs.min_replayed:
            marked.append(Replay(sorted(_slots_read(run) - fixed), run))
        else:
            marked += map(inside, run)
    return marked


def _launch_count(command: Command, most: int) -> int | None:
    """How many launches `command` makes, if always the same ones, and in a loop at `most`."""
    match command:
        case Launch():
            return 1
        case SwapSlots():
            return 0
        case Overlap():
            return len(command.body)
        case LaunchLoop(trips=int(trips), tested=False):
            counts = [_launch_count(inner, most) for inner in command.body]
            total = max(trips, 0) * sum(filter(None, counts))
            return None if None in counts or total > most else total
    return None


def _slots_read(commands: Sequence[Command]) -> set[int]:
    """The slots whose values come from outside `commands`."""
    parts = list(walk(commands))
    used = {slot for part in parts if isinstance(part, Launch | SwapSlots) for slot in part.slots}
    return used - {part.counter for part in parts if isinstance(part, LaunchLoop)}
