"""What the loop asks for an iteration, and how the host does one."""

import math
import time
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from surefoot.training.collect import Collector
from surefoot.training.learner import Learner
from surefoot.training.roster import Episode
from surefoot.training.state import Metrics, State

if TYPE_CHECKING:
    from surefoot.cluster.collect import RemoteCollector


class Iterated(NamedTuple):
    """What came of one iteration."""

    state: State
    metrics: Metrics
    episodes: list[Episode]  # that ended in it
    collect_seconds: float


class Trainer(Protocol):
    """The training copies and the learner together."""

    def iterate(self, state: State) -> Iterated:
        """Collect a rollout and learn from it."""

    def abandon(self, copies: np.ndarray) -> None:
        """Give up the episodes of these copies, which evaluation has borrowed."""

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy."""


class HostTrainer:
    """Steps environments from Python, here or on Ray."""

    def __init__(self, collector: "Collector | RemoteCollector", learner: Learner) -> None:
        self._collector, self._learner = collector, learner

    def iterate(self, state: State) -> Iterated:
        started, limit = time.monotonic(), self._learner.config.steps or math.inf
        rollout, episodes, steps = self._collector.collect(state.behavior, state.iterations, state.steps, limit)
        collecting = time.monotonic() - started
        state, metrics = self._learner.learn(state, rollout, steps - state.steps)
        return Iterated(state, metrics | self._collector.saturation(rollout), episodes, collecting)

    def abandon(self, copies: np.ndarray) -> None:
        self._collector.abandon(copies)

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return self._collector.batch.call(method, *args, **kwargs)
