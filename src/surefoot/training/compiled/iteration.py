"""The programs of an iteration: one for every step and reset of a rollout, and one for each update."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.learning.optimizers import OptimizerState
from surefoot.learning.samples import Rollout
from surefoot.numpy_tracing import traced
from surefoot.policy.layers import Weights
from surefoot.policy.player import Policy
from surefoot.training.collect import at_bounds
from surefoot.training.compiled.collect import Tally, Terms, collect
from surefoot.training.compiled.copies import Copies, Game
from surefoot.training.compiled.draws import Draws, scramble
from surefoot.training.compiled.faults import is_sound
from surefoot.training.improvement import (
    Dials,
    Learned,
    Lesson,
    Method,
    Prepared,
    Update,
    Updated,
    prepare,
    take_update,
)

_PURPOSES = ("rollout", "actor", "critic")


class Carried(NamedTuple):
    """What goes on from one iteration to the next, apart from what is learned. Its names are those in a checkpoint."""

    copies: Copies
    replay: Rollout | None  # the latest rollouts, newest first, [R, T, N, ...]
    replayable: Any  # how many of them are real


class Chance(NamedTuple):
    """Where an iteration's random numbers come from."""

    key: Any  # of the run
    iteration: Any
    keys: Any  # of the iteration, one for each purpose

    @classmethod
    def at(cls, key: Any, iteration: Any) -> "Chance":
        """In NumPy, or inside a program."""
        counters = np.arange(len(_PURPOSES) * len(key), dtype=np.uint32).reshape(len(_PURPOSES), -1)
        return cls(key, iteration, scramble(key, iteration * np.full_like(counters, counters.size) + counters))

    def draws(self, purpose: str) -> Draws:
        """Those of the rollout, or of the actor's or the critic's update."""
        return Draws(self.keys[_PURPOSES.index(purpose)])


class Outcome(NamedTuple):
    """What the host needs to know of a rollout."""

    ended: Any  # [T, N]
    tally: Tally
    sound: Any


@dataclass(frozen=True)
class Program:
    """The structure of an iteration: what it is compiled for."""

    game: Game
    method: Method
    size: int
    length: int
    whole_episodes: bool
    replay_size: int

    def blank(self) -> Carried:
        """The start of a run, in NumPy."""
        copies, replay, rows = self.game.blank(self.size), None, (self.replay_size, self.length, self.size)
        if self.replay_size:
            seen = {
                name: np.zeros((self.replay_size, self.length + 1, *array.shape), array.dtype)
                for name, array in copies.observation.items()
            }
            replay = Rollout(seen, None, {}, None, None, None, np.zeros(rows, np.float32), *np.zeros((3, *rows), bool))
        return Carried(copies, replay, np.zeros((), np.int32))

    def place(self, carried: Carried) -> Carried:
        """Give each device a share of the copies."""
        placement, copies = self.method.placement, carried.copies
        copies = placement.split(copies._replace(memory={}), 0)._replace(memory=placement.split(copies.memory, 1))
        return Carried(copies, placement.split(carried.replay, 2), placement.whole(carried.replayable))

    def collect(self, learned: Learned, copies: Copies, draws: Draws, terms: Terms) -> tuple[Copies, Rollout, Tally]:
        policy = Policy(learned.weights, learned.observations, learned.values)
        return collect(self.game, self.length, self.whole_episodes, policy, copies, draws, terms)


def gather(
    program: Program, learned: Learned, carried: Carried, chance: Chance, terms: Terms, dials: Dials
) -> tuple[Prepared, Carried, Outcome, Chance]:
    """Collect a rollout, and prepare it for the updates. The last result is for the next iteration."""
    facts, draws = program.game.env.facts, chance.draws("rollout")
    copies, rollout, tally = program.collect(learned, carried.copies, draws, terms)
    carried = carried._replace(copies=copies)

    def exchange(new: Rollout) -> Rollout:
        nonlocal carried
        carried, earlier = _exchange(carried, new, draws)
        return earlier

    prepared = prepare(program.method, learned, rollout, dials, exchange)
    if any(facts.actions.bounded):
        flags = traced(functools.partial(at_bounds, program.game.network, facts), rollout.continuous)
        prepared.metrics["saturation"] = flags.mean(where=rollout.valid[..., None])
    outcome = Outcome(rollout.terminated | rollout.truncated, tally, is_sound(facts, rollout))
    return prepared, program.place(carried), outcome, Chance.at(chance.key, chance.iteration + 1)


def learn(
    structure: tuple[Method, Update],
    weights: Weights,
    state: OptimizerState,
    lesson: Lesson,
    chance: Chance,
    dials: Dials,
) -> Updated:
    """Take one update."""

    def deal(valid: Any, size: int, epochs: int) -> tuple[Any, Any]:
        return chance.draws(structure[1].role).minibatches(valid.any(axis=0), size, epochs)

    return structure[0].placement.whole(take_update(*structure, weights, state, lesson, dials, deal))


def only_collect(
    program: Program, learned: Learned, copies: Copies, chance: Chance, terms: Terms
) -> tuple[Rollout, Tally]:
    """The rollout that `gather` prepares, which it keeps to itself."""
    return program.collect(learned, copies, chance.draws("rollout"), terms)[1:]


def _exchange(carried: Carried, rollout: Rollout, draws: Draws) -> tuple[Carried, Rollout]:
    """As `Replay.exchange`. Each copy's stretch is one of its own, so that none has to cross between devices."""
    copies, replay, count = carried
    assert replay is not None
    rollout = rollout._replace(first=None, mask=None, continuous=None, choices=None)
    rollouts = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old]), rollout, replay)
    ages = jnp.ceil(draws.random(rollout.valid.shape[1:]) * count).astype(np.int32)  # 0 while there are none
    kept = jax.tree.map(lambda array: array[:-1], rollouts)
    pick = jax.vmap(lambda array, age: array[age], in_axes=(2, 0), out_axes=1)
    earlier = jax.tree.map(lambda array: pick(array, ages), rollouts)
    return Carried(copies, kept, jnp.minimum(count + 1, len(replay.valid))), earlier
