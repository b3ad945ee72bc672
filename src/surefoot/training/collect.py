"""Collecting rollouts."""

import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import IDLE, LOST, NO_SEED, RESET, STEP, Batch
from surefoot.envs.probe import Facts
from surefoot.envs.staggered import Staggered
from surefoot.envs.workers import WorkerBatch
from surefoot.learning.aids import aid_strength
from surefoot.learning.samples import Rollout
from surefoot.policy.holding import Holder
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy
from surefoot.seeds import Stream, draw_seeds, generator

_ALIGNMENT = 64  # bytes, at which JAX reads a NumPy array in place
_SLOW_ROW_SECONDS = 2e-3  # in a quicker row, to serve workers apart would cost more than they wait


class Episode(NamedTuple):
    """A whole episode of training, with its raw return."""

    steps: int  # of the run, when it ended
    copy: int
    total: float
    length: int
    info: dict[str, float]


def rows_in_use(config: Config, steps: int) -> int:
    """How long the rollout after so many steps is."""
    grown = max(steps / config.rollout_growth, 0.25) if config.rollout_growth and not config.whole_episodes else 1
    return math.ceil(min(grown, 1) * config.rollout_steps)


def first_cuts(config: Config, facts: Facts, copies: int) -> np.ndarray:
    """After how many steps `spread_starts` cuts each copy's first episode; 0 is never.

    Episodes that all last to the time limit would stay in step, and each rollout would show only one phase of them.
    """
    limit = facts.time_limit or 0
    spreads = config.spread_starts and not config.whole_episodes and limit > config.rollout_steps * config.action_repeat
    return np.arange(copies) * limit // copies * spreads


def noise_persistence(config: Config, steps: int) -> float:
    """The setting of that name, as it has faded after so many steps."""
    return config.noise_persistence * aid_strength(steps, config.aid_steps)


def at_bounds(network: Network, facts: Facts, continuous: np.ndarray) -> np.ndarray:
    """Which of the continuous actions that have bounds are at one."""
    return np.abs(network.head.squash(continuous)[..., np.array(facts.actions.bounded, bool)]) > 0.99


def saturation(rollout: Rollout, facts: Facts, network: Network) -> dict[str, float]:
    """As a metric, the share of bounded continuous actions that were at a bound; nothing if there are none."""
    if not any(facts.actions.bounded) or not rollout.valid.any():
        return {}
    return {"saturation": float(at_bounds(network, facts, rollout.continuous[rollout.valid]).mean())}


def _keeps_outputs(network: Network) -> bool:
    """Whether acting does all the work of valuing, and doing it again for the whole rollout would be dear."""
    return bool(network.image_ranges) and len(network.towers) == 1 and not network.memory_size


def _within(steps: float, commands: np.ndarray) -> np.ndarray:
    """`commands`, in which no more than so many copies step."""
    if len(commands) > steps:
        commands[np.flatnonzero(commands == STEP)[int(steps) :]] = IDLE
    return commands


