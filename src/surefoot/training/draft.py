"""A rollout while it is being filled."""

from typing import Any

import numpy as np

from surefoot.envs.batch import LOST
from surefoot.learning.samples import Rollout
from surefoot.training.roster import Episode, Roster

_ALIGNMENT = 64  # bytes, at which JAX reads a NumPy array in place
_ALL = slice(None)


class Draft:
    """Writes what the roster's copies see and do into a rollout.

    `rows` is one row for all the copies, or an array with a row for each of `copies`.
    """

    def __init__(self, roster: Roster, length: int) -> None:
        self._roster, buffers, player = roster, roster.batch.buffers, roster.player

        def rows(array: np.ndarray, count: int = length) -> np.ndarray:
            spare = np.zeros(count * array.nbytes + _ALIGNMENT, np.uint8)
            return np.ndarray((count, *array.shape), array.dtype, spare, -spare.ctypes.data % _ALIGNMENT)

        self.rollout = Rollout(
            observation={name: rows(array, length + 1) for name, array in player.observation.items()},
            first=rows(roster.first, length + 1),
            memory=player.memory,
            mask=None if buffers.mask is None else ~rows(buffers.mask),
            continuous=rows(buffers.continuous),
            choices=rows(buffers.choices),
            reward=rows(buffers.reward),
            terminated=rows(buffers.terminated),
            truncated=rows(buffers.truncated),
            valid=rows(roster.first),
            outputs=rows(player.outputs(), length + 1) if player.appraises else None,
        )
        self.lost_life = np.zeros_like(self.rollout.terminated)

    def observe(self, rows: Any, copies: Any = _ALL) -> None:
        """Write what these copies now see."""
        rollout, player, at = self.rollout, self._roster.player, (rows, copies)
        for name, array in player.observation.items():
            rollout.observation[name][at] = array[copies]
        rollout.first[at] = self._roster.first[copies]
        if rollout.outputs is not None:
            rollout.outputs[at] = player.outputs()[copies]

    def decide(self, noise: np.ndarray, rows: Any, copies: Any = _ALL) -> None:
        """Begin a row for these copies, and hand the batch its actions. `noise` is for every copy."""
        rollout, player, buffers, at = self.rollout, self._roster.player, self._roster.batch.buffers, (rows, copies)
        self.observe(rows, copies)
        if buffers.mask is not None:
            rollout.mask[at] = buffers.mask[copies]
        continuous, choices = player.decide(buffers.mask, noise)
        rollout.continuous[at], rollout.choices[at] = continuous[copies], choices[copies]
        buffers.continuous[:], buffers.choices[:] = player.network.head.squash(continuous), choices

    def add(self, stepped: np.ndarray, steps: int, rows: Any, copies: Any = _ALL) -> list[Episode]:
        """Add the latest advance to these copies' rows, and return the episodes that it ended, dated `steps`.

        Episodes that broke in it are struck from the rollout.
        """
        rollout, roster, buffers, at = self.rollout, self._roster, self._roster.batch.buffers, (rows, copies)
        rollout.valid[at] = stepped[copies]
        rollout.reward[at] += buffers.reward[copies]
        rollout.terminated[at], rollout.truncated[at] = buffers.terminated[copies], buffers.truncated[copies]
        if roster.lost_life is not None:
            self.lost_life[at] |= roster.lost_life[copies]
        if not roster.needs_reset.any():
            return []
        for copy in (buffers.command == LOST).nonzero()[0]:
            ends = np.flatnonzero(rollout.terminated[:, copy] | rollout.truncated[:, copy])
            rollout.valid[ends.max(initial=-1) + 1 :, copy] = False
        return roster.endings(steps)

    def finish(self) -> Rollout:
        """The rollout to learn from, in which a lost life ends an episode."""
        return self.rollout._replace(terminated=self.rollout.terminated | self.lost_life)
