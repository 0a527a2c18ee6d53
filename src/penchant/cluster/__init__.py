"""Training, recommending and trials across a Ray cluster. Ray schedules, moves data and repeats lost work."""

from penchant.cluster.batches import recommend
from penchant.cluster.connection import connected
from penchant.cluster.fitting import fit
from penchant.cluster.trials import executor

__all__ = ["connected", "executor", "fit", "recommend"]
