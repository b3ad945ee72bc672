"""Summing up a few noisy seeds, as Agarwal et al. (2021) advise: interquartile means with bootstrap intervals."""

from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """An interquartile mean with its 95% interval: numbers, or arrays of them."""

    middle: Any
    low: Any
    high: Any


def interquartile_mean(values: Any) -> Any:
    """The mean along the last axis, without the lowest and the highest quarter (rounded down)."""
    ordered = np.sort(np.asarray(values, float))
    cut = ordered.shape[-1] // 4
    return ordered[..., cut : ordered.shape[-1] - cut].mean(axis=-1)


def estimate(values: Any) -> Estimate:
    """The interquartile mean along the last axis, and its percentile bootstrap interval. The same values repeat it."""
    values = np.asarray(values, float)
    picks = np.random.default_rng(0).integers(values.shape[-1], size=(_RESAMPLES, values.shape[-1]))
    low, high = np.percentile(interquartile_mean(np.sort(values)[..., picks]), [2.5, 97.5], axis=-1)
    return Estimate(interquartile_mean(values), low, high)


def largest_drop(curve: Any) -> float:
    """The furthest that a curve falls below an earlier peak."""
    curve = np.asarray(curve, float)
    return float((np.maximum.accumulate(curve) - curve).max(initial=0))


def median_arrival(arrivals: list[float | None]) -> float | None:
    """The point by which half of the seeds had arrived; None if fewer ever did. A seed that never did is None."""
    arrived = sorted(arrival for arrival in arrivals if arrival is not None)
    needed = (len(arrivals) + 1) // 2
    return arrived[needed - 1] if len(arrived) >= needed > 0 else None
