"""Supervised learning with early stopping: the actor on the demonstrations' actions, the critic on their returns."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.errors import DivergedError
from surefoot.imitation.lessons import Lessons, Survey
from surefoot.learning import optimizers
from surefoot.learning.descent import Descent, descend, minibatches
from surefoot.policy.network import LOG_STD
from surefoot.policy.player import Policy
from surefoot.training.view import View

_ROUND_STEPS = 2**17  # between two looks at the held-out episodes, where an epoch has more
_MOST_HELD_OUT_STEPS = 2**15
_PATIENCE_ROUNDS, _PATIENCE_UPDATES = 3, 300  # both must pass without progress
_LEAST_GAIN, _LEAST_SHARE = 1e-3, 0.01  # progress lowers the loss by both
_RATE_SHARES = (1.0, 0.25, 0.0625)
_MOST_UPDATES = 50_000
_SECONDS_BETWEEN_LINES = 5.0


def log_likelihood(log_prob: Any) -> Any:
    """log π(a|s): behavior cloning (Pomerleau, 1991)."""
    return log_prob


def split(lengths: np.ndarray, holdout: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Episodes to learn from, and others to judge by. Steps of one episode are too alike to judge one another."""
    count = min(math.ceil(holdout * len(lengths)), len(lengths) - 1)
    shuffled = rng.permutation(len(lengths))
    held_out = _first(shuffled[:count], lengths, _MOST_HELD_OUT_STEPS)
    return shuffled[len(held_out) :], held_out


def _first(episodes: np.ndarray, lengths: np.ndarray, steps: int) -> np.ndarray:
    """The first episodes that together have `steps` steps, or all."""
    return episodes[: np.searchsorted(np.cumsum(lengths[episodes]), steps) + 1]


class Fit(NamedTuple):
    """The policy that did best on the judging episodes, and how it came about."""

    policy: Policy
    loss: float
    epochs: float


@dataclass
class Fitter:
    """Learns from the `training` episodes for as long as that helps on the `judging` ones."""

    config: Config
    lessons: Lessons
    training: np.ndarray
    judging: np.ndarray
    learning_rate: float
    epochs: int | None
    rng: np.random.Generator
    view: View

    def fit(self, policy: Policy, roles: tuple[str, ...]) -> Fit:
        """Each time that progress stalls, go back to the best weights and lower the rate; the third time, stop."""
        lengths = self.lessons.demonstrations.lengths
        plan = Descent(self.lessons.network, roles, log_likelihood, "squared", self.config.optimizer)
        best, epoch = Fit(policy, self._loss(policy, roles), 0.0), lengths[self.training].sum()
        steps, updates, said_at = 0, 0, time.monotonic()
        for share in _RATE_SHARES:
            policy, to_beat, idle_rounds, gained_at = best.policy, best.loss, 0, updates
            state = optimizers.initial_state(plan.optimizer, policy.weights)
            while idle_rounds < _PATIENCE_ROUNDS or updates - gained_at < _PATIENCE_UPDATES:
                if updates >= _MOST_UPDATES or steps >= (self.epochs or math.inf) * epoch:
                    return best
                episodes = _first(self.rng.permutation(self.training), lengths, _ROUND_STEPS)
                policy, state, taken = self._round(plan, policy, state, episodes, share * self.learning_rate)
                steps, updates, idle_rounds = steps + lengths[episodes].sum(), updates + taken, idle_rounds + 1
                if (loss := self._loss(policy, roles)) < best.loss:
                    best = Fit(policy, loss, float(steps / epoch))
                if loss < to_beat - max(_LEAST_GAIN, _LEAST_SHARE * to_beat):
                    to_beat, idle_rounds, gained_at = loss, 0, updates
                if time.monotonic() > said_at + _SECONDS_BETWEEN_LINES:
                    self.view.say(f"Epoch {steps / epoch:.1f}: the {roles[0]}'s least loss is {best.loss:.3g}")
                    said_at = time.monotonic()
        return best

    def _round(
        self, plan: Descent, policy: Policy, state: Any, episodes: np.ndarray, rate: float
    ) -> tuple[Policy, Any, int]:
        """One pass over these episodes. Memory and value targets are as the policy finds them before it."""
        lessons, data, updates = self.lessons, self.lessons.demonstrations, 0
        if lessons.network.memory_size or "critic" in plan.roles:
            survey = lessons.survey(policy, episodes, plan.roles)
        else:
            survey = Survey(data.rows(episodes), {}, None, None, None, None)
        sequences = np.flatnonzero(data.valid[survey.rows].reshape(-1, lessons.length).any(axis=1))
        weights, numbers = policy.weights, self._numbers(policy, rate)
        for piece in np.array_split(self.rng.permutation(sequences), -(-len(sequences) // lessons.piece)):
            samples = lessons.samples(policy, survey, piece)
            order, count = minibatches(self.rng, samples.valid.any(axis=0), lessons.minibatch, 1)
            weights, state, _ = jax.block_until_ready(
                descend(plan, weights, state, samples, order, np.int32(count), numbers)
            )
            updates += count
        return policy._replace(weights=jax.tree.map(np.asarray, weights)), state, updates

    def _numbers(self, policy: Policy, rate: float) -> dict[str, Any]:
        """σ stays as it is: fitted to a demonstrator with no noise, it would shrink without end."""
        log_std = float(np.max(policy.weights.get(LOG_STD, 0.0)))
        numbers = {"learning_rate": rate, "critic_learning_rate": rate, "log_std_min": log_std, "log_std_max": log_std}
        numbers["weight_decay"] = 0
        numbers |= dict.fromkeys(("entropy", "action_penalty", "clip", "dual_clip", "kl_coefficient", "value_clip"), 0)
        numbers |= {name: getattr(self.config, name) for name in ("value_weight", "adam_epsilon")}
        numbers["max_grad_norm"] = self.config.max_grad_norm or math.inf
        return {name: np.float32(value) for name, value in numbers.items()}

    def _loss(self, policy: Policy, roles: tuple[str, ...]) -> float:
        """Of the actor, if it is among the roles."""
        survey = self.lessons.survey(policy, self.judging, roles)
        losses = survey.surprise if "actor" in roles else np.square(survey.value - survey.target)
        loss = float(losses[self.lessons.demonstrations.valid[survey.rows]].mean())
        if not math.isfinite(loss):
            raise DivergedError(
                f"Cloning made the {roles[0]}'s loss NaN or infinite. Lower learning_rate, and keep the normalize"
                " settings on."
            )
        return loss
