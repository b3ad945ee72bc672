"""The arithmetic of one iteration's learning. It runs on a NumPy rollout, or is traced into a compiled program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from surefoot.learning.aids import floor_rewards
from surefoot.learning.descent import Descent, Numbers, descend
from surefoot.learning.optimizers import OptimizerState
from surefoot.learning.samples import Estimator, Rollout, Samples, estimate, with_replay
from surefoot.learning.trust_region import trust_region_step
from surefoot.policy import pixels
from surefoot.policy.layers import Weights
from surefoot.policy.player import Normalizer
from surefoot.policy.statistics import Moments
from surefoot.training.placement import Placement
from surefoot.training.state import Metrics, State

_BLOCK_COLUMNS = 128  # of a rollout's numbers, which then fit the cache


class Update(NamedTuple):
    """How the actor, the critic or both go over a rollout."""

    plan: Descent
    epochs: int
    sequences: float  # in a minibatch
    replays: bool
    trust_region: bool


@dataclass(frozen=True)
class Method:
    """The structure of learning, with none of its rates: what a program is compiled for."""

    estimator: Estimator
    updates: tuple[Update, ...]
    placement: Placement


class Dials(NamedTuple):
    """The numbers in force for one iteration. None turns a part off."""

    numbers: Numbers
    max_grad_norms: dict[str, Any]  # by role
    reward_clip: Any
    floor_deviations: Any
    observes_pixels: Any


class Learned(NamedTuple):
    """The arrays of a `State` that learning moves."""

    weights: Weights
    optimizers: dict[str, OptimizerState]
    observations: Moments | None
    values: Moments | None
    rewards: Moments

    @classmethod
    def of(cls, state: State) -> "Learned":
        return cls(state.weights, state.optimizers, state.policy.observations, state.policy.values, state.rewards)


class Means(Protocol):
    """What the host and a compiled program each do in their own way."""

    def minibatches(self, role: str, valid: Any, size: int, epochs: int) -> tuple[Any, Any]:
        """As `descent.minibatches`, for samples that are `valid`, [L, U]."""

    def exchange(self, rollout: Rollout) -> Rollout:
        """As `Replay.exchange`."""

    def run(self, function: Callable[[Update], None], updates: tuple[Update, ...]) -> None:
        """Call `function` with each update."""

    def fetch(self, tree: Any) -> Any:
        """`tree` in the rollout's own kind of array."""


def improve(method: Method, before: Learned, rollout: Rollout, dials: Dials, means: Means) -> tuple[Learned, Metrics]:
    """Estimate advantages, update the actor and the critic, and move the statistics on."""
    xp, placement, numbers = rollout.valid.__array_namespace__(), method.placement, dials.numbers
    observations = _with_observations(before.observations, rollout)
    rollout, rewards, raw_rewards = _shape_rewards(before.rewards, rollout, dials)
    acted_by = before.observations
    if acted_by is not None:  # before the first rollout there are no statistics to hold fixed
        has_any = acted_by.samples > 0
        acted_by = jax.tree.map(lambda old, new: xp.where(has_any, old, new), acted_by, observations)
    normalize = Normalizer(acted_by)
    weights = pixels.observe(before.weights, rollout.observation, rollout.valid, pixels.are_unseen(before.weights))
    weights = placement.whole(weights)
    fresh = rollout._replace(observation=normalize(rollout.observation))
    samples, values, metrics = estimate(method.estimator, weights, before.values, fresh, numbers)

    moved, states = dict(weights), dict(before.optimizers)

    def run(update: Update) -> None:
        """It starts from the weights as they are, since an earlier update may have moved a shared trunk."""
        own, role = samples, update.plan.roles[0]
        if update.replays:
            earlier = means.exchange(rollout)
            earlier = earlier._replace(observation=normalize(earlier.observation))
            own = with_replay(method.estimator, weights, values, samples, earlier, numbers)
        start, own_numbers = owned(update.plan, moved), numbers | {"max_grad_norm": dials.max_grad_norms[role]}
        result, states[role], terms = _update(update, start, states[role], own, own_numbers, means, placement)
        moved.update(result)
        metrics.update(terms)

    means.run(run, method.updates)
    weights, values, metrics = means.fetch((moved, values, metrics))
    weights = pixels.observe(weights, rollout.observation, rollout.valid, dials.observes_pixels)
    metrics |= {"reward": raw_rewards.mean, "reward_std": raw_rewards.deviation}
    return Learned(weights, states, observations, values, rewards), metrics


def owned(plan: Descent, weights: Weights) -> Weights:
    """The weights that `plan` moves."""
    owners = tuple(f"{owner}." for owner in (*plan.roles, "shared"))
    return {name: weight for name, weight in list(weights.items()) if name.startswith(owners)}


def _update(
    update: Update,
    weights: Weights,
    state: OptimizerState,
    samples: Samples,
    numbers: Numbers,
    means: Means,
    placement: Placement,
) -> tuple[Weights, OptimizerState, Metrics]:
    """Several devices each take a share of every minibatch, so their number changes nothing but rounding."""
    if update.trust_region:
        moved, terms = trust_region_step(update.plan, weights, placement.split(samples, 1), numbers)
        return moved, state, terms
    if update.sequences >= samples.valid.shape[1]:
        samples, order, count = placement.split(samples, 1), None, np.int32(update.epochs)
    else:
        order, count = means.minibatches(update.plan.roles[0], samples.valid, int(update.sequences), update.epochs)
        samples, order = placement.whole(samples), placement.split(order, 1)
    return descend(update.plan, weights, placement.whole(state), samples, order, count, numbers)


def _shape_rewards(seen: Moments, rollout: Rollout, dials: Dials) -> tuple[Rollout, Moments, Moments]:
    """The rollout with the rewards that are learned from, the running statistics, and those of its raw rewards."""
    reward = rollout.reward
    raw = new = Moments.of(reward, rollout.valid)
    if dials.reward_clip is not None:
        reward = reward.clip(-dials.reward_clip, dials.reward_clip)
        new = Moments.of(reward, rollout.valid)
    seen = seen.merge(new)
    if dials.floor_deviations is not None:
        reward = floor_rewards(reward, seen, dials.floor_deviations)
    return rollout._replace(reward=reward.astype(np.float32)), seen, raw


def _with_observations(moments: Moments | None, rollout: Rollout) -> Moments | None:
    if moments is None:
        return None
    numbers = rollout.observation["numbers"][:-1]
    if isinstance(numbers, np.ndarray):  # the host can pick rows out, and sum them in 64 bits
        starts = range(0, numbers.shape[-1], _BLOCK_COLUMNS)
        blocks = (numbers[..., start : start + _BLOCK_COLUMNS][rollout.valid] for start in starts)
        mean, variance = np.hstack([(each.mean(axis=0, dtype=float), each.var(axis=0, dtype=float)) for each in blocks])
        new = Moments(np.float64(rollout.valid.sum()), mean, variance)
    else:
        new = Moments.of(numbers, rollout.valid[..., None], axis=(0, 1))
        new = new._replace(samples=new.samples[0])
    return moments.merge(new)
