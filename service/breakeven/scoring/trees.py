"""An ensemble as a scorer, laid out for the kernels on first use."""

from functools import cached_property

from breakeven.compiled import Floats
from breakeven.scoring.ensemble import Ensemble
from breakeven.scoring.lanes import Lanes, plan_lanes
from breakeven.scoring.walks import Walks, plan_walks


class Trees(Ensemble):
    """An `Ensemble` that can score rows. Its `lanes` and `walks` are derived from the nodes, and are not stored."""

    @cached_property
    def lanes(self) -> Lanes:
        return plan_lanes(self)

    @cached_property
    def walks(self) -> Walks:
        return plan_walks(self, self.lanes)

    def margins(self, matrix: Floats) -> Floats:
        return self.walks.margins(matrix)
