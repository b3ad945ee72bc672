"""The corridor under a policy that is a table of logits: small enough that its values can be had exactly."""

import itertools
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.corridor import Corridor
from surefoot.learning import objectives
from surefoot.learning.advantages import gae, standardize
from surefoot.policy.distributions import ActionHead

ID = "surefoot/Corridor-v0"
CELLS = Corridor().cells
HORIZON = gym.spec(ID).max_episode_steps or 0
CLIP = 0.2

_HEAD = ActionHead(squashed=(), sizes=(2,))


def leaning_left() -> np.ndarray:
    """Logits of left and right in each cell, for a policy that heads for a cell too far to the left."""
    return np.stack([np.zeros(CELLS), -0.5 * (np.arange(CELLS) - 2.5)], axis=-1)


def log_probs(logits: Any) -> Any:
    return _HEAD.distribution(jnp.asarray(logits), 0.0).log_probs[..., 0, :]


def _moves() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next cell, the reward and whether the episode ends, [cell, action], found by trying each."""
    env, outcomes = Corridor(), []
    for cell, action in itertools.product(range(CELLS), range(2)):
        env.position = cell
        observation, reward, terminated, _, _ = env.step(np.int64(action))
        outcomes.append((observation.argmax(), reward, terminated))
    following, rewards, ends = np.array(outcomes).T.reshape(3, CELLS, 2)
    return following.astype(int), rewards, ends.astype(bool)


_NEXT, _REWARD, _ENDS = _moves()
_START = (abs(np.arange(CELLS) - CELLS // 2) <= 1) / 3


def exact_values(probabilities: np.ndarray) -> np.ndarray:
    """The undiscounted reward that is still to come, [step, cell]. The last row is for after the time limit."""
    values = np.zeros((HORIZON + 1, CELLS))
    for step in reversed(range(HORIZON)):
        values[step] = (probabilities * (_REWARD + ~_ENDS * values[step + 1][_NEXT])).sum(axis=-1)
    return values


def _visits(probabilities: np.ndarray) -> np.ndarray:
    """The chance that an episode takes each action in each cell at each step, [step, cell, action]."""
    visits, here = [], _START
    for _ in range(HORIZON):
        visits.append(here[:, None] * probabilities)
        here = np.bincount(_NEXT[~_ENDS], visits[-1][~_ENDS], CELLS).astype(float)
    return np.array(visits)


class Line(NamedTuple):
    """Expected returns along a line through the policies, and what two objectives predict from its start."""

    true: np.ndarray
    surrogate: np.ndarray
    clipped: np.ndarray


def along_a_line(distances: np.ndarray) -> Line:
    """Add each distance to the logit of `right` in every cell. Nothing is sampled, so no gap is due to noise."""
    old = np.exp(np.asarray(log_probs(leaning_left()), float))
    new = np.exp(np.asarray(log_probs(leaning_left() + distances[:, None, None] * np.array([0, 1])), float))
    values, visits = exact_values(old), _visits(old)
    before_and_after = np.stack(np.broadcast_arrays(values[:-1, :, None], values[1:, _NEXT]))
    rewards, ends = (np.broadcast_to(table, (1, *visits.shape)) for table in (_REWARD, _ENDS))
    advantage = gae(rewards, before_and_after, ends, ~ends, gamma=1.0, gae_lambda=0.0)[0]
    ratio = (new / old)[:, None]
    gains = (objectives.importance_weighted(ratio, advantage), objectives.clipped(ratio, advantage, CLIP))
    predicted = (_START @ values[0] + (visits * np.asarray(gain)).sum(axis=(1, 2, 3)) for gain in gains)
    return Line(np.array([_START @ exact_values(policy)[0] for policy in new]), *predicted)


class Round(NamedTuple):
    """One iteration of PPO. The first four are [step, episode]; the last two, the chance of `right` in each cell."""

    cells: np.ndarray
    actions: np.ndarray
    valid: np.ndarray
    advantages: np.ndarray
    before: np.ndarray
    after: np.ndarray


def one_round(episodes: int = 12, epochs: int = 10, rate: float = 1.0) -> Round:
    """Collect, estimate and update once, with the exact values for a critic."""
    logits, rng, env = leaning_left(), np.random.default_rng(0), gym.make(ID)
    old = np.asarray(log_probs(logits))
    cells, actions = np.zeros((HORIZON + 1, episodes), int), np.zeros((HORIZON, episodes), int)
    rewards, (terminated, truncated, valid) = np.zeros(actions.shape), np.zeros((3, *actions.shape), bool)
    for episode in range(episodes):
        cells[0, episode] = env.reset(seed=episode)[0].argmax()
        for step in range(HORIZON):
            at = step, episode
            actions[at] = _HEAD.mode(logits[cells[at]] + _HEAD.noise(rng, (), 0.0))[1][0]
            observation, rewards[at], terminated[at], truncated[at], _ = env.step(actions[at])
            cells[step + 1, episode], valid[at] = observation.argmax(), True
            if terminated[at]:
                break

    values = np.take_along_axis(exact_values(np.exp(old)), cells, axis=1)
    advantages = standardize(gae(rewards, values, terminated, truncated, 1.0, 0.5, valid), valid)

    def objective(logits: Any) -> jax.Array:
        ratio = jnp.exp(log_probs(logits) - old)[cells[:-1], actions]
        return objectives.clipped(ratio, advantages, CLIP).sum() / valid.sum()

    gradient = jax.jit(jax.grad(objective))
    for _ in range(epochs):
        logits = logits + rate * np.asarray(gradient(logits))
    return Round(cells[:-1], actions, valid, np.asarray(advantages), np.exp(old[:, 1]), np.exp(log_probs(logits))[:, 1])
