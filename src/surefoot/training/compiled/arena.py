"""Playing whole episodes of a JAX environment with a frozen policy, inside a compiled program."""

import functools
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.batch import CHECK_HINT
from surefoot.errors import EnvError
from surefoot.policy.player import Normalizer, Policy
from surefoot.training.compiled.copies import Copies, Game
from surefoot.training.compiled.draws import scramble
from surefoot.training.compiled.programs import compiled
from surefoot.training.episodes import Played
from surefoot.training.threads import meanwhile


class Arena:
    """Plays `size` episodes at a time. An episode depends on its seed alone."""

    def __init__(self, game: Game, size: int) -> None:
        self.size = size
        self._play = functools.partial(compiled(_play, game.on_one_cpu, hasty=True), game)
        self._compiling: Future[Any] | None = None

    def compile_meanwhile(self, policy: Policy) -> None:
        """Compile on another thread, while the first iteration is traced."""
        keys = np.zeros((self.size, 2), np.uint32)
        self._compiling = meanwhile(lambda: self._play(policy._replace(values=None), keys, np.int32(0)))

    def play(self, policy: Policy, seeds: np.ndarray, max_steps: int) -> Played:
        """One greedy episode for each seed."""
        if self._compiling is not None:
            self._compiling.exception()  # waits; playing would meet the same error
        keys = np.array([np.random.SeedSequence(seed).generate_state(2) for seed in seeds.tolist()])
        keys = np.resize(keys, (-(-len(seeds) // self.size), self.size, 2))  # spare copies repeat an episode
        limit = np.int32(min(max_steps, 2**30))
        results = jax.device_get([self._play(policy._replace(values=None), each, limit) for each in keys])
        returns, lengths, ended = (np.concatenate(column)[: len(seeds)] for column in zip(*results, strict=True))
        if not np.isfinite(returns).all():
            fault = returns[~np.isfinite(returns)][0]
            raise EnvError(f"An episode of evaluation has the return {fault}. Fix the environment.{CHECK_HINT}")
        advances = sum(int(result[1].max()) for result in results)
        return Played(returns.astype(float), lengths, int((~ended).sum()), advances, np.zeros(self.size, bool))


def _play(game: Game, policy: Policy, keys: Any, max_steps: Any) -> tuple[Any, Any, Any]:
    normalize = Normalizer(policy.observations)

    def playing(copies: Copies) -> Any:
        return ~copies.over & (copies.length < max_steps)

    def advance(copies: Copies) -> Copies:
        step_keys = scramble(keys[:, None], 2 * copies.length[:, None] + np.arange(2))
        return game.hold(copies, playing(copies), step_keys, game.decide(policy, normalize, copies), max_steps)[0]

    copies = game.reset(jax.tree.map(jnp.asarray, game.blank(len(keys))), jnp.ones(len(keys), bool), keys)
    copies = jax.lax.while_loop(lambda copies: playing(copies).any(), advance, copies)
    return copies.total, copies.length, copies.over
