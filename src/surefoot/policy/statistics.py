"""Running means and deviations, for NumPy and JAX arrays alike."""

from typing import Any, NamedTuple, Self

import numpy as np


class Moments(NamedTuple):
    """The count, mean and variance of everything seen so far."""

    samples: Any
    mean: Any
    variance: Any

    @classmethod
    def empty(cls, shape: tuple[int, ...] = (), dtype: type = np.float64) -> Self:
        return cls(np.zeros((), dtype), np.zeros(shape, dtype), np.zeros(shape, dtype))

    @classmethod
    def of(cls, values: Any, valid: Any, axis: Any = None) -> Self:
        """The moments of `values` where `valid`, over `axis`.

        A second pass corrects the rounding error of the first mean, which would give a constant a deviation.
        """
        xp = values.__array_namespace__()
        count = valid.sum(axis, keepdims=True).astype(values.dtype)

        def average(array: Any) -> Any:
            return xp.where(valid, array, 0).sum(axis, keepdims=True) / xp.maximum(count, 1)

        mean = average(values)
        mean = mean + average(values - mean)
        return cls(*(moment.squeeze(axis) for moment in (count, mean, average((values - mean) ** 2))))

    def merge(self, other: Self) -> Self:
        """The moments of both sets of samples together (Chan, Golub and LeVeque's pairwise update)."""
        samples = self.samples + other.samples
        share = other.samples / (samples + (samples == 0))
        gap = other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap * gap
        return type(self)(samples, self.mean + share * gap, variance)

    @property
    def deviation(self) -> Any:
        """The standard deviation; 0 where it is only the rounding error of a constant."""
        xp = self.variance.__array_namespace__()
        deviation = xp.sqrt(self.variance)
        return xp.where(deviation > 16 * np.finfo(deviation.dtype).eps * abs(self.mean), deviation, 0)
