"""All that learning changes, as one tree of arrays. Its field names are the names in a checkpoint."""

from typing import Any, NamedTuple

from surefoot.learning.optimizers import OptimizerState
from surefoot.policy.layers import Weights
from surefoot.policy.player import Policy
from surefoot.policy.statistics import Moments


class State(NamedTuple):
    """A run between two iterations. Random streams are not here: they follow from the seed and `iterations`."""

    policy: Policy  # what is evaluated and loaded: the averaged actor, the critic and the statistics
    weights: Weights  # what the optimizers move, and what collects rollouts
    optimizers: dict[str, OptimizerState]
    rewards: Moments
    iterations: int
    steps: int
    progress: float  # along the schedules; it only grows
    kl_coefficient: float
    rate_factor: float
    carried: Any = None  # the copies of a JAX environment and the critic's replay; on the host neither is saved

    @property
    def behavior(self) -> Policy:
        """The policy that collects the next rollout."""
        return self.policy._replace(weights=self.weights)


Metrics = dict[str, Any]
