"""Collecting a rollout inside a compiled program."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from surefoot.envs.jax_env import KEY
from surefoot.learning.samples import Rollout
from surefoot.policy.network import LOG_STD
from surefoot.policy.player import Normalizer, Policy
from surefoot.training.compiled.copies import Copies, Game
from surefoot.training.compiled.counting import running_total
from surefoot.training.compiled.draws import Draws


class Terms(NamedTuple):
    """The numbers in force for one rollout."""

    rows: Any  # in use
    steps: Any  # that the budget has left
    persistence: Any


class Tally(NamedTuple):
    """The episodes as they stood after each row, [T, N]."""

    total: Any
    length: Any
    info: dict[str, Any]
    steps: Any  # that the row took of the budget


def collect(
    game: Game, length: int, whole_episodes: bool, policy: Policy, copies: Copies, draws: Draws, terms: Terms
) -> tuple[Copies, Rollout, Tally]:
    """`length` rows, laid out as the host's collector does: a reset is a row that is not valid."""
    size, normalize = len(copies.over), Normalizer(policy.observations)
    if whole_episodes:
        copies = game.reset(copies, jnp.ones(size, bool), draws.words((size, *KEY.shape)))
    noise = game.network.head.noise(draws, (length, size), policy.weights.get(LOG_STD, 0.0), terms.persistence)

    def advance(before: Copies, row: Any) -> tuple[Copies, Any]:
        in_use, noise, keys = row
        decision, stepped = game.decide(policy, normalize, before, noise), ~before.over & in_use
        # Resetting first spares the environment a step from a state that it never made. No copy uses its key twice.
        copies = before if whole_episodes else game.reset_if_any(before, before.over & in_use, keys)
        copies, step = game.hold(copies, stepped, keys, decision)
        action = before.mask, decision.continuous, decision.choices
        result = step.reward, step.terminated, step.truncated, stepped
        tally = Tally(copies.total, copies.length, step.info, jnp.where(stepped, copies.length - before.length, 0))
        return copies, (Rollout(before.observation, before.first, {}, *action, *result), tally)

    rows = jnp.arange(length) < terms.rows, noise, draws.words((length, size, *KEY.shape))
    after, (rollout, tally) = jax.lax.scan(advance, copies, rows)
    observation, first = jax.tree.map(
        lambda rows, last: jnp.concatenate([rows, last[None]]),
        (rollout.observation, rollout.first),
        (after.observation, after.first),
    )
    # Steps past the budget are dropped afterwards, since to count in each row would make devices wait for each other.
    excess = jnp.maximum(running_total(tally.steps).reshape(length, size) - terms.steps, 0)
    tally = tally._replace(steps=jnp.maximum(tally.steps - excess, 0))
    valid = tally.steps > 0
    rollout = rollout._replace(
        observation=observation,
        first=first,
        memory=copies.memory,
        reward=jnp.where(valid, rollout.reward, 0),
        terminated=rollout.terminated & valid,
        truncated=rollout.truncated & valid,
        valid=valid,
    )
    return after, rollout, tally
