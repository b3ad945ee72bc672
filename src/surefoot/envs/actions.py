"""Actions of any space, as two flat arrays: `continuous` numbers, where ±1 are the bounds, and discrete `choices`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.spaces import Address, Leaf, builder, categories, label, leaves
from surefoot.errors import EnvError

# Environments often write the largest value of their type where they mean infinity, and for integers Gymnasium does.
_UNBOUNDED_FLOAT = 1e18
_UNBOUNDED_INTEGER = 2**31 - 1


class ActionLayout:
    """The one mapping from a policy's output to an action of the space."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.nest = builder(space)
        self._boxes: list[tuple[Address, spaces.Box, slice, tuple[np.ndarray, ...]]] = []
        self._discrete: list[tuple[Address, Leaf, slice, np.ndarray]] = []
        bounded: list[bool] = []
        sizes: list[int] = []
        for address, leaf in leaves(space, "action"):
            if isinstance(leaf, spaces.Box):
                center, radius, finite = box_range(leaf)
                # NumPy is quickest on operands of one type and shape, which these are for a single action.
                rows = tuple(np.array(row, np.float64).reshape(1, -1) for row in (center, radius, leaf.low, leaf.high))
                self._boxes.append((address, leaf, slice(len(bounded), len(bounded) + finite.size), rows))
                bounded += finite.ravel().tolist()
            else:
                counts, starts = categories(leaf)
                self._discrete.append((address, leaf, slice(len(sizes), len(sizes) + len(counts)), starts[None]))
                sizes += counts.tolist()
        self.bounded = tuple(bounded)  # of each continuous number: whether it has both bounds
        self.sizes = tuple(sizes)  # of each choice: how many options it has
        self._first_options = np.cumsum([0, *sizes])
        groups = {size: np.flatnonzero(np.equal(sizes, size)) for size in set(sizes)}
        self._by_size = [(alike, self._first_options[alike, None] + np.arange(size)) for size, alike in groups.items()]
        if not bounded and not sizes:
            raise EnvError("The action space is empty. Give the policy at least one thing to decide.")

    def decode(self, continuous: np.ndarray, choices: np.ndarray) -> dict[Address, np.ndarray]:
        """A batch of each leaf's actions, in new arrays. `nest(arrays, index)` picks the action of one copy."""
        arrays = {}
        for address, box, place, (center, radius, low, high) in self._boxes:
            value = center + radius * continuous[:, place].astype(np.float64)
            if np.dtype(box.dtype).kind != "f":
                value = np.rint(value)
            arrays[address] = np.minimum(np.maximum(value, low), high).astype(box.dtype).reshape(len(value), *box.shape)
        for address, leaf, place, starts in self._discrete:
            arrays[address] = (choices[:, place] + starts).astype(leaf.dtype).reshape(len(choices), *leaf.shape or ())
        return arrays

    def flatten_mask(self, mask: Any, count: int = 1) -> np.ndarray:
        """Masks as booleans, [count, options]: the options of every choice, one choice after another.

        `mask` is already so, or is nested like the action, as Gymnasium's `space.sample(mask)` takes it. A batch
        has a first axis in each array, or is a sequence of such masks, as `envs.call("action_masks")` gives.
        """
        if count > 1 and _one_for_each(mask, count):
            return np.concatenate([self.flatten_mask(single) for single in mask])
        try:
            nested = isinstance(mask, Mapping) or (isinstance(self.space, spaces.Tuple) and _has_parts(mask, count))
            flat = None if nested else _joined(mask, count)
            if flat is None or (isinstance(self.space, spaces.MultiBinary) and flat.shape[1] == len(self.sizes)):
                parts = [_leaf_mask(leaf, _mask_at(mask, address), count) for address, leaf, _, _ in self._discrete]
                flat = np.concatenate(parts, axis=1)
            return flat.reshape(count, self._first_options[-1])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise EnvError(
                f"The action mask {mask!r:.100} does not fit {self.space}. Give one flag for each of its"
                f" {self._first_options[-1]} discrete options, flat or nested like the action."
            ) from error

    def best_options(self, scores: np.ndarray) -> np.ndarray:
        """For each choice, the first of its options with the highest score. `scores` is laid out as a mask is."""
        choices = np.empty((len(scores), len(self.sizes)), np.int32)
        for alike, options in self._by_size:
            choices[:, alike] = scores[:, options].argmax(axis=2)
        return choices

    def mask_fault(self, mask: np.ndarray) -> tuple[int, str] | None:
        """The first row of `mask` that leaves some choice no option, and what is wrong with it."""
        possible = np.logical_or.reduceat(mask, self._first_options[:-1], axis=1)
        if possible.all():
            return None
        row, choice = np.argwhere(~possible)[0]
        address = next(address for address, _, place, _ in self._discrete if place.start <= choice < place.stop)
        return int(row), f"the action mask allows no value of {label('action', address)}"


