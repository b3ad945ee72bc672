"""The arithmetic of one iteration's learning. It runs on a NumPy rollout, or is traced into compiled programs.

`prepare` turns a rollout into a lesson, `take_update` teaches it to the actor or the critic, and `improve` to both.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from surefoot.training.threads import meanwhile

_BLOCK_COLUMNS = 128  # of a rollout's numbers, which then fit the cache


class Update(NamedTuple):
    """How the actor, the critic or both go over a rollout."""

    plan: Descent
    epochs: int
    sequences: float  # in a minibatch
    replays: bool
    trust_region: bool

    @property
    def role(self) -> str:
        """The name that its optimizer's state goes by."""
        return self.plan.roles[0]


@dataclass(frozen=True)
class Method:
    """The structure of learning, with none of its rates: what a program is compiled for."""

    estimator: Estimator
    updates: tuple[Update, ...]
    placement: Placement
    jit: bool

    @property
    def overlaps(self) -> bool:
        """Whether programs may run on two threads at once. On several devices they could wait for each other."""
        return self.jit and len(self.placement.devices) < 2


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


class Lesson(NamedTuple):
    """What the updates of one iteration learn from."""

    samples: Samples
    earlier: Rollout | None  # for the critic to replay, normalized
    values: Moments | None


class Prepared(NamedTuple):
    """All that follows from a rollout before any update."""

    lesson: Lesson
    observations: Moments | None
    rewards: Moments
    first_pixels: Weights  # statistics of images, for the updates of a network that had none
    next_pixels: Weights  # and those for the next iteration
    metrics: Metrics


Updated = tuple[Weights, OptimizerState, Metrics]
Exchange = Callable[[Rollout], Rollout]  # as `Replay.exchange`
Deal = Callable[[Any, int, int], tuple[Any, Any]]  # as `descent.minibatches`, with a generator of its own


def prepare(method: Method, before: Learned, rollout: Rollout, dials: Dials, exchange: Exchange) -> Prepared:
    """Estimate advantages, and move the statistics on."""
    xp = rollout.valid.__array_namespace__()
    observations = _with_observations(before.observations, rollout)
    rollout, rewards, raw_rewards = _shape_rewards(before.rewards, rollout, dials)
    acted_by = before.observations
    if acted_by is not None:  # before the first rollout there are no statistics to hold fixed
        has_any = acted_by.samples > 0
        acted_by = jax.tree.map(lambda old, new: xp.where(has_any, old, new), acted_by, observations)
    normalize = Normalizer(acted_by)

    def normalized(rollout: Rollout) -> Rollout:
        return rollout._replace(observation=normalize(rollout.observation))

    def observed(weights: Weights, when: Any) -> Weights:
        after = pixels.observe(weights, rollout.observation, rollout.valid, when)
        return {name: weight for name, weight in after.items() if weight is not weights[name]}

    first_pixels = observed(before.weights, pixels.are_unseen(before.weights))
    weights = before.weights | first_pixels
    samples, values, metrics = estimate(
        method.estimator, method.placement.whole(weights), before.values, normalized(rollout), dials.numbers
    )
    earlier = normalized(exchange(rollout)) if any(update.replays for update in method.updates) else None
    lesson, next_pixels = Lesson(samples, earlier, values), observed(weights, dials.observes_pixels)
    metrics |= {"reward": raw_rewards.mean, "reward_std": raw_rewards.deviation}
    return Prepared(lesson, observations, rewards, first_pixels, next_pixels, metrics)


def take_update(
    method: Method, update: Update, weights: Weights, state: OptimizerState, lesson: Lesson, dials: Dials, deal: Deal
) -> Updated:
    """Several devices each take a share of every minibatch, so their number changes nothing but rounding."""
    placement, samples = method.placement, lesson.samples
    weights = placement.whole(weights)
    if update.replays:
        samples = with_replay(method.estimator, weights, lesson.values, samples, lesson.earlier, dials.numbers)
    numbers = dials.numbers | {"max_grad_norm": dials.max_grad_norms[update.role]}
    if update.trust_region:
        moved, terms = trust_region_step(update.plan, weights, placement.split(samples, 1), numbers)
        return moved, state, terms
    if update.sequences >= samples.valid.shape[1]:
        samples, order, count = placement.split(samples, 1), None, np.int32(update.epochs)
    else:
        order, count = deal(samples.valid, int(update.sequences), update.epochs)
        samples, order = placement.whole(samples), placement.split(order, 1)
    return descend(update.plan, weights, placement.whole(state), samples, order, count, numbers)


def improve(
    method: Method, before: Learned, prepared: Prepared, take: Callable[[Update, Weights, OptimizerState], Updated]
) -> tuple[Learned, Metrics]:
    """`take` each update. An actor and a critic that share nothing run at the same time, on two cores."""
    weights, states, metrics = before.weights | prepared.first_pixels, dict(before.optimizers), dict(prepared.metrics)

    def run(update: Update) -> Metrics:
        """It starts from the weights as they are, since an earlier update may have moved a shared trunk."""
        moved, states[update.role], terms = take(update, owned(update.plan, weights), states[update.role])
        weights.update(moved)
        return terms

    if len(method.updates) == 2 and method.overlaps and not method.estimator.network.shared:
        critic = meanwhile(functools.partial(run, method.updates[1]))
        metrics |= run(method.updates[0]) | critic.result()
    else:
        for update in method.updates:
            metrics |= run(update)
    weights |= prepared.next_pixels
    return Learned(weights, states, prepared.observations, prepared.lesson.values, prepared.rewards), metrics


def owned(plan: Descent, weights: Weights) -> Weights:
    """The weights that `plan` moves."""
    owners = tuple(f"{owner}." for owner in (*plan.roles, "shared"))
    return {name: weight for name, weight in list(weights.items()) if name.startswith(owners)}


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
