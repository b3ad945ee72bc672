"""When a sample of returns is enough to say that 100 fresh episodes will average the target."""

import math

import numpy as np

FRESH_EPISODES = 100
MOST_EPISODES = 200
_STANDARD_ERRORS = 2.5


def lower_bound(returns: np.ndarray, worst: float, count: int | None = None) -> float:
    """A mean that 100 fresh episodes are very likely to beat: m − 2.5 s √(1/n + 1/100).

    A small sample may have missed a rare failure, and then looks far steadier than the policy is. So one imagined
    episode with the return `worst` joins it, until the sample is as large as it gets. With `count`, it is the bound
    once that many episodes look like these.
    """
    count = count or len(returns)
    mean, gap = returns.mean(), max(returns.mean() - worst, 0) if count < MOST_EPISODES else 0
    variance = returns.var() + gap**2 / (count + 1)
    return float(mean - gap / (count + 1) - _STANDARD_ERRORS * math.sqrt(variance * (1 / count + 1 / FRESH_EPISODES)))


def episodes_needed(returns: np.ndarray, worst: float, target: float, least: int) -> int | None:
    """The fewest episodes like these, and at least `least`, whose bound reaches `target`; None if too many."""
    counts = range(max(len(returns), least), max(len(returns), MOST_EPISODES) + 1)
    if lower_bound(returns, worst, counts[-1]) < target:
        return None
    return next(count for count in counts if lower_bound(returns, worst, count) >= target)
