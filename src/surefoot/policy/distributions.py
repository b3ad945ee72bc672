"""The distribution of an action: independent Gaussians for its continuous part, categoricals for its choices."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_FORBIDDEN = -1e9  # finite, so that 0 × log 0 is 0
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def log_tanh_slope(x: Any) -> jax.Array:
    """log(1 − tanh²x), in a form that stays finite where tanh saturates."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


def _along_rows(follow: Callable[[Any, Any], Any], rows: Any) -> Any:
    """Replace each row after the first by `follow` of the one before it and itself."""
    if isinstance(rows, np.ndarray):
        for row in range(1, len(rows)):
            rows[row] = follow(rows[row - 1], rows[row])
        return rows
    return jnp.concatenate([rows[:1], jax.lax.scan(lambda *pair: (follow(*pair),) * 2, rows[0], rows[1:])[1]])


class Distribution(NamedTuple):
    """A batch of action distributions, for C continuous numbers and K choices of at most M options."""

    mean: Any  # [..., C]
    log_std: Any  # [..., C]
    log_probs: Any  # [..., K, M]


@dataclass(frozen=True)
class ActionHead:
    """Reads a network's output as a distribution. The output is C means, then the logits of each choice in turn.

    A squashed action is tanh of a Gaussian sample. It is the sample that is stored and passed to `log_prob`.
    """

    squashed: tuple[bool, ...]  # of each continuous number
    sizes: tuple[int, ...]  # of each choice

    @property
    def width(self) -> int:
        return len(self.squashed) + sum(self.sizes)

    @cached_property
    def _slots(self) -> tuple[np.ndarray, np.ndarray]:
        """For choices padded to one size, [K, M]: where each option's logit is, and whether it exists."""
        sizes = np.array(self.sizes)[:, None]
        options = np.arange(sizes.max())
        return np.cumsum(sizes, axis=0) - sizes + np.minimum(options, sizes - 1), options < sizes

    def _logits(self, outputs: Any, mask: Any) -> Any:
        xp, logits = outputs.__array_namespace__(), outputs[..., len(self.squashed) :]
        if mask is not None:
            logits = xp.where(mask, logits, _FORBIDDEN)
        if len(set(self.sizes)) <= 1:
            return logits.reshape(*logits.shape[:-1], len(self.sizes), max(self.sizes, default=1))
        return xp.where(self._slots[1], logits[..., self._slots[0]], _FORBIDDEN)

    def noise(self, rng: Any, shape: tuple[int, ...], log_std: Any, persistence: Any = 0.0) -> Any:
        """Noise that turns `mode` into a sample when added to the outputs: Gaussian for means, Gumbel for logits.

        `persistence` is its correlation along the first axis. Each row on its own has the same distribution whatever
        that is: the Gaussian part drifts as an AR(1) process, and the Gumbel part is kept with that probability.
        `rng` is a NumPy generator, or its stand-in inside a compiled program.
        """
        gaussian, gumbel = rng.standard_normal((*shape, len(self.squashed))), rng.gumbel(size=(*shape, sum(self.sizes)))
        xp = gaussian.__array_namespace__()
        persists = xp is not np or persistence  # inside a program it has no value yet
        if persists and self.squashed:
            renewal = xp.sqrt(1 - persistence**2)
            gaussian = _along_rows(lambda before, fresh: persistence * before + renewal * fresh, gaussian)
        if persists and self.sizes:
            rows = xp.indices((*shape, 1))[0]
            drawn_at = xp.maximum.accumulate(xp.where(rng.random(rows.shape) < persistence, 0, rows), axis=0)
            gumbel = xp.take_along_axis(gumbel, drawn_at, axis=0)
        return xp.concatenate([gaussian * xp.exp(log_std), gumbel], axis=-1, dtype=np.float32)

    def mode(self, outputs: Any, mask: Any = None) -> tuple[Any, Any]:
        """The likeliest action, as its unsquashed continuous numbers and its choices."""
        return outputs[..., : len(self.squashed)], self._logits(outputs, mask).argmax(axis=-1)

    def squash(self, continuous: np.ndarray) -> np.ndarray:
        """The continuous numbers as the environment gets them."""
        return np.where(self.squashed, np.tanh(continuous), continuous) if any(self.squashed) else continuous

    def distribution(self, outputs: Any, log_std: Any, mask: Any = None) -> Distribution:
        mean = outputs[..., : len(self.squashed)]
        return Distribution(
            mean, jnp.broadcast_to(log_std, mean.shape), jax.nn.log_softmax(self._logits(outputs, mask))
        )

    def log_prob(self, distribution: Distribution, continuous: Any, choices: Any) -> jax.Array:
        """The joint log-probability of all of an action's parts, [...]."""
        mean, log_std, log_probs = distribution
        terms = []
        if self.squashed:
            density = -0.5 * ((continuous - mean) * jnp.exp(-log_std)) ** 2 - log_std - _LOG_SQRT_2PI
            if any(self.squashed):
                density -= np.array(self.squashed) * log_tanh_slope(continuous)
            terms.append(density.sum(-1))
        if self.sizes:
            terms.append((log_probs * (choices[..., None] == np.arange(log_probs.shape[-1]))).sum((-2, -1)))
        return sum(terms[1:], terms[0])

    def entropy(self, distribution: Distribution) -> jax.Array:
        """The joint entropy, [...]. Squashing adds E[log(1 − tanh²x)], taken by Gauss–Hermite quadrature."""
        mean, log_std, log_probs = distribution
        terms = []
        if self.squashed:
            gaussian = log_std + 0.5 + _LOG_SQRT_2PI
            if any(self.squashed):
                nodes, weights = np.polynomial.hermite_e.hermegauss(16)
                slopes = log_tanh_slope(mean[..., None] + jnp.exp(log_std)[..., None] * nodes)
                gaussian += np.array(self.squashed) * (slopes @ (weights / weights.sum()))
            terms.append(gaussian.sum(-1))
        if self.sizes:
            terms.append(-(jnp.exp(log_probs) * log_probs).sum((-2, -1)))
        return sum(terms[1:], terms[0])

    def kl(self, old: Distribution, new: Distribution) -> jax.Array:
        """KL(old ‖ new) in closed form, [...]. Squashing both leaves it as it is."""
        terms = []
        if self.squashed:
            spread = jnp.exp(2 * (old.log_std - new.log_std)) + ((old.mean - new.mean) * jnp.exp(-new.log_std)) ** 2
            terms.append((new.log_std - old.log_std + 0.5 * (spread - 1)).sum(-1))
        if self.sizes:
            terms.append((jnp.exp(old.log_probs) * (old.log_probs - new.log_probs)).sum((-2, -1)))
        return sum(terms[1:], terms[0])
