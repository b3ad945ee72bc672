"""From demonstrations to a policy that PPO can go on from: statistics, the actor, the critic, and room to explore."""

import dataclasses
from typing import Any

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.probe import Facts
from surefoot.imitation.demonstrations import Demonstrations
from surefoot.imitation.fitting import Fitter, split
from surefoot.imitation.lessons import Lessons, Survey
from surefoot.policy import pixels
from surefoot.policy.layers import Weights
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy
from surefoot.policy.statistics import Moments
from surefoot.seeds import Stream, generator
from surefoot.training.learner import Learner
from surefoot.training.view import View

_FITTED_LOG_STD = -1.0  # weighs the errors of continuous actions against those of choices
_SQUASHED_LIMIT = 0.995  # tanh never reaches a bound
_LEAST_EXPLORATION = 0.1  # the share of sampled choices that are not the likeliest
_PIECE = 2**12


def clone(
    demonstrations: Demonstrations,
    config: Config,
    facts: Facts,
    view: View,
    *,
    holdout: float,
    epochs: int | None,
    learning_rate: float,
    minibatch_size: int,
) -> tuple[Policy, dict[str, Any]]:
    """The policy, and figures on how well it fits the held-out episodes, or if there are none, the others."""
    network, rng = Network.create(config, facts), generator(config.seed, Stream.MINIBATCHES)
    training, held_out = split(demonstrations.lengths, holdout, rng)
    judging = held_out if len(held_out) else training
    data, offset, scale = _in_output_units(demonstrations, network, facts)
    if data.reward is not None and config.reward_clip:
        data = dataclasses.replace(data, reward=np.clip(data.reward, -config.reward_clip, config.reward_clip))
    lessons = Lessons(data, network, config.gamma, config.sequence_length if network.memory_size else 1, minibatch_size)
    fitter = Fitter(config, lessons, training, judging, learning_rate, epochs, rng, view)

    policy = Learner(config, network).initial_state().policy
    policy = _with_statistics(policy, lessons, data.rows(training), rng)
    if LOG_STD in policy.weights:
        policy = policy._replace(weights=policy.weights | {LOG_STD: np.full_like(scale, _FITTED_LOG_STD)})
    fits_critic = network.critic and data.reward is not None
    actor = fitter.fit(policy, network.roles if network.shared and fits_critic else ("actor",))
    policy = fitter.fit(actor.policy, ("critic",)).policy if fits_critic and not network.shared else actor.policy

    survey = lessons.survey(policy, judging, network.roles if fits_critic and network.shared else ("actor",))
    figures: dict[str, Any] = {"episodes": len(data.lengths), "steps": int(data.lengths.sum())}
    figures |= {"held_out_episodes": len(held_out), "epochs": actor.epochs, "loss": actor.loss}
    figures |= _agreement(survey, data, network, scale)
    if fits_critic:
        figures |= _explained(survey if network.shared else lessons.survey(policy, judging, ("critic",)), data)
    softening = _softening(survey, data, network)
    return policy._replace(weights=_ready_to_explore(policy.weights, config, offset, scale, softening)), figures


def _in_output_units(
    data: Demonstrations, network: Network, facts: Facts
) -> tuple[Demonstrations, np.ndarray, np.ndarray]:
    """Actions as they are before squashing. Those with no bounds are standardized, by this offset and scale."""
    squashed, bounded = np.array(network.head.squashed, bool), np.array(facts.actions.bounded, bool)
    limited = np.clip(data.continuous, -_SQUASHED_LIMIT, _SQUASHED_LIMIT)
    continuous = np.where(squashed, np.arctanh(limited), data.continuous)
    moments = Moments.of(continuous.astype(float), data.valid[:, None], axis=0)
    offset = np.where(bounded, 0, moments.mean).astype(np.float32)
    scale = np.where(bounded | (moments.deviation == 0), 1, moments.deviation).astype(np.float32)
    continuous = np.where(data.valid[:, None], (continuous - offset) / scale, 0)
    return dataclasses.replace(data, continuous=continuous), offset, scale


