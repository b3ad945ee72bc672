"""Observations of any space, as a few flat arrays.

`numbers` holds every real number, `categories` every discrete component, and `image0`, `image1`, … each image as
height × width × channels. Only the arrays that a space needs exist.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.envs.spaces import Address, categories, label, leaves, pick
from surefoot.errors import EnvError

Observation = dict[str, Any]
MIN_IMAGE_SIDE = 16
_HUGE = 1e6  # a bound this large stands for none, and says nothing of the values' scale


def height_axis(shape: tuple[int, ...]) -> int:
    """The axis of an image's height, which its width follows.

    They are the neighbors whose shorter side is longest; among equals a square pair, and then the first.
    """
    return max(range(len(shape) - 1), key=lambda axis: (min(shape[axis : axis + 2]), shape[axis] == shape[axis + 1]))


def _image_bounds(space: spaces.Space) -> tuple[float, float] | None:
    """The least and the greatest value of a pixel; None if `space` does not hold images."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2 or not space.low.size:
        return None
    axis, low, high = height_axis(space.shape), float(space.low.min()), float(space.high.max())
    if min(space.shape[axis : axis + 2]) < MIN_IMAGE_SIDE:
        return None
    if space.dtype == np.uint8:
        return 0.0, high
    if space.low.dtype.kind == "i" and (low == np.iinfo(space.low.dtype).min or high == np.iinfo(space.low.dtype).max):
        return None  # which is how Gymnasium stores an infinite bound
    is_even = space.low.max() == low and space.high.min() == high
    return (low, high) if is_even and -_HUGE < low < high < _HUGE else None


class ObservationLayout:
    """Where each part of an observation lies in the flat arrays."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.arrays: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        self.image_lows: dict[str, float] = {}
        self.image_ranges: dict[str, float] = {}  # from the least value to the greatest
        self._parts: list[tuple[Address, tuple[int, ...], str, slice | int]] = []
        widths = {"numbers": 0, "categories": 0}
        dtypes: dict[str, np.dtype] = {"numbers": np.dtype(np.float32), "categories": np.dtype(np.int64)}
        discrete = []
        for address, leaf in leaves(space, "observation"):
            shape = tuple(map(int, leaf.shape or ()))
            if bounds := _image_bounds(leaf):
                name, axis, (low, high) = f"image{len(self.image_ranges)}", height_axis(shape), bounds
                height, width = shape[axis : axis + 2]
                in_bytes = np.dtype(leaf.dtype).kind in "uib" and low >= 0 and high <= 255
                dtype = np.dtype(np.uint8 if in_bytes else np.float32)
                self.arrays[name] = ((height, width, math.prod(shape) // (height * width)), dtype)
                self.image_lows[name], self.image_ranges[name] = low, high - low
                self._parts.append((address, shape, name, axis))
                continue
            name = "numbers"
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
                name = "categories"
                discrete.append(categories(leaf))
            else:  # float64 stays float64 until its mean is removed, or a signal on a large offset would be lost
                dtypes[name] = np.promote_types(dtypes[name], np.dtype(leaf.dtype))
            if size := math.prod(shape):
                self._parts.append((address, shape, name, slice(widths[name], widths[name] + size)))
                widths[name] += size
        self.arrays |= {name: ((width,), dtypes[name]) for name, width in widths.items() if width}
        table: np.ndarray = np.concatenate(discrete, axis=1) if discrete else np.zeros((2, 0), np.int64)
        self.sizes, self.starts = table
        if not self.arrays:
            raise EnvError("The observation space is empty. Give the policy at least one number to see.")

    @property
    def signature(self) -> tuple[Any, ...]:
        """Equal for two layouts if a policy for one can read the other."""
        return self._parts, self.image_lows, self.image_ranges, self.sizes.tolist(), self.starts.tolist()

    def empty(self, *leading: int) -> Observation:
        """Zeroed arrays with these leading axes."""
        return {name: np.zeros((*leading, *shape), dtype) for name, (shape, dtype) in self.arrays.items()}

    def views(self, flat: Observation) -> list[tuple[Address, np.ndarray]]:
        """For each part of the observation, a view into `flat` with a batch axis and then the part's own shape."""
        views = []
        for address, shape, name, place in self._parts:
            array = flat[name]
            if isinstance(place, slice):
                views.append((address, array[:, place].reshape(len(array), *shape)))
            else:
                split = array.reshape(*array.shape[:3], *shape[:place], *shape[place + 2 :])
                views.append((address, np.moveaxis(split, (1, 2), (place + 1, place + 2))))
        return views

    def batch_size(self, observation: Any) -> int | None:
        """How many observations these are, if batched as a vector environment does; None for a single one."""
        address, shape, _, _ = self._parts[0]
        given = _part(observation, address).shape
        return given[0] if len(given) == len(shape) + 1 and given[1:] == shape else None

    def flatten(self, observation: Any, count: int = 1) -> Observation:
        """`count` observations, as the environment gives them, in new flat arrays."""
        parts = {}
        for address, shape, _, _ in self._parts:
            part, batched = _part(observation, address), (count, *shape)
            fits = (count == 1 and part.shape == shape) or _squeezed(part.shape) == _squeezed(batched)
            if not fits or part.dtype.kind in "OUS":
                raise EnvError(
                    f"{label('observation', address)} has shape {part.shape} and type {part.dtype}, but its space"
                    f" holds numbers of shape {shape}. Make the two agree."
                )
            parts[address] = part.reshape(batched)
        return self.join(parts)

    def join(self, parts: Mapping[Address, np.ndarray]) -> Observation:
        """New flat arrays from a batch of each part of the observation: the inverse of `views`."""
        pieces: dict[str, list[np.ndarray]] = {}
        for address, _, name, place in self._parts:
            part, (shape, dtype) = parts[address], self.arrays[name]
            if isinstance(place, int):
                part = np.moveaxis(part, (place + 1, place + 2), (1, 2))
            pieces.setdefault(name, []).append(part.astype(dtype, order="C").reshape(len(part), *shape[:-1], -1))
        return {name: np.concatenate(each, axis=1) if len(each) > 1 else each[0] for name, each in pieces.items()}

    def usable(self, name: str, array: np.ndarray) -> np.ndarray:
        """Which entries of one of the flat arrays are finite, or are categories of the space."""
        if name == "categories":
            return (array >= self.starts) & (array < self.starts + self.sizes)
        return np.isfinite(array)

    def fault(self, flat: Observation) -> tuple[int, str] | None:
        """The first row that holds NaN, infinity or an unknown category, and what is wrong with it."""
        for name, array in flat.items():
            if array.dtype.kind == "u" and name != "categories":
                continue
            good = self.usable(name, array)
            if np.count_nonzero(good) < good.size:  # on few numbers, much quicker than all()
                row, column = np.argwhere(~good)[0][:2]
                address = next(
                    address
                    for address, _, home, place in self._parts
                    if home == name and (isinstance(place, int) or place.start <= column < place.stop)
                )
                outside = ", which is outside its space" if name == "categories" else ""
                return int(row), f"{label('observation', address)} holds {array[~good][0]}{outside}"
        return None


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _part(observation: Any, address: Address) -> np.ndarray:
    try:
        return np.asarray(pick(observation, address))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise EnvError(
            f"{label('observation', address)} is missing or is not an array ({error!r}). Give the observation the form"
            " of its space; note that reset() returns (observation, info)."
        ) from error
