"""Demonstrations as a policy sees them: flat observations and actions, in the rows of one long rollout."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from surefoot.envs.actions import box_range
from surefoot.envs.observations import Observation
from surefoot.envs.probe import Facts
from surefoot.envs.spaces import builder, categories, leaves
from surefoot.imitation.checks import check_allowed
from surefoot.imitation.files import Arrays, field


@dataclass(frozen=True)
class Demonstrations:
    """R rows. As in any rollout, the row after an episode's last step holds its final observation and is not valid."""

    observation: Observation  # [R, ...], with no history
    mask: np.ndarray | None  # [R, options]
    continuous: np.ndarray  # [R, C], where ±1 are the bounds
    choices: np.ndarray  # [R, K]
    reward: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    age: np.ndarray  # [R], the steps of its episode before each row
    lengths: np.ndarray  # of each episode, in steps

    @classmethod
    def of(cls, arrays: Arrays, facts: Facts) -> Self:
        """From checked arrays. An episode with no final observation has its last one again."""
        ends = np.flatnonzero(arrays["terminated"] | arrays["truncated"])
        lengths = np.diff(ends, prepend=-1)
        age = np.arange((lengths + 1).sum()) - np.repeat(_first_rows(lengths), lengths + 1)
        valid = age < np.repeat(lengths, lengths + 1)

        def in_rows(steps: np.ndarray, dtype: type, filler: Any = 0) -> np.ndarray:
            rows: np.ndarray = np.full((len(valid), *steps.shape[1:]), filler, dtype)
            rows[valid] = steps
            return rows

        observation = facts.observations.empty(len(valid))
        for address, view in facts.observations.views(observation):
            steps = arrays[field("observations", address)]
            view[valid], view[~valid] = steps, arrays.get(field("final_observations", address), steps[ends])
        continuous, choices = _flat_actions(arrays, facts)
        mask = _mask(arrays, choices, facts)
        return cls(
            observation,
            None if mask is None else in_rows(mask, bool, True),
            in_rows(continuous, np.float32),
            in_rows(choices, np.int32),
            in_rows(arrays["rewards"], np.float32) if "rewards" in arrays else None,
            in_rows(arrays["terminated"], bool),
            in_rows(arrays["truncated"], bool),
            valid,
            age,
            lengths,
        )

    def rows(self, episodes: np.ndarray, multiple: int = 1) -> np.ndarray:
        """The rows of these episodes in order. The last, which is not valid, repeats to fill up a `multiple`."""
        counts = self.lengths[episodes] + 1
        shifts = _first_rows(self.lengths)[episodes] - _first_rows(self.lengths[episodes])
        rows = np.arange(counts.sum()) + np.repeat(shifts, counts)
        return np.pad(rows, (0, -len(rows) % multiple), mode="edge")

    def seen(self, rows: np.ndarray, history: int) -> Observation:
        """What a Player holds in these rows: the latest `history` observations, an episode's first filling in."""
        earlier = [rows - np.minimum(lag, self.age[rows]) for lag in reversed(range(history))]
        return {
            name: np.concatenate([array[at] for at in earlier], axis=-1) for name, array in self.observation.items()
        }


def _first_rows(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths + 1) - (lengths + 1)


def _flat_actions(arrays: Arrays, facts: Facts) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `ActionLayout.decode`."""
    steps = len(arrays["terminated"])
    continuous, choices = [np.zeros((steps, 0))], [np.zeros((steps, 0), np.int64)]
    for address, leaf in leaves(facts.action_space, "action"):
        array = arrays[field("actions", address)]
        if isinstance(leaf, spaces.Box):
            center, radius, _ = box_range(leaf)
            continuous.append(((array - center) / np.where(radius > 0, radius, 1)).reshape(steps, -1))
        else:
            choices.append(array.reshape(steps, -1).astype(np.int64) - categories(leaf)[1])
    return np.concatenate(continuous, axis=1), np.concatenate(choices, axis=1)


def _mask(arrays: Arrays, choices: np.ndarray, facts: Facts) -> np.ndarray | None:
    """The masks, if the environment has any. Otherwise the clone must learn for itself what not to choose."""
    name = "observations/action_mask"
    if facts.mask_source and "masks" in arrays:
        name, mask = "masks", arrays["masks"].astype(bool)
    elif facts.mask_source == "observation":
        space = facts.observation_space
        parts = {address: arrays[field("observations", address)] for address, _ in leaves(space, "observation")}
        mask = facts.actions.flatten_mask(builder(space)(parts, slice(None))["action_mask"], len(choices))
    else:
        return None
    check_allowed(choices, mask, facts, name)
    return mask
