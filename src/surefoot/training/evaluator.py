"""Evaluation during training: when to look, whether the target is confirmed, and the final score.

Costs are counted in steps and never in seconds, so that a seed repeats.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import Batch
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training import evidence
from surefoot.training.episodes import Played, play

_RECENT_EPISODES = 32
_PATIENCE = 12  # steps of training for each step that the last evaluation cost
_PATIENCE_NEAR_TARGET = 2
_LEAST_TO_CONFIRM = 16
_SCORE_SHARE = 0.1


@dataclass(frozen=True)
class Record:
    """What the evaluator knows of the run so far. It is saved with each checkpoint."""

    recent: list[float] = field(default_factory=list)  # returns of the latest training episodes
    first_mean: float | None = None  # of the first of them
    mean_length: float = 0.0
    evaluations: int = 0
    last_steps: int = 0
    last_cost: float | None = None
    confirmed: float | None = None  # the target that has been confirmed

    def with_episodes(self, returns: list[float], lengths: list[int]) -> "Record":
        """The record after more training episodes."""
        if not returns:
            return self
        recent = (self.recent + returns)[-_RECENT_EPISODES:]
        first_mean = float(np.mean(returns)) if self.first_mean is None else self.first_mean
        return replace(self, recent=recent, first_mean=first_mean, mean_length=float(np.mean(lengths)))


class Evaluation(NamedTuple):
    """The greedy returns of one look at the policy, and whether they confirm the target."""

    returns: np.ndarray
    confirmed: bool


class Evaluator:
    """Judges policies on `batch`. `rehearsal`, if given, is a faster look-alike that weeds out failures first."""

    def __init__(self, config: Config, network: Network, batch: Batch, rehearsal: Batch | None = None) -> None:
        self._config, self._network, self._batch, self._rehearsal = config, network, batch, rehearsal
        self._cost = 0.0
        self.touched = np.zeros(batch.size, bool)  # the copies that the latest evaluation used
        self.cut = 0  # episodes that reached eval_max_steps

    def is_due(self, record: Record, steps: int) -> bool:
        """Whether enough training has passed. Looks come sooner once training episodes get near the target."""
        config, waited = self._config, steps - record.last_steps
        if config.eval_every != "auto":
            return 0 < config.eval_every <= waited
        length = record.mean_length or min(steps / config.num_envs, config.eval_max_steps)
        cost = record.last_cost or self._price(config.eval_episodes * length, length)
        if config.target is not None and record.first_mean is not None:
            near = config.target - 0.1 * abs(config.target - record.first_mean)
            if np.quantile(record.recent, 0.75) >= near:
                return waited >= _PATIENCE_NEAR_TARGET * cost
        return waited >= _PATIENCE * cost

    def evaluate(self, record: Record, policy: Policy, steps: int) -> tuple[Record, Evaluation]:
        """Play `eval_episodes`, and if they reach the target, as many more as it takes to confirm or to doubt it."""
        config, self._cost, self.touched[:] = self._config, 0.0, False
        rng = generator(config.seed, Stream.EVALUATION, record.evaluations)
        returns = self._play(self._batch, policy, draw_seeds(rng, config.eval_episodes)).returns
        confirmed = False
        if config.target is not None and returns.mean() >= config.target:
            worst = min(record.recent, default=returns.min())
            if self._rehearsal is None or self._confirm(self._rehearsal, policy, rng, returns, worst)[1]:
                # A rehearsal has already played enough episodes to have met the rare failures.
                worst = np.inf if self._rehearsal else worst
                returns, confirmed = self._confirm(self._batch, policy, rng, returns, worst)
        record = replace(record, evaluations=record.evaluations + 1, last_steps=steps, last_cost=self._cost)
        return replace(record, confirmed=config.target if confirmed else None), Evaluation(returns, confirmed)

    def _confirm(
        self, batch: Batch, policy: Policy, rng: np.random.Generator, returns: np.ndarray, worst: float
    ) -> tuple[np.ndarray, bool]:
        target = self._config.target
        assert target is not None
        while (needed := evidence.episodes_needed(returns, worst, target, _LEAST_TO_CONFIRM)) is not None:
            if needed == len(returns):
                return returns, True
            # Whole rounds cost little more than part of one. Small stages find a failure before much is spent.
            rounds = -(-min(needed - len(returns), 2 * len(returns)) // batch.size)
            returns = np.append(returns, self._play(batch, policy, draw_seeds(rng, rounds * batch.size)).returns)
        return returns, False

    def score(self, record: Record, policy: Policy, steps: int, threshold: float | None) -> np.ndarray:
        """Returns on seeds that chose nothing. If their number is open, play on while `threshold` is in doubt."""
        config, self._cost = self._config, 0.0
        most = evidence.FRESH_EPISODES if config.score_episodes == "auto" else config.score_episodes
        seeds = draw_seeds(generator(config.seed, Stream.SCORE), most)
        returns, count = np.empty(0), max(10, min(self._batch.size, 16)) if config.score_episodes == "auto" else most
        while count > len(returns):
            returns = np.append(returns, self._play(self._batch, policy, seeds[len(returns) : count]).returns)
            affordable = int(len(returns) * _SCORE_SHARE * steps / self._cost)
            more = 2 * len(returns) if threshold is not None and _in_doubt(returns, record, threshold) else 0
            count = min(most, max(more, affordable if affordable > 1.5 * len(returns) else 0))
        return returns

    def _play(self, batch: Batch, policy: Policy, seeds: np.ndarray) -> Played:
        played = play(batch, self._network, policy, seeds, self._config.eval_max_steps)
        self._cost += self._price(played.lengths.sum(), played.advances)
        if batch is self._batch:
            self.touched |= played.touched
            self.cut += played.cut
        return played

    def _price(self, steps: float, advances: float) -> float:
        """In steps of training. Waiting for a few long episodes costs more than their own steps."""
        return float(max(steps, advances * self._config.num_envs / 4, 1))


def _in_doubt(returns: np.ndarray, record: Record, threshold: float) -> bool:
    """Whether more episodes might change the verdict. One that agrees with a confirmed target needs no more."""
    if returns.mean() < threshold:
        return returns.mean() + 2 * returns.std() / np.sqrt(len(returns)) >= threshold
    worst = min(record.recent, default=returns.min())
    return record.confirmed is None and evidence.lower_bound(returns, worst) < threshold
