"""One iteration as one program: every step and reset of a rollout, and then the update."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.learning.samples import Rollout
from surefoot.numpy_tracing import traced
from surefoot.policy.player import Policy
from surefoot.training.collect import at_bounds
from surefoot.training.compiled.collect import Tally, Terms, collect
from surefoot.training.compiled.copies import Copies, Game
from surefoot.training.compiled.draws import Draws
from surefoot.training.compiled.faults import is_sound
from surefoot.training.improvement import Dials, Learned, Method, Update, improve
from surefoot.training.state import Metrics


class Carried(NamedTuple):
    """What goes on from one iteration to the next, apart from what is learned. Its names are those in a checkpoint."""

    copies: Copies
    replay: Rollout | None  # the latest rollouts, newest first, [R, T, N, ...]
    replayable: Any  # how many of them are real


class Outcome(NamedTuple):
    """What the host needs to know of a rollout."""

    steps: Any  # [T], in each row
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


@functools.partial(jax.jit, static_argnums=0)
def iterate(
    program: Program, learned: Learned, carried: Carried, key: Any, terms: Terms, dials: Dials
) -> tuple[Learned, Carried, Metrics, Outcome]:
    """Collect a rollout and learn from it."""
    facts, means = program.game.env.facts, _Traced(Draws(key), carried)
    copies, rollout, tally = program.collect(learned, carried.copies, means.draws, terms)
    learned, metrics = improve(program.method, learned, rollout, dials, means)
    if any(facts.actions.bounded):
        flags = traced(functools.partial(at_bounds, program.game.network, facts), rollout.continuous)
        metrics["saturation"] = flags.mean(where=rollout.valid[..., None])
    outcome = Outcome(tally.steps.sum(1), rollout.terminated | rollout.truncated, tally, is_sound(facts, rollout))
    carried = program.place(means.carried._replace(copies=copies))
    return program.method.placement.whole(learned), carried, metrics, outcome


@functools.partial(jax.jit, static_argnums=0)
def only_collect(program: Program, learned: Learned, copies: Copies, key: Any, terms: Terms) -> tuple[Rollout, Tally]:
    """The rollout that `iterate` learns from, which it keeps to itself."""
    return program.collect(learned, copies, Draws(key), terms)[1:]


class _Traced:
    """The `Means` of a compiled program."""

    def __init__(self, draws: Draws, carried: Carried) -> None:
        self.draws, self.carried = draws, carried

    def minibatches(self, role: str, valid: Any, size: int, epochs: int) -> tuple[Any, Any]:
        return self.draws.minibatches(valid.any(axis=0), size, epochs)

    def exchange(self, rollout: Rollout) -> Rollout:
        """Each copy's stretch is one of its own, so that none has to cross between devices."""
        copies, replay, count = self.carried
        assert replay is not None
        rollout = rollout._replace(first=None, mask=None, continuous=None, choices=None)
        rollouts = jax.tree.map(lambda new, old: jnp.concatenate([new[None], old]), rollout, replay)
        ages = jnp.ceil(self.draws.random(rollout.valid.shape[1:]) * count).astype(np.int32)  # 0 while there are none
        kept = jax.tree.map(lambda array: array[:-1], rollouts)
        self.carried = Carried(copies, kept, jnp.minimum(count + 1, len(replay.valid)))
        pick = jax.vmap(lambda array, age: array[age], in_axes=(2, 0), out_axes=1)
        return jax.tree.map(lambda array: pick(array, ages), rollouts)

    def run(self, function: Callable[[Update], None], updates: tuple[Update, ...]) -> None:
        for update in updates:
            function(update)

    def fetch(self, tree: Any) -> Any:
        return tree
