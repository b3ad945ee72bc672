"""Wrappers that Surefoot adds to Gymnasium's. The `wrappers` setting knows them by name."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs.atari import Atari
from surefoot.errors import ConfigError


def _image_space(env: gym.Env, wrapper: str) -> gym.spaces.Box:
    space = env.observation_space
    if not isinstance(space, gym.spaces.Box) or len(space.shape) < 2:
        raise ConfigError(f"{wrapper} needs observations that are images, not {space}. Leave it out.")
    return space


class Crop(gym.ObservationWrapper[Any, Any, Any]):
    """Keeps a window of each image, and of that, every `every`-th row and column. Rows are the first axis."""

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
        self._window = (slice(top, bottom, every), slice(left, right, every))
        if every < 1 or not space.low[self._window].size:
            raise ConfigError(f"Crop leaves nothing of an image of {space.shape}. Check its edges, and every.")
        self.observation_space = gym.spaces.Box(space.low[self._window], space.high[self._window], dtype=space.dtype)

    def observation(self, observation: Any) -> Any:
        return observation[self._window]


class RemoveBackground(gym.ObservationWrapper[Any, Any, Any]):
    """Subtracts the background's color, as an absolute difference. By default it is each image's median color."""

    def __init__(self, env: gym.Env, color: float | Sequence[float] | None = None) -> None:
        super().__init__(env)
        space = _image_space(env, "RemoveBackground")
        self._color = None if color is None else np.asarray(color, space.dtype)
        self.observation_space = gym.spaces.Box(0, space.high - space.low, space.shape, space.dtype)

    def observation(self, observation: Any) -> Any:
        color = np.median(observation, axis=(0, 1)).astype(observation.dtype) if self._color is None else self._color
        return np.maximum(observation, color) - np.minimum(observation, color)


class ActionSubset(gym.ActionWrapper[Any, Any, Any]):
    """Offers only some of a Discrete space's actions, numbered from 0 in the order given."""

    def __init__(self, env: gym.Env, actions: Sequence[int]) -> None:
        super().__init__(env)
        space = env.action_space
        if not (isinstance(space, gym.spaces.Discrete) and len(actions) and all(map(space.contains, actions))):
            raise ConfigError(
                f"ActionSubset needs actions of a Discrete space. Choose them from {space}, not {actions}."
            )
        self._actions = list(actions)
        self.action_space = gym.spaces.Discrete(len(actions))

    def action(self, action: Any) -> Any:
        return self._actions[action]


OWN = {wrapper.__name__: wrapper for wrapper in (ActionSubset, Atari, Crop, RemoveBackground)}
