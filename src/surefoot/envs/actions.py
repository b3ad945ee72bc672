"""Actions of any space, as two flat arrays: `continuous` numbers, where ±1 are the bounds, and discrete `choices`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.spaces import Address, Leaf, builder, categories, label, leaves, pick
from surefoot.errors import EnvError

_UNBOUNDED = 1e18  # environments often write the largest value of their type where they mean infinity


class ActionLayout:
    """The one mapping from a policy's output to an action of the space."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.nest = builder(space)
        self._boxes: list[tuple[Address, spaces.Box, slice, np.ndarray, np.ndarray]] = []
        self._discrete: list[tuple[Address, Leaf, slice, np.ndarray]] = []
        bounded: list[bool] = []
        sizes: list[int] = []
        for address, leaf in leaves(space, "action"):
            if isinstance(leaf, spaces.Box):
                center, radius, finite = _range(leaf)
                self._boxes.append((address, leaf, slice(len(bounded), len(bounded) + finite.size), center, radius))
                bounded += finite.ravel().tolist()
            else:
                counts, starts = categories(leaf)
                self._discrete.append((address, leaf, slice(len(sizes), len(sizes) + len(counts)), starts))
                sizes += counts.tolist()
        self.bounded = tuple(bounded)  # of each continuous number: whether it has both bounds
        self.sizes = tuple(sizes)  # of each choice: how many options it has
        self._first_options = np.cumsum([0, *sizes])
        if not bounded and not sizes:
            raise EnvError("The action space is empty. Give the policy at least one thing to decide.")

    def decode(self, continuous: np.ndarray, choices: np.ndarray) -> dict[Address, np.ndarray]:
        """A batch of each leaf's actions, in new arrays. `nest(arrays, index)` picks the action of one copy."""
        arrays = {}
        for address, box, place, center, radius in self._boxes:
            value = center + radius * continuous[:, place].reshape(len(continuous), *box.shape)
            if np.dtype(box.dtype).kind != "f":
                value = np.rint(value)
            arrays[address] = np.minimum(np.maximum(value, box.low), box.high).astype(box.dtype)
        for address, leaf, place, starts in self._discrete:
            arrays[address] = (choices[:, place] + starts).astype(leaf.dtype).reshape(len(choices), *leaf.shape or ())
        return arrays

    def flatten_mask(self, mask: Any, count: int = 1) -> np.ndarray:
        """Masks as booleans, [count, options]: the options of every choice, one choice after another.

        `mask` is already so, or is nested like the action, as Gymnasium's `space.sample(mask)` takes it.
        """
        try:
            nested = isinstance(mask, Mapping) or (isinstance(mask, tuple) and isinstance(self.space, spaces.Tuple))
            flat = None if nested else _joined(mask, count)
            if flat is None or flat.shape[1] != self._first_options[-1]:
                parts = [_leaf_mask(leaf, pick(mask, address), count) for address, leaf, _, _ in self._discrete]
                flat = np.concatenate(parts, axis=1)
            return flat.reshape(count, self._first_options[-1])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise EnvError(
                f"The action mask {mask!r:.100} does not fit {self.space}. Give one flag for each of its"
                f" {self._first_options[-1]} discrete options, flat or nested like the action."
            ) from error

    def mask_fault(self, mask: np.ndarray) -> tuple[int, str] | None:
        """The first row of `mask` that leaves some choice no option, and what is wrong with it."""
        possible = np.logical_or.reduceat(mask, self._first_options[:-1], axis=1)
        if possible.all():
            return None
        row, choice = np.argwhere(~possible)[0]
        address = next(address for address, _, place, _ in self._discrete if place.start <= choice < place.stop)
        return int(row), f"the action mask allows no value of {label('action', address)}"


def _range(box: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The center and radius that map ±1 to the bounds, and where both bounds exist. Elsewhere the radius is 1."""
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)
    finite = (low > -_UNBOUNDED) & (high < _UNBOUNDED)
    half_step = 0.0 if np.dtype(box.dtype).kind == "f" else 0.5  # gives the two end integers their fair share
    start, end = np.where(finite, low, 0), np.where(finite, high, 0)
    center = np.where(finite, (start + end) / 2, np.clip(0, low, high))
    return center, np.where(finite, (end - start) / 2 + half_step, 1), finite


def _joined(mask: Any, count: int) -> np.ndarray:
    ragged = count == 1 and isinstance(mask, list) and not np.isscalar(mask[0])
    if ragged or isinstance(mask, tuple):
        return np.concatenate([_joined(part, count) for part in mask], axis=1)
    return np.asarray(mask, bool).reshape(count, -1)


def _leaf_mask(leaf: Leaf, mask: Any, count: int) -> np.ndarray:
    assert not isinstance(leaf, spaces.Box)
    if mask is None:
        return np.ones((count, categories(leaf)[0].sum()), bool)
    if isinstance(leaf, spaces.MultiBinary) and np.size(mask) == count * math.prod(leaf.shape):
        forced = np.reshape(mask, (count, -1))  # Gymnasium's form: the value that a bit must have, or 2 for either
        return np.stack([forced != 1, forced != 0], axis=-1).reshape(count, -1)
    return _joined(mask, count).reshape(count, categories(leaf)[0].sum())
