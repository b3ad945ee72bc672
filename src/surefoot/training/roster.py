"""The episodes that the training copies have in progress."""

from typing import NamedTuple

import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import LOST, NO_SEED, RESET, STEP, Batch
from surefoot.envs.probe import Facts
from surefoot.policy.holding import Holder
from surefoot.seeds import Stream, draw_seeds, generator


class Episode(NamedTuple):
    """A whole episode of training, with its raw return."""

    steps: int  # of the run, when it ended
    copy: int
    total: float
    length: int
    info: dict[str, float]


def first_cuts(config: Config, facts: Facts, copies: int) -> np.ndarray:
    """After how many steps `spread_starts` cuts each copy's first episode; 0 is never.

    Episodes that all last to the time limit would stay in step, and each rollout would show only one phase of them.
    """
    limit = facts.time_limit or 0
    spreads = config.spread_starts and not config.whole_episodes and limit > config.rollout_steps * config.action_repeat
    return np.arange(copies) * limit // copies * spreads


class Roster:
    """Advances a batch, shows `player` what follows, and keeps each copy's seed and return."""

    def __init__(self, batch: Batch, player: Holder, config: Config, iteration: int, is_share: bool) -> None:
        """With `is_share`, `batch` is a part of the run's copies, and gets that part's seeds."""
        self.batch, self.player, self._counts_lives = batch, player, config.episodic_life
        self.copies_in_run = config.num_envs if is_share else batch.size
        self.own = slice(batch.indices.start, batch.indices.stop) if is_share else slice(None)
        self._seeder = generator(config.seed, Stream.ENVIRONMENTS, iteration)
        self._seeds = draw_seeds(self._seeder, self.copies_in_run)[self.own]  # for each copy's next reset
        if is_share:  # each draws later seeds when it needs them
            self._seeder = self._seeder.spawn(self.copies_in_run)[self.own.start]
        self.needs_reset = np.ones(batch.size, bool)
        self.first = np.zeros(batch.size, bool)  # the copy's observation begins an episode
        self.lost_life: np.ndarray | None = None  # in the latest advance, if lives count
        self._returns = np.zeros(batch.size)
        self._infos: dict[int, dict[str, float]] = {}
        self._cuts: np.ndarray | None = first_cuts(config, batch.facts, self.copies_in_run)[self.own] * batch.can_idle
        self._was_cut = np.zeros(batch.size, bool)

    @property
    def awaits_seeding(self) -> bool:
        return bool((self._seeds != NO_SEED).any())

    @property
    def holding(self) -> np.ndarray:
        """The copies that are in the middle of a held action."""
        return (self.player.left > 0) & ~self.needs_reset

    def abandon(self, copies: np.ndarray) -> None:
        """Give up the episodes of these copies, which broke or were lent to evaluation, and seed them anew."""
        self.needs_reset[copies] = True
        self._seeds[copies] = draw_seeds(self._seeder, len(copies))

    def advance(self, commands: np.ndarray) -> np.ndarray:
        """Carry out each copy's command, and return which have stepped."""
        buffers = self.batch.buffers
        lives = buffers.lives.copy() if self._counts_lives else None
        buffers.command[:], buffers.seed[:] = commands, self._seeds
        self._infos = dict(self.batch.advance())
        stepped, started = buffers.command == STEP, buffers.command == RESET
        if lives is not None:
            self.lost_life = stepped & (buffers.lives < lives)
        over = buffers.terminated | buffers.truncated
        if self._cuts is not None:
            over = self._cut_short(self._cuts, stepped, over)
        self.player.follow(buffers.observation, buffers.mask, stepped, started, over)
        self._returns += buffers.reward
        self.first &= ~stepped
        if started.any():
            self._returns[started], self._seeds[started] = 0, NO_SEED
            self.first[started], self.needs_reset[started] = True, False
        if LOST in buffers.command:
            self.abandon(np.flatnonzero(buffers.command == LOST))
        self.needs_reset |= over
        return stepped

    def endings(self, steps: int) -> list[Episode]:
        """The whole episodes that ended in the latest advance, which brought the run to `steps`."""
        buffers, lengths = self.batch.buffers, self.batch.episode_steps
        return [
            Episode(steps, copy, float(self._returns[copy]), int(lengths[copy]), self._infos.get(copy, {}))
            for copy in ((buffers.terminated | buffers.truncated) & ~self._was_cut).nonzero()[0].tolist()
        ]

    def _cut_short(self, cuts: np.ndarray, stepped: np.ndarray, over: np.ndarray) -> np.ndarray:
        """Truncate the first episodes that have reached their cut, and return all that are now over."""
        self._was_cut = stepped & ~over & (self.batch.episode_steps == cuts)
        self.batch.buffers.truncated |= self._was_cut
        self._cuts = cuts * ~(over | self._was_cut) if cuts.any() else None
        return over | self._was_cut
