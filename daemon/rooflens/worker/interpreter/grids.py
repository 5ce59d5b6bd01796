"""Finds a grid that puts rows on an axis where CUDA allows few programs."""

from __future__ import annotations

import math

from rooflens.worker.interpreter.accesses import CARD_BYTES, Inspector, stack
from rooflens.worker.interpreter.launching import GRID_LIMITS
from rooflens.worker.protocol import Hazard

# A count this small is as likely to be a constant, or a number of heads, as a size that grows.
LEAST_ROWS, LEAST_BATCH = 4, 16


class Grids(Inspector):
    def end_launch(self) -> None:
        launch = self.launch
        for axis, count in list(enumerate(launch.grid))[1:]:
            growth = (GRID_LIMITS[axis] + 1) / count
            if not self.hazards and self._grows(count) and launch.nbytes * growth <= CARD_BYTES:
                message = (
                    f"{launch.kernel} has {count:,} programs on axis {axis} of its grid, where CUDA allows "
                    f"{GRID_LIMITS[axis]:,}. The launch fails from {growth:,.0f} times this size, which takes "
                    f"{launch.nbytes * growth / 1e6:,.0f} MB. Put the axis that grows first."
                )
                self.hazards.append(Hazard("size", "its grid passes CUDA's limit", message, stack()))

    def _grows(self, count: int) -> bool:
        """Whether it is a tensor's rows or batch, or all the programs that there are."""
        shapes = [each.tensor.shape for each in self.launch.buffers]
        shape = max(shapes, key=math.prod, default=())
        is_rows = len(shape) > 1 and count == math.prod(shape[:-1])
        is_batch = len(shape) > 2 and count == shape[0] >= LEAST_BATCH
        return count >= LEAST_ROWS and (is_rows or is_batch or count == math.prod(self.launch.grid))
