"""Wrappers that Surefoot adds to Gymnasium's. The `wrappers` setting knows them by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs.atari import Atari
from surefoot.envs.keywords import is_list, is_whole, refusal, require_counts
from surefoot.envs.observations import height_axis
from surefoot.errors import ConfigError


def _image_space(env: gym.Env, wrapper: str) -> gym.spaces.Box:
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) < 2:
        raise ConfigError(f"{wrapper} needs observations that are images, not {space}. Leave it out.")
    return space


class Crop(gym.ObservationWrapper[Any, Any, Any]):
    """Keeps a window of each image, and of that, every `every`-th row and column. Channels and stacks stay whole."""

    def __init__(
        self,
        env: gym.Env,
        top: int = 0,
        bottom: int | None = None,
        left: int = 0,
        right: int | None = None,
        every: int = 1,
    ) -> None:
        super().__init__(env)
        space = _image_space(env, "Crop")
        require_counts("Crop", every=every)
        for name, edge in {"top": top, "bottom": bottom, "left": left, "right": right}.items():
            if not (edge is None or is_whole(edge)):
                raise refusal("Crop", name, edge, "a whole number of pixels")
        before = [slice(None)] * height_axis(space.shape)
        self._window = (*before, slice(top, bottom, every), slice(left, right, every))
        if not space.low[self._window].size:
            raise ConfigError(f"Crop leaves nothing of an image of {space.shape}. Check its edges.")
        self.observation_space = gym.spaces.Box(space.low[self._window], space.high[self._window], dtype=space.dtype)

    def observation(self, observation: Any) -> Any:
        return observation[self._window]


class RemoveBackground(gym.ObservationWrapper[Any, Any, Any]):
    """Subtracts the background's color, as an absolute difference. By default it is each image's median color."""

    def __init__(self, env: gym.Env, color: float | Sequence[float] | None = None) -> None:
        super().__init__(env)
        space = _image_space(env, "RemoveBackground")
        self._axes = (axis := height_axis(space.shape), axis + 1)
        self._color = None if color is None else _color(color, space, axis)
        self.observation_space = gym.spaces.Box(0, space.high - space.low, space.shape, space.dtype)

    def observation(self, observation: Any) -> Any:
        if (color := self._color) is None:
            color = np.median(observation, axis=self._axes, keepdims=True).astype(observation.dtype)
        return np.maximum(observation, color) - np.minimum(observation, color)


def _color(color: Any, space: gym.spaces.Box, axis: int) -> np.ndarray:
    """`color` along the channels, which follow the width or else come just before the height."""
    try:
        values = np.asarray(color, float)
        if values.ndim and axis + 2 == len(space.shape):
            values = values[..., None, None]
        spread = np.broadcast_to(values, space.shape)
        if not ((space.low <= spread) & (spread <= space.high)).all():
            raise ValueError
    except TypeError, ValueError:
        raise refusal("RemoveBackground", "color", color, f"a number, or one for each channel, in {space}") from None
    return values.astype(space.dtype)


class ActionSubset(gym.ActionWrapper[Any, Any, Any]):
    """Offers only some of a Discrete space's actions, numbered from 0 in the order given. Masks follow suit."""

    def __init__(self, env: gym.Env, actions: Sequence[int]) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, gym.spaces.Discrete):
            raise ConfigError(f"ActionSubset needs actions of a Discrete space, not {space}. Leave it out.")
        offered = range(space.start, space.start + space.n)
        if not (is_list(actions) and len(actions) and all(is_whole(each) and each in offered for each in actions)):
            raise refusal("ActionSubset", "actions", actions, f"a list of one or more actions from {space}")
        self._actions, self._count = [int(action) for action in actions], len(offered)
        self._places = np.array(self._actions) - offered.start
        self.action_space = gym.spaces.Discrete(len(actions))
        if isinstance(seen := env.observation_space, gym.spaces.Dict) and "action_mask" in seen.spaces:
            flags = gym.spaces.Box(0, 1, (len(actions),), np.dtype(seen["action_mask"].dtype).type)
            parts = seen.spaces | {"action_mask": flags}
            self.observation_space = gym.spaces.Dict(list(parts.items()))  # a list keeps the keys in their order
        if env.has_wrapper_attr("action_masks"):  # the method's mere presence says that there are masks
            self.action_masks = self._action_masks

    def action(self, action: Any) -> Any:
        return self._actions[action]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = super().reset(seed=seed, options=options)
        return self._with_subset(observation), self._with_subset(info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = super().step(action)
        return self._with_subset(observation), reward, terminated, truncated, self._with_subset(info)

    def _action_masks(self) -> Any:
        return self._subset(self.env.get_wrapper_attr("action_masks")())

    def _with_subset(self, holder: Any) -> Any:
        if isinstance(holder, Mapping) and "action_mask" in holder:
            return {**holder, "action_mask": self._subset(holder["action_mask"])}
        return holder

    def _subset(self, mask: Any) -> Any:
        """A mask that is missing or does not fit is left for whoever reads it to refuse."""
        return mask if mask is None or np.size(mask) != self._count else np.ravel(mask)[self._places]


OWN = {wrapper.__name__: wrapper for wrapper in (ActionSubset, Atari, Crop, RemoveBackground)}