def box_range(box: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The center and radius that map ±1 to the bounds, and where both bounds exist. Elsewhere the radius is 1."""
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)
    whole = np.dtype(box.dtype).kind != "f"
    unbounded = _UNBOUNDED_INTEGER if whole else _UNBOUNDED_FLOAT
    finite = (low > -unbounded) & (high < unbounded)
    half_step = 0.5 if whole else 0.0  # gives the two end integers their fair share
    start, end = np.where(finite, low, 0), np.where(finite, high, 0)
    center = np.where(finite, (start + end) / 2, np.clip(0, low, high))
    return center, np.where(finite, (end - start) / 2 + half_step, 1), finite


def _one_for_each(mask: Any, count: int) -> bool:
    """Whether `mask` is a sequence of `count` masks, and not one mask whose parts each have a batch axis."""
    if isinstance(mask, np.ndarray):
        return mask.dtype == object and mask.shape == (count,)
    return isinstance(mask, list | tuple) and len(mask) == count and not _has_batch_axis(mask, count)


def _has_batch_axis(mask: Any, count: int) -> bool:
    if isinstance(mask, Mapping | tuple):
        parts = mask.values() if isinstance(mask, Mapping) else mask
        return any(_has_batch_axis(part, count) for part in parts)
    return isinstance(mask, np.ndarray) and mask.ndim > 1 and len(mask) == count


def _has_parts(mask: Any, count: int) -> bool:
    return (isinstance(mask, tuple) or (isinstance(mask, list) and count == 1)) and not np.isscalar(mask[0])


def _joined(mask: Any, count: int) -> np.ndarray:
    if _has_parts(mask, count):
        return np.concatenate([_joined(part, count) for part in mask], axis=1)
    flags = mask if hasattr(mask, "__array_function__") else np.asarray(mask)  # an export passes stand-ins for arrays
    if flags.dtype.kind not in "biuf":
        raise TypeError(mask)
    return flags.astype(bool).reshape(count, -1)


def _mask_at(mask: Any, address: Address) -> Any:
    """The part of a nested mask. None allows all below it; an array of objects has one such part for each copy."""
    if mask is None or not address:
        return mask
    if isinstance(mask, np.ndarray) and mask.dtype == object:
        return [_mask_at(single, address) for single in mask]
    return _mask_at(mask[address[0]], address[1:])


def _leaf_mask(leaf: Leaf, mask: Any, count: int) -> np.ndarray:
    assert not isinstance(leaf, spaces.Box)
    if count > 1 and _one_for_each(mask, count):
        return np.concatenate([_leaf_mask(leaf, single, 1) for single in mask])
    if mask is None:
        return np.ones((count, categories(leaf)[0].sum()), bool)
    if isinstance(leaf, spaces.MultiBinary) and np.size(mask) == count * math.prod(leaf.shape):
        forced = np.reshape(mask, (count, -1))  # Gymnasium's form: the value that a bit must have, or 2 for either
        return np.stack([forced != 1, forced != 0], axis=-1).reshape(count, -1)
    return _joined(mask, count).reshape(count, categories(leaf)[0].sum())
