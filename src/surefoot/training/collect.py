"""Collecting rollouts."""

import math
import time

import jax
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.batch import IDLE, RESET, STEP, Batch
from surefoot.envs.probe import Facts
from surefoot.envs.staggered import Staggered
from surefoot.envs.workers import WorkerBatch
from surefoot.learning.aids import aid_strength
from surefoot.learning.samples import Rollout
from surefoot.policy.holding import Holder
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Policy
from surefoot.seeds import Stream, generator
from surefoot.training.draft import Draft
from surefoot.training.roster import Episode, Roster

_SLOW_ROW_SECONDS = 2e-3  # in a quicker row, to serve workers apart would cost more than they wait


def rows_in_use(config: Config, steps: int) -> int:
    """How long the rollout after so many steps is."""
    grown = max(steps / config.rollout_growth, 0.25) if config.rollout_growth and not config.whole_episodes else 1
    return math.ceil(min(grown, 1) * config.rollout_steps)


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


def steps_after_rows(rollout: Rollout, before: int, after: int) -> np.ndarray:
    """The run's steps are spread evenly over the decisions, which is exact unless holds differ in length."""
    decisions = rollout.valid.sum(axis=1).cumsum()
    return before + decisions * (after - before) // max(decisions[-1], 1)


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
        self.batch, self._network, self._config = batch, network, config
        player = Holder(network, batch.size, appraises=_keeps_outputs(network))
        self._roster = Roster(batch, player, config, iteration, is_share)
        self._after_end = IDLE if config.whole_episodes else RESET
        self._row_seconds = math.inf  # in the latest rollout
        self._open_rows: list[np.ndarray] = []  # each copy's last row, for the holds that outlast a rollout

    def abandon(self, copies: np.ndarray) -> None:
        """Give up the episodes of these copies."""
        self._roster.abandon(copies)

    def collect(self, policy: Policy, iteration: int, steps: int, limit: float) -> tuple[Rollout, list[Episode], int]:
        """A rollout, the episodes that ended in it, and the run's steps after it, from `steps` up to `limit`."""
        config, roster = self._config, self._roster
        roster.player.use(policy)
        roster.needs_reset |= config.whole_episodes
        while roster.needs_reset.any() and (config.whole_episodes or roster.awaits_seeding):
            roster.advance(np.where(roster.needs_reset, RESET, IDLE))

        draft, rng = Draft(roster, config.rollout_steps), generator(config.seed, Stream.ACTIONS, iteration)
        shape, log_std = (config.rollout_steps, roster.copies_in_run), policy.weights.get(LOG_STD, 0.0)
        noise = self._network.head.noise(rng, shape, log_std, noise_persistence(config, steps))[:, roster.own]
        fill = self._fill if config.action_repeat == 1 else self._fill_with_holds
        episodes, steps = fill(draft, noise, steps, limit)
        return draft.finish(), episodes, steps

    def saturation(self, rollout: Rollout) -> dict[str, float]:
        return saturation(rollout, self.batch.facts, self._network)

    def _fill(self, draft: Draft, noise: np.ndarray, steps: int, limit: float) -> tuple[list[Episode], int]:
        """A row is one advance of the batch."""
        roster, rows, started = self._roster, rows_in_use(self._config, steps), time.perf_counter()
        filled, episodes = self._stagger(draft, noise, steps, int(min(rows, (limit - steps) / self.batch.size)))
        steps += int(np.count_nonzero(draft.rollout.valid))
        for row in range(filled, rows + 1):
            commands = _within(limit - steps, np.where(roster.needs_reset, self._after_end, STEP))
            if row == rows or not commands.any():
                draft.observe(row)
                break
            draft.decide(noise[row], row)
            stepped = roster.advance(commands)
            steps += int(np.count_nonzero(stepped))
            episodes += draft.add(stepped, steps, row)
        self._row_seconds = (time.perf_counter() - started) / rows
        return episodes, steps

    def _stagger(self, draft: Draft, noise: np.ndarray, steps: int, rows: int) -> tuple[int, list[Episode]]:
        """Where it pays, let each worker fill the first `rows` at its own pace. Returns how many, and their episodes.

        They are exactly what `_fill` would give: the policy is frozen, and a copy's noise goes by its row.
        """
        roster, batch, is_slow = self._roster, self.batch, self._row_seconds > _SLOW_ROW_SECONDS
        if not (isinstance(batch, WorkerBatch) and batch.can_stagger and is_slow) or self._config.whole_episodes:
            return 0, []
        copies, row, done = np.arange(batch.size), np.zeros(batch.size, int), np.ones(batch.size, bool)
        ended: dict[tuple[int, int], Episode] = {}  # by row and copy
        roster.batch = staggered = Staggered(batch)
        try:
            while (going := row < rows).any():
                if (beginning := done & going).any():
                    draft.decide(noise[row % rows, copies], row[beginning], copies[beginning])
                stepped = roster.advance(np.where(going, np.where(roster.needs_reset, RESET, STEP), IDLE))
                done = staggered.buffers.command != IDLE
                ended |= {(row[each.copy], each.copy): each for each in draft.add(stepped, 0, row[done], copies[done])}
                row += done
        finally:
            staggered.close()
            roster.batch = batch
        totals = steps_after_rows(draft.rollout, steps, steps + int(draft.rollout.valid.sum())).tolist()
        return rows, [ended[at]._replace(steps=totals[at[0]]) for at in sorted(ended)]

    def _fill_with_holds(self, draft: Draft, noise: np.ndarray, steps: int, limit: float) -> tuple[list[Episode], int]:
        """A row is a decision and the steps for which it is held.

        A copy whose hold ends early waits for the others, so that one call of the policy serves them all. Where copies
        cannot wait, each fills its rows at its own pace until one has no more. A hold that is then unfinished becomes
        its copy's first row in the next rollout.
        """
        roster, rows, copies = self._roster, rows_in_use(self._config, steps), np.arange(self.batch.size)
        columns = jax.tree.leaves((draft.rollout._replace(memory={}), draft.lost_life))
        holding, waits, episodes = roster.holding, False, []
        row = np.where(holding, 0, -1)  # the latest that each copy has begun
        for column, open_row in zip(columns, self._open_rows, strict=False):
            column[0, holding] = open_row[holding]
        while steps < limit:
            if waits and holding.any():
                commands = np.where(holding, STEP, IDLE)
            else:
                full = ~holding & (row + 1 == rows)
                if full.any() and not self._config.whole_episodes:
                    break
                roster.needs_reset |= full
                commands = np.where(roster.needs_reset, self._after_end, STEP)
                if not commands.any():
                    break
                beginning = ~holding & (commands != IDLE)
                row, waits = row + beginning, self.batch.can_idle
                draft.decide(noise[row, copies], row[beginning], copies[beginning])

            stepped = roster.advance(_within(limit - steps, commands))
            steps, holding = steps + int(np.count_nonzero(stepped)), roster.holding
            episodes += draft.add(stepped, steps, row[stepped], copies[stepped])
        self._open_rows = [column[row, copies] for column in columns] if holding.any() else []
        draft.rollout.valid[row[holding], copies[holding]] = False
        draft.observe(row + 1, copies)
        return episodes, steps
