"""Runs one pass, and verifies, times or dumps it on request.

`TENFUSE_PASSES` lists what is wanted, such as "verify,time" or "dump=fuse_nests".
`TENFUSE_DEBUG` asks for everything.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from tenfuse.cost_model.model import CostModel
from tenfuse.ir.graph import Graph
from tenfuse.ir.verify import verify as verify_graph
from tenfuse.loopir.printer import format_program
from tenfuse.loopir.statements import LoopProgram

_IR = TypeVar("_IR", Graph, LoopProgram)
_Result = TypeVar("_Result")
_Settings = ParamSpec("_Settings")

_REQUESTS = ("verify", "time", "dump", "decisions", "thresholds")


class VerifierError(BaseException):
    """A pass has broken the IR. This is no `Exception`, so that no fallback to Python hides it."""


def requests() -> set[str]:
    """What the environment asks of the compiler."""
    if os.environ.get("TENFUSE_DEBUG"):
        return {*_REQUESTS}
    wanted = set(os.environ.get("TENFUSE_PASSES", "").replace(",", " ").split())
    for word in wanted:
        if word not in _REQUESTS and not word.startswith("dump="):
            choices = ", ".join(_REQUESTS)
            raise ValueError(f"TENFUSE_PASSES has {word!r}; choose from {choices} and dump=PASS")
    return wanted


def report(text: str) -> None:
    print(f"tenfuse: {text}", file=sys.stderr)


def report_costs(costs: CostModel) -> None:
    """Prints the thresholds and the decisions, by the names that `TENFUSE_OVERRIDE` takes."""
    wanted = requests()
    for name, value in costs.thresholds().items() if "thresholds" in wanted else ():
        report(f"{name}={value}")
    for decision in costs.decisions if "decisions" in wanted else ():
        report(str(decision))


def run_pass(
    transform: Callable[Concatenate[_IR, _Settings], _Result],
    ir: _IR,
    /,
    *args: _Settings.args,
    **keywords: _Settings.kwargs,
) -> _Result:
    """A pass over a graph returns new IR. A pass over a loop program changes it in place."""
    name, wanted = transform.__name__, requests()
    start = time.perf_counter()
    result = transform(ir, *args, **keywords)
    milliseconds = 1000 * (time.perf_counter() - start)
    after = result if isinstance(result, Graph | LoopProgram) else ir
    if "time" in wanted:
        report(f"{name} took {milliseconds:.1f} ms")
    if not wanted.isdisjoint(["dump", f"dump={name}"]):
        report(f"after {name}\n{after if isinstance(after, Graph) else format_program(after)}")
    verify_on_request(after, f"after {name}", ir if isinstance(ir, Graph) else None)
    return result


def verify_on_request(ir: Graph | LoopProgram, when: str, before: Graph | None = None) -> None:
    if "verify" not in requests():
        return
    try:
        if isinstance(ir, Graph):
            verify_graph(ir, before)
        else:
            from tenfuse.loopir.verify import verify as verify_loops

            verify_loops(ir)
    except Exception as error:
        raise VerifierError(f"{when}: {error}") from error