class Collector:
    """Plays the training copies. Episodes carry on from one rollout to the next, unless `whole_episodes` is set."""

    def __init__(
        self, batch: Batch, network: Network, config: Config, iteration: int = 0, is_share: bool = False
    ) -> None:
        """With `is_share`, `batch` is a part of the run's copies, and gets that part's seeds and noise."""
        self.batch, self._config = batch, config
        self._copies = config.num_envs if is_share else batch.size
        self._own = slice(batch.indices.start, batch.indices.stop) if is_share else slice(None)
        self._player = Holder(network, batch.size, appraises=_keeps_outputs(network))
        self._seeder = generator(config.seed, Stream.ENVIRONMENTS, iteration)
        self._seeds = draw_seeds(self._seeder, self._copies)[self._own]  # for each copy's next reset
        if is_share:  # each draws later seeds when it needs them
            self._seeder = self._seeder.spawn(self._copies)[self._own.start]
        self._needs_reset = np.ones(batch.size, bool)
        self._first = np.zeros(batch.size, bool)
        self._returns = np.zeros(batch.size)
        self._row_seconds = math.inf  # in the latest rollout
        self._open_rows: list[np.ndarray] = []  # each copy's last row, for the holds that outlast a rollout
        self._cuts: np.ndarray | None = first_cuts(config, batch.facts, self._copies)[self._own] * batch.can_idle
        self._was_cut = np.zeros(batch.size, bool)

    def abandon(self, copies: np.ndarray) -> None:
        """Give up the episodes of these copies, which broke or were lent to evaluation, and seed them anew."""
        self._needs_reset[copies] = True
        self._seeds[copies] = draw_seeds(self._seeder, len(copies))

    def collect(self, policy: Policy, iteration: int, steps: int, limit: float) -> tuple[Rollout, list[Episode], int]:
        """A rollout, the episodes that ended in it, and the run's steps after it, from `steps` up to `limit`."""
        config, player = self._config, self._player
        length, head = config.rollout_steps, player.network.head
        player.use(policy)
        self._needs_reset |= config.whole_episodes
        while self._needs_reset.any() and (config.whole_episodes or (self._seeds != NO_SEED).any()):
            self._advance(np.where(self._needs_reset, RESET, IDLE))

        rollout = self._empty_rollout()
        rng = generator(config.seed, Stream.ACTIONS, iteration)
        persistence = noise_persistence(config, steps)
        noise = head.noise(rng, (length, self._copies), policy.weights.get(LOG_STD, 0.0), persistence)[:, self._own]
        lost_life = np.zeros_like(rollout.terminated)
        fill = self._fill if config.action_repeat == 1 else self._fill_with_holds
        episodes, steps = fill(rollout, lost_life, noise, steps, limit)
        return rollout._replace(terminated=rollout.terminated | lost_life), episodes, steps

    def saturation(self, rollout: Rollout) -> dict[str, float]:
        return saturation(rollout, self.batch.facts, self._player.network)

    def _fill(
        self, rollout: Rollout, lost_life: np.ndarray, noise: np.ndarray, steps: int, limit: float
    ) -> tuple[list[Episode], int]:
        """A row is one advance of the batch."""
        config, player, buffers = self._config, self._player, self.batch.buffers
        head, started = player.network.head, time.perf_counter()
        after_end = IDLE if config.whole_episodes else RESET
        rows = rows_in_use(config, steps)
        affordable = int(min(rows, (limit - steps) / self.batch.size))
        filled, episodes = self._stagger(rollout, lost_life, noise, steps, affordable)
        steps += int(np.count_nonzero(rollout.valid))
        for row in range(filled, rows + 1):
            self._record_observation(rollout, row)
            commands = _within(limit - steps, np.where(self._needs_reset, after_end, STEP))
            if row == rows or not commands.any():
                break
            if buffers.mask is not None:
                rollout.mask[row] = buffers.mask
            continuous, choices = player.decide(buffers.mask, noise[row])
            rollout.continuous[row], rollout.choices[row] = continuous, choices
            buffers.continuous[:], buffers.choices[:] = head.squash(continuous), choices

            lives = buffers.lives.copy() if config.episodic_life else None
            stepped, infos = self._advance(commands)
            if lives is not None:
                lost_life[row] = stepped & (buffers.lives < lives)
            rollout.valid[row], rollout.reward[row] = stepped, buffers.reward
            rollout.terminated[row], rollout.truncated[row] = buffers.terminated, buffers.truncated
            steps += int(np.count_nonzero(stepped))
            if self._needs_reset.any():
                episodes += self._endings(rollout, steps, infos)
        self._row_seconds = (time.perf_counter() - started) / rows
        return episodes, steps

    def _stagger(
        self, rollout: Rollout, lost_life: np.ndarray, noise: np.ndarray, steps: int, rows: int
    ) -> tuple[int, list[Episode]]:
        """Where it pays, let each worker fill the first `rows` at its own pace. Returns how many, and their episodes.

        They are exactly what `_fill` would give: the policy is frozen, and a copy's noise goes by its row.
        """
        batch, is_slow = self.batch, self._row_seconds > _SLOW_ROW_SECONDS
        if not (isinstance(batch, WorkerBatch) and batch.can_stagger and is_slow) or self._config.whole_episodes:
            return 0, []
        copies, row = np.arange(batch.size), np.zeros(batch.size, int)
        ended: dict[tuple[int, int], Episode] = {}  # by row and copy
        self.batch = staggered = Staggered(batch)
        buffers, done = staggered.buffers, np.ones(batch.size, bool)
        try:
            while (going := row < rows).any():
                if (beginning := done & going).any():
                    self._begin_rows(rollout, row[beginning], copies[beginning], noise[row % rows, copies])
                lives = buffers.lives.copy()
                stepped, infos = self._advance(np.where(going, np.where(self._needs_reset, RESET, STEP), IDLE))
                done = buffers.command != IDLE
                at = row[done], copies[done]
                lost_life[at] = (stepped & (buffers.lives < lives))[done] & self._config.episodic_life
                rollout.valid[at], rollout.reward[at] = stepped[done], buffers.reward[done]
                rollout.terminated[at], rollout.truncated[at] = buffers.terminated[done], buffers.truncated[done]
                ended |= {(row[episode.copy], episode.copy): episode for episode in self._endings(rollout, 0, infos)}
                row += done
        finally:
            staggered.close()
            self.batch = batch
        totals = (steps + rollout.valid.sum(axis=1).cumsum()).tolist()
        return rows, [ended[at]._replace(steps=totals[at[0]]) for at in sorted(ended)]

    def _fill_with_holds(
        self, rollout: Rollout, lost_life: np.ndarray, noise: np.ndarray, steps: int, limit: float
    ) -> tuple[list[Episode], int]:
        """A row is a decision and the steps for which it is held.

        A copy whose hold ends early waits for the others, so that one call of the policy serves them all. Where copies
        cannot wait, each fills its rows at its own pace until one has no more. A hold that is then unfinished becomes
        its copy's first row in the next rollout.
        """
        config, buffers, episodes = self._config, self.batch.buffers, []
        rows, after_end = rows_in_use(config, steps), IDLE if config.whole_episodes else RESET
        columns, copies = jax.tree.leaves((rollout._replace(memory={}), lost_life)), np.arange(self.batch.size)
        holding, waits = self._holding(), False
        row = np.where(holding, 0, -1)  # the latest that each copy has begun
        for column, open_row in zip(columns, self._open_rows, strict=False):
            column[0, holding] = open_row[holding]
        while steps < limit:
            if waits and holding.any():
                commands = np.where(holding, STEP, IDLE)
            else:
                full = ~holding & (row + 1 == rows)
                if full.any() and not config.whole_episodes:
                    break
                self._needs_reset |= full
                commands = np.where(self._needs_reset, after_end, STEP)
                if not commands.any():
                    break
                beginning = ~holding & (commands != IDLE)
                row, waits = row + beginning, self.batch.can_idle
                self._begin_rows(rollout, row[beginning], copies[beginning], noise[row, copies])

            lives = buffers.lives.copy() if config.episodic_life else None
            stepped, infos = self._advance(_within(limit - steps, commands))
            at = row[stepped], copies[stepped]
            if lives is not None:
                lost_life[at] |= (buffers.lives < lives)[stepped]
            rollout.valid[at] = True
            rollout.reward[at] += buffers.reward[stepped]
            rollout.terminated[at], rollout.truncated[at] = buffers.terminated[stepped], buffers.truncated[stepped]
            steps, holding = steps + len(at[0]), self._holding()
            if self._needs_reset.any():
                episodes += self._endings(rollout, steps, infos)
        self._open_rows = [column[row, copies] for column in columns] if holding.any() else []
        rollout.valid[row[holding], copies[holding]] = False
        self._record_observation(rollout, (row + 1, copies))
        return episodes, steps

    def _holding(self) -> np.ndarray:
        return (self._player.left > 0) & ~self._needs_reset

    def _begin_rows(self, rollout: Rollout, rows: np.ndarray, copies: np.ndarray, noise: np.ndarray) -> None:
        """Decide for these copies, each in its own row."""
        player, buffers, at = self._player, self.batch.buffers, (rows, copies)
        self._record_observation(rollout, at, copies)
        if buffers.mask is not None:
            rollout.mask[at] = buffers.mask[copies]
        continuous, choices = player.decide(buffers.mask, noise)
        rollout.continuous[at], rollout.choices[at] = continuous[copies], choices[copies]
        buffers.continuous[:], buffers.choices[:] = player.network.head.squash(continuous), choices

    def _advance(self, commands: np.ndarray) -> tuple[np.ndarray, dict[int, dict[str, float]]]:
        buffers = self.batch.buffers
        buffers.command[:], buffers.seed[:] = commands, self._seeds
        infos = self.batch.advance()
        stepped, started = buffers.command == STEP, buffers.command == RESET
        over = buffers.terminated | buffers.truncated
        if self._cuts is not None:
            over = self._cut_short(stepped, over)
        self._player.follow(buffers.observation, buffers.mask, stepped, started, over)
        self._returns += buffers.reward
        self._first &= ~stepped
        if started.any():
            self._returns[started], self._seeds[started] = 0, NO_SEED
            self._first[started], self._needs_reset[started] = True, False
        if LOST in buffers.command:
            self.abandon(np.flatnonzero(buffers.command == LOST))
        self._needs_reset |= over
        return stepped, dict(infos)

    def _cut_short(self, stepped: np.ndarray, over: np.ndarray) -> np.ndarray:
        """Truncate the first episodes that have reached their cut, and return all that are now over."""
        assert self._cuts is not None
        self._was_cut = stepped & ~over & (self.batch.episode_steps == self._cuts)
        self.batch.buffers.truncated |= self._was_cut
        self._cuts = self._cuts * ~(over | self._was_cut) if self._cuts.any() else None
        return over | self._was_cut

    def _endings(self, rollout: Rollout, steps: int, infos: dict[int, dict[str, float]]) -> list[Episode]:
        """The whole episodes that ended in the latest advance. Those that broke in it are struck from the rollout."""
        buffers = self.batch.buffers
        for copy in (buffers.command == LOST).nonzero()[0]:
            ends = np.flatnonzero(rollout.terminated[:, copy] | rollout.truncated[:, copy])
            rollout.valid[ends.max(initial=-1) + 1 :, copy] = False
        return [
            Episode(steps, copy, float(self._returns[copy]), int(self.batch.episode_steps[copy]), infos.get(copy, {}))
            for copy in ((buffers.terminated | buffers.truncated) & ~self._was_cut).nonzero()[0].tolist()
        ]

    def _record_observation(self, rollout: Rollout, at: Any, copies: Any = slice(None)) -> None:
        for name, array in self._player.observation.items():
            rollout.observation[name][at] = array[copies]
        rollout.first[at] = self._first[copies]
        if rollout.outputs is not None:
            rollout.outputs[at] = self._player.outputs()[copies]

    def _empty_rollout(self) -> Rollout:
        buffers, length = self.batch.buffers, self._config.rollout_steps

        def rows(array: np.ndarray, count: int = length) -> np.ndarray:
            spare = np.zeros(count * array.nbytes + _ALIGNMENT, np.uint8)
            return np.ndarray((count, *array.shape), array.dtype, spare, -spare.ctypes.data % _ALIGNMENT)

        return Rollout(
            observation={name: rows(array, length + 1) for name, array in self._player.observation.items()},
            first=rows(self._first, length + 1),
            memory=self._player.memory,
            mask=None if buffers.mask is None else ~rows(buffers.mask),
            continuous=rows(buffers.continuous),
            choices=rows(buffers.choices),
            reward=rows(buffers.reward),
            terminated=rows(buffers.terminated),
            truncated=rows(buffers.truncated),
            valid=rows(self._first),
            outputs=rows(self._player.outputs(), length + 1) if self._player.appraises else None,
        )
