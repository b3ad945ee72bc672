"""Evaluation during training: when to look, whether the target is confirmed, and the final score.

Costs are counted in steps and never in seconds, so that a seed repeats.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import Batch
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training import evidence
from surefoot.training.episodes import Played, play

if TYPE_CHECKING:
    from surefoot.cluster.copies import RemoteCopies
    from surefoot.training.compiled.arena import Arena

type Stage = Batch | RemoteCopies | Arena  # where episodes are played

_RECENT_EPISODES = 32
_PATIENCE = 12  # steps of training for each step that a look costs
_PATIENCE_NEAR_TARGET = 4
_LEAST_WAIT = 640  # steps of each copy between looks, while the target is far
_LEAST_TO_CONFIRM = 16
_CONFIRM_SHARE = 0.5  # of the steps trained so far
_SCORE_SHARE = 0.1
_REMATCH_SHARE, _MOST_IN_REMATCH = 0.025, 100
_LEAST_TO_SCORE, _USUAL_TO_SCORE = 10, 16
_MOST_COPIES_WAITED_FOR = 128  # a look in Gymnasium spends nothing on the idle ones among more


@dataclass(frozen=True)
class Record:
    """What the evaluator knows of the run so far. It is saved with each checkpoint."""

    recent: list[float] = field(default_factory=list)  # returns of the latest training episodes
    recent_lengths: list[int] = field(default_factory=list)
    first_mean: float | None = None  # of the first of them
    mean_length: float = 0.0
    evaluations: int = 0
    last_steps: int = 0
    last_mean: float | None = None
    last_cost: float | None = None  # of the last look's first episodes
    confirming_cost: float = 0.0  # of those that it played after them
    confirmed: float | None = None  # the target that has been confirmed

    def with_episodes(self, returns: list[float], lengths: list[int]) -> "Record":
        """The record after more training episodes."""
        if not returns:
            return self
        return replace(
            self,
            recent=(self.recent + returns)[-_RECENT_EPISODES:],
            recent_lengths=(self.recent_lengths + lengths)[-_RECENT_EPISODES:],
            first_mean=float(np.mean(returns)) if self.first_mean is None else self.first_mean,
            mean_length=float(np.mean(lengths)),
        )

    def nearness(self, target: float) -> float:
        """From 0, while at most 0.4 of the way from the first returns to `target` is gone, to 1 from 0.9 of it."""
        if self.first_mean is None:
            return 0.0
        level = max(float(np.quantile(self.recent, 0.75)), -np.inf if self.last_mean is None else self.last_mean)
        way = abs(target - self.first_mean)
        return float(np.interp(level, (target - 0.6 * way, target - 0.1 * way), (0, 1)))

    def worst(self, played: Played, time_limit: int) -> float:
        """The return of a failure that `played` may have missed: the worst that training has lately seen.

        If every episode lasted to the time limit with the same return, the task is to survive, and each step has been
        a trial. Early ends in training are then put down to its noise.
        """
        survives = not played.returns.std() and played.lengths.min() >= time_limit
        episodes = zip(self.recent, self.recent_lengths, strict=True)
        return min((total for total, length in episodes if length >= time_limit or not survives), default=np.inf)


class Evaluation(NamedTuple):
    """The greedy returns of one look at the policy, and whether they confirm the target."""

    returns: np.ndarray
    confirmed: bool
    merit: float  # what ranks the policy: its mean; once tested, that of the test, but the target at least


class Evaluator:
    """Judges policies on `batch`. `rehearsal`, if given, is a faster look-alike that weeds out failures first."""

    def __init__(self, config: Config, network: Network, batch: Stage, rehearsal: Batch | None = None) -> None:
        self._config, self._network, self._batch, self._rehearsal = config, network, batch, rehearsal
        self._cost, self._copies = 0.0, config.num_envs
        if config.backend == "gymnasium" and isinstance(batch, Batch) and batch.can_idle:
            self._copies = min(config.num_envs, _MOST_COPIES_WAITED_FOR)
        self._first_look: tuple[Policy, np.ndarray, float] | None = None  # returns that the score may count; their cost
        self.touched = np.zeros(batch.size, bool)  # the copies that the latest evaluation used
        self.cut = 0  # episodes that reached eval_max_steps

    def is_due(self, record: Record, steps: int) -> bool:
        """Whether enough training has passed. Looks come sooner once training or the last look is near the target."""
        config, waited = self._config, steps - record.last_steps
        if config.eval_every != "auto":
            return 0 < config.eval_every <= waited
        length = record.mean_length or min(steps / config.num_envs, config.eval_max_steps)
        cost = record.last_cost or self._price(config.eval_episodes * length, length)
        nearness = 0.0 if config.target is None else record.nearness(config.target)
        far = max(_PATIENCE * cost, _LEAST_WAIT * self._copies)
        return waited >= (1 - nearness) * far + nearness * _PATIENCE_NEAR_TARGET * cost + record.confirming_cost

    def evaluate(self, record: Record, policy: Policy, steps: int) -> tuple[Record, Evaluation]:
        """Play `eval_episodes`, and if they reach the target, as many more as it takes to confirm or to doubt it."""
        config, self._cost, self.touched[:] = self._config, 0.0, False
        rng = generator(config.seed, Stream.EVALUATION, record.evaluations)
        count, may_score = config.eval_episodes, self._may_score_by_look and not record.evaluations
        if may_score and steps == config.steps:  # to play the score's episodes now saves waiting for them again
            count = max(count, self._first_to_score(record, steps))
        played = self._play(self._batch, policy, draw_seeds(rng, count))
        returns, confirmed, cost = played.returns[: config.eval_episodes], False, self._cost
        self._first_look = (policy, played.returns, cost) if may_score else None
        merit = returns.mean()
        if config.target is not None and returns.mean() >= config.target:
            more, confirmed = self._confirm(self._rehearsal or self._batch, policy, rng, played, record, steps)
            if self._rehearsal is None:
                returns = more
            elif confirmed:  # the rehearsal has met the rare failures, so none need be imagined
                more, confirmed = self._confirm(self._batch, policy, rng, played, Record(), steps)
                returns = more
            # A test stops at bad news, so it must not lose to a lucky look that fell short and was never tested.
            merit = max(more.mean(), config.target)
        return replace(
            record,
            evaluations=record.evaluations + 1,
            last_steps=steps,
            last_mean=float(returns.mean()),
            last_cost=cost,
            confirming_cost=self._cost - cost,
            confirmed=config.target if confirmed else None,
        ), Evaluation(returns, confirmed, float(merit))

    def _confirm(
        self, batch: Stage, policy: Policy, rng: np.random.Generator, played: Played, record: Record, steps: int
    ) -> tuple[np.ndarray, bool]:
        """Play on until the target is confirmed, out of reach, or not yet worth the episodes that it would take."""
        target, time_limit = self._config.target, self._config.eval_max_steps
        assert target is not None
        while True:
            returns = played.returns
            needed = evidence.episodes_needed(returns, record.worst(played, time_limit), target, _LEAST_TO_CONFIRM)
            # A narrow pass takes many episodes to confirm, and widening it by training is then the cheaper way. That
            # does not hold if every episode scores the same, which is usually the most that there is.
            affordable = max(_CONFIRM_SHARE * steps / played.lengths.mean(), 2 * _LEAST_TO_CONFIRM)
            if needed is None or needed == len(returns) or (needed > affordable and returns.std()):
                return returns, needed == len(returns)
            # A few episodes at once cost little more than one. Small stages find a failure before much is spent.
            together = min(batch.size, 8)
            count = together * -(-min(needed - len(returns), 3 * len(returns)) // together)
            more = self._play(batch, policy, draw_seeds(rng, count))
            played = more._replace(
                returns=np.append(returns, more.returns), lengths=np.append(played.lengths, more.lengths)
            )

    def rematch(
        self, record: Record, policy: Policy, look: Evaluation, best: Policy, best_merit: float, steps: int
    ) -> float | None:
        """The mean return of the run's last `policy` if, on new seeds that both play, it does as well as `best`.

        The highest of many small looks is partly luck, and would often push out a policy that has since improved.
        """
        assert record.last_cost is not None
        each = max(record.mean_length, record.last_cost / self._config.eval_episodes)
        count = min(int(_REMATCH_SHARE * steps / each), _MOST_IN_REMATCH)
        doubt = 3 * look.returns.std() * np.sqrt(2 / len(look.returns))
        if count < self._config.eval_episodes or look.merit + doubt < best_merit:
            return None
        seeds = draw_seeds(generator(self._config.seed, Stream.REMATCH, record.evaluations), count)
        ours, theirs = (self._play(self._batch, each, seeds).returns.mean() for each in (policy, best))
        return float(ours) if ours >= theirs else None

    def score(self, record: Record, policy: Policy, steps: int, threshold: float | None) -> np.ndarray:
        """Returns on seeds that chose nothing. If their number is open, play on while `threshold` is in doubt."""
        config, look = self._config, self._first_look
        returns, self._cost = look[1:] if look and look[0] is policy else (np.empty(0), 0.0)
        most = evidence.FRESH_EPISODES if config.score_episodes == "auto" else config.score_episodes
        chose_nothing = self._may_score_by_look and record.evaluations == 1
        seeds = draw_seeds(generator(config.seed, Stream.EVALUATION if chose_nothing else Stream.SCORE), most)
        count = max(self._first_to_score(record, steps), config.eval_episodes * chose_nothing)
        while True:
            if len(more_seeds := seeds[len(returns) : count]):
                returns = np.append(returns, self._play(self._batch, policy, more_seeds).returns)
            if len(returns) >= most:
                return returns[:most]
            affordable = int(len(returns) * _SCORE_SHARE * steps / self._cost)
            more = 2 * len(returns) if threshold is not None and _in_doubt(returns, record, threshold) else 0
            if (count := max(more, affordable if affordable > 1.5 * len(returns) else 0)) <= len(returns):
                return returns

    @property
    def _may_score_by_look(self) -> bool:
        """Whether a look that is the run's only one has no policy to choose and no target to stop at."""
        return self._config.target is None and self._config.score_episodes == "auto"

    def _first_to_score(self, record: Record, steps: int) -> int:
        """How many episodes the score starts with: the fewest, where the usual number would outlast the training."""
        if self._config.score_episodes != "auto":
            return self._config.score_episodes
        outlasts = 0 < steps < _USUAL_TO_SCORE * (record.mean_length or self._config.eval_max_steps)
        return _LEAST_TO_SCORE if outlasts else max(_LEAST_TO_SCORE, min(self._batch.size, _USUAL_TO_SCORE))

    def _play(self, batch: Stage, policy: Policy, seeds: np.ndarray) -> Played:
        task = policy, seeds, self._config.eval_max_steps
        played = play(batch, self._network, *task) if isinstance(batch, Batch) else batch.play(*task)
        self._cost += self._price(played.lengths.sum(), played.advances)
        if batch is self._batch:
            self.touched |= played.touched
            self.cut += played.cut
        return played

    def _price(self, steps: float, advances: float) -> float:
        """In steps of training. Waiting for a few long episodes costs more than their own steps."""
        return float(max(steps, advances * self._copies / 4, 1))


def _in_doubt(returns: np.ndarray, record: Record, threshold: float) -> bool:
    """Whether more episodes might change the verdict. One that agrees with a confirmed target needs no more."""
    if returns.mean() < threshold:
        return returns.mean() + 2 * returns.std() / np.sqrt(len(returns)) >= threshold
    worst = min(record.recent, default=returns.min())
    return record.confirmed is None and evidence.lower_bound(returns, worst) < threshold
