"""Ways to bring raw scores into 0 to 100, with kube-scheduler's rounding."""

import numpy as np

from berth.ledger.table import Floats
from berth.plugins.protocols import MAX_SCORE


def share_of_highest(raw: Floats) -> Floats | None:
    """The highest gets 100, and the rest in proportion. None if all are 0."""
    highest = raw.max()
    return np.floor(raw * MAX_SCORE / highest) if highest else None


def lowest_to_highest(raw: Floats) -> Floats | None:
    """The lowest gets 0 and the highest 100. None if all are equal."""
    lowest, highest = raw.min(), raw.max()
    return np.floor((raw - lowest) / (highest - lowest) * MAX_SCORE) if highest > lowest else None
