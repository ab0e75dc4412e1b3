"""The cost model of a GPU."""

from typing import ClassVar

from tenfuse.cost_model.common import FourierCosts, FusionCosts, LoweringCosts, ReductionCosts
from tenfuse.cost_model.decisions import Overrides
from tenfuse.cost_model.model import CostModel


class GpuCostModel(CostModel):
    knobs: ClassVar = {}

    def __init__(self, overrides: Overrides) -> None:
        super().__init__(overrides)
        # What is stored, or what a cut body hands on, goes through main memory and not a cache.
        self.lowering = self._group("lowering", LoweringCosts(store_cost=60))
        self.fusion = self._group("fusion", FusionCosts(max_body_cost=5000))
        self.reductions = self._group("reductions", ReductionCosts(column_chunk=256))
        self.fourier = self._group("fourier", FourierCosts(registers=255))
        self._check_overrides()

    def lanes(self, itemsize: int) -> int:
        return 32
