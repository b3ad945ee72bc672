"""The latest few rollouts, kept for the critic. Like the episodes in progress, they are not saved with a run."""

from collections import deque

import jax
import numpy as np

from surefoot.learning.samples import Rollout


class Replay:
    """Holds up to `size` rollouts, with their observations as the environment gave them."""

    def __init__(self, size: int) -> None:
        self._rollouts: deque[Rollout] = deque(maxlen=size)

    def exchange(self, rollout: Rollout, rng: np.random.Generator) -> Rollout:
        """Keep `rollout`, and return one of its shape made of copies' stretches drawn from the earlier ones."""
        rollout = rollout._replace(first=None, mask=None, continuous=None, choices=None)
        earlier = list(self._rollouts) or [rollout]
        self._rollouts.append(rollout)
        copies = rollout.valid.shape[1]
        drawn = rng.permutation(len(earlier) * copies)[:copies]
        columns = [drawn[drawn // copies == index] % copies for index in range(len(earlier))]
        return jax.tree.map(
            lambda *arrays: np.concatenate([a[:, c] for a, c in zip(arrays, columns, strict=True)], axis=1), *earlier
        )
