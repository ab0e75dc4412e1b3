"""Runs an FX graph as a program that can say which of the user's lines it is at."""

import os
import re
from typing import Any

import torch
from torch import fx

from tenfuse.ir.graph import SourceLine

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def line_of(node: fx.Node) -> SourceLine | None:
    """The innermost line that made the node, outside PyTorch if there is one."""
    frames = _FRAME.findall(node.stack_trace or "")
    own = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return SourceLine(own[-1][0], int(own[-1][1])) if own else None


def is_aten(graph: fx.Graph) -> bool:
    """Whether the graph was traced down to ATen, as by AOTAutograd, and not only by Dynamo."""
    return any("val" in node.meta for node in graph.find_nodes(op="placeholder"))


class FxInterpreter(fx.Interpreter):
    running_line: SourceLine | None = None

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: fx.Node) -> Any:
        self.running_line = line_of(node)
        return super().run_node(node)
