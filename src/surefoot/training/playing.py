"""What the commands that play a policy share: the checks of their arguments, and an episode in one plain copy."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.config.settings import Config
from surefoot.envs.copies import blaming
from surefoot.envs.probe import MISSING_MASK, Facts, MaskSource, read_mask
from surefoot.errors import ConfigError, EnvError
from surefoot.runs.trust import ENVIRONMENT

PLAY_SETTINGS = (*ENVIRONMENT, "encoder", "eval_max_steps")
_MOST_EPISODES = 10**7


def named_settings(settings: dict[str, Any], usable: Sequence[str], purpose: str, remedy: str = "") -> dict[str, Any]:
    """The settings that the user gave, each checked, and refused unless it is `usable` for this `purpose`."""
    named = Config(**settings).given()
    if unused := [name for name in named if name not in usable]:
        remedy = remedy or f"These do: {', '.join(usable)}."
        raise ConfigError(f"{unused[0]} has no effect on {purpose}. {remedy}")
    return named


def check_episodes(episodes: int, seed: int) -> None:
    """Raise unless so many episodes can be played from this seed."""
    if not (isinstance(episodes, int) and 1 <= episodes <= _MOST_EPISODES and isinstance(seed, int) and seed >= 0):
        raise ConfigError(f"episodes must be a whole number from 1 to {_MOST_EPISODES:,}, and seed one from 0.")


def copies_to_play(config: Config, named: dict[str, Any], episodes: int) -> int:
    """How many copies play a run's agent at once: as the user says, or as many as the run had open in one place."""
    if "num_envs" in named:
        return min(episodes, config.num_envs)
    both = config.backend == "gymnasium" and not config.ray and config.eval_env is None
    return min(episodes, config.num_envs + config.eval_num_envs if both else config.eval_num_envs or config.num_envs)


def step_limit(config: Config, named: dict[str, Any], facts: Facts) -> int:
    """Where an episode is cut: as the user says, or at the limit of the environment played, or as in the run."""
    return named.get("eval_max_steps") or facts.time_limit or config.eval_max_steps


class Episode:
    """An episode that its caller steps, and that is cut after `limit` steps. Making it resets the environment."""

    def __init__(self, env: gym.Env, mask_source: MaskSource | None, seed: int, limit: int) -> None:
        self._env, self._mask_source, self._limit = env, mask_source, limit
        with blaming("The environment failed in reset()"):
            self.observation, self.info = env.reset(seed=seed)
        self.length = 0
        self.terminated = self.truncated = False

    @property
    def cut(self) -> bool:
        """Whether the limit has ended it, and the environment has not."""
        return self.length >= self._limit and not (self.terminated or self.truncated)

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated or self.cut

    def mask(self) -> Any:
        """The action mask that goes with the observation; None if there are no masks."""
        if self._mask_source is None:
            return None
        with blaming("The environment failed to give an action mask"):
            if (mask := read_mask(self._mask_source, self._env, self.observation, self.info)) is None:
                raise EnvError(MISSING_MASK)
        return mask

    def step(self, action: Any) -> float:
        """Take the action, and return its reward."""
        with blaming("The environment failed in step()"):
            self.observation, reward, terminated, truncated, self.info = self._env.step(action)
            self.length, self.terminated, self.truncated = self.length + 1, bool(terminated), bool(truncated)
            return float(np.asarray(reward).item())
