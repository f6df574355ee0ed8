"""A share of right answers, and how sure it is."""

from typing import NamedTuple, Self

import numpy as np

from hsface._estimator import Integers, Mask

Z_95 = 1.96


class Accuracy(NamedTuple):
    """A count of right answers, with a 95% interval for their share."""

    right: int
    total: int
    low: float
    high: float

    @property
    def share(self) -> float:
        """right / total."""
        return self.right / self.total

    @classmethod
    def of(cls, hits: Mask, groups: Integers | None = None) -> Self:
        """Wilson's interval. Samples of one group err together, so they count for less.

        One group cannot show how groups differ, so its interval is for that group alone.
        """
        share, n = float(hits.mean()), float(len(hits))
        if groups is not None and (count := len(np.unique(groups))) > 1:
            spread = np.bincount(groups, hits - share) / n
            variance = float(spread @ spread) * count / (count - 1)
            n = min(n, share * (1 - share) / variance) if variance else count
        middle = (n * share + Z_95**2 / 2) / (n + Z_95**2)
        reach = Z_95 * (n * share * (1 - share) + Z_95**2 / 4) ** 0.5 / (n + Z_95**2)
        return cls(int(hits.sum()), len(hits), max(middle - reach, 0.0), min(middle + reach, 1.0))

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.right} of {self.total}; {self.low:.1%}-{self.high:.1%})"