def _with_statistics(policy: Policy, lessons: Lessons, rows: np.ndarray, rng: np.random.Generator) -> Policy:
    """The policy with the statistics of the observations and returns in these rows."""
    data, history = lessons.demonstrations, lessons.network.history
    valid, weights, observations, values = data.valid[rows], *policy
    steps = rows[valid]
    if observations is not None:
        numbers = dataclasses.replace(data, observation={"numbers": data.observation["numbers"]})
        for piece in np.array_split(steps, -(-len(steps) // _PIECE)):
            seen = numbers.seen(piece, history)["numbers"].astype(float)
            observations = observations.merge(Moments.of(seen, np.ones((len(piece), 1), bool), axis=0))
    for _ in range(32 * pixels.are_unseen(weights)):
        weights = pixels.observe(weights, data.seen(rng.choice(steps, 32), history), np.ones(32, bool))
    if values is not None and data.reward is not None:
        # With no critic yet, what follows a truncation is taken to be worth the mean of the returns that result.
        earned = lessons.returns(rows, np.zeros(len(rows)))
        unit = float(np.abs(earned).max()) or 1.0
        discounts = (lessons.returns(rows, np.full(len(rows), unit)) - earned) / unit
        ends = 1 - discounts[valid].mean()
        values = Moments.of(earned + discounts * (earned[valid].mean() / ends if ends > 1e-5 else 0), valid)
    return Policy(weights, observations, jax.tree.map(np.float32, values))


def _agreement(survey: Survey, data: Demonstrations, network: Network, scale: np.ndarray) -> dict[str, float]:
    """The share of choices that match, and the root mean square error of continuous actions."""
    rows, outputs, mask = _steps(survey, data)
    continuous, choices = network.head.mode(outputs, mask)
    errors = network.head.squash(continuous * scale) - network.head.squash(data.continuous[rows] * scale)
    figures = {"accuracy": (choices == data.choices[rows]).mean()} if choices.size else {}
    figures |= {"action_error": np.sqrt(np.square(errors).mean())} if errors.size else {}
    return {name: float(value) for name, value in figures.items()}


def _explained(survey: Survey, data: Demonstrations) -> dict[str, float]:
    valid = data.valid[survey.rows]
    spread = survey.target[valid].var()
    return {"explained_variance": float(1 - (survey.target - survey.value)[valid].var() / spread)} if spread else {}


def _steps(survey: Survey, data: Demonstrations) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The valid rows of a survey, the actor's outputs in them, and their masks."""
    valid = data.valid[survey.rows]
    rows = survey.rows[valid]
    return rows, survey.outputs[valid], None if data.mask is None else data.mask[rows]


def _softening(survey: Survey, data: Demonstrations, network: Network) -> float:
    """The factor on the logits, at most 1, at which samples often enough leave the likeliest option if they can."""
    if not network.head.sizes:
        return 1.0
    _, outputs, mask = jax.tree.map(lambda array: array[:: len(array) // _PIECE + 1], _steps(survey, data))
    log_probs = np.asarray(network.head.distribution(outputs, 0.0, mask).log_probs, float)
    gaps = log_probs - log_probs.max(axis=-1, keepdims=True)
    gaps, factor = gaps[(gaps > -1e8).sum(axis=-1) > 1], 1.0
    while len(gaps) and factor > 1e-3 and 1 - (1 / np.exp(factor * gaps).sum(axis=-1)).mean() < _LEAST_EXPLORATION:
        factor *= 0.95
    return factor


def _ready_to_explore(
    weights: Weights, config: Config, offset: np.ndarray, scale: np.ndarray, softening: float
) -> Weights:
    """The weights with outputs in the actions' own units, and with noise. The likeliest choices stay the same."""
    matrix, bias = weights["actor.output.matrix"], weights["actor.output.bias"]
    logits = np.ones(len(bias) - len(scale), np.float32)
    factors, shifts = np.concatenate([scale, softening * logits]), np.concatenate([offset, 0 * logits])
    weights = weights | {"actor.output.matrix": matrix * factors, "actor.output.bias": bias * factors + shifts}
    if LOG_STD in weights:
        weights[LOG_STD] = np.clip(config.log_std + np.log(scale), config.log_std_min, config.log_std_max)
    return weights
