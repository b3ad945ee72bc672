"""ale-py's vector environment, which steps and preprocesses Atari games in C++. Scores never come from it."""

from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs import atari
from surefoot.envs.batch import EndInfo
from surefoot.envs.probe import Facts
from surefoot.envs.source import Source
from surefoot.envs.vector import VectorBatch
from surefoot.errors import ConfigError, require

_KEYWORDS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def obstacle(source: Source) -> str | None:
    """Why the vector environment cannot stand in for `source`, or None."""
    if (game := source.game) is None:
        return "ale-py has only Atari games, by their ids"
    if source.wrappers or game.keys() - _KEYWORDS - {"frameskip"} or atari.frame_skip(game) is None:
        return "ale-py's vector environment would drop wrappers, some env_kwargs, or a random frame skip"
    if not game.get("max_num_frames_per_episode"):
        return "ale-py's vector environment needs a max_num_frames_per_episode"
    return None


class _Games(gym.vector.VectorWrapper):
    """The vector environment, made to play as `atari.Atari` does."""

    def __init__(self, source: Source, copies: int, threads: int) -> None:
        from ale_py.vector_env import AtariVectorEnv

        game = source.game
        assert game is not None
        shared = dict(gym.vector.VectorEnv.metadata)
        super().__init__(
            AtariVectorEnv(
                num_envs=copies,
                num_threads=threads,
                frameskip=atari.frame_skip(game) or 1,
                img_height=atari.SIDE,
                img_width=atari.SIDE,
                stack_num=atari.STACK,
                noop_max=atari.MOST_NOOPS,
                reward_clipping=False,
                use_fire_reset=False,
                **{name: game[name] for name in _KEYWORDS & game.keys()},
            )
        )
        gym.vector.VectorEnv.metadata.clear()  # ale-py has written its reset mode into that of every vector class
        gym.vector.VectorEnv.metadata.update(shared)
        self._server = atari.Server([action.name for action in self.env.ale.get_action_set()], copies)  # type: ignore[attr-defined]
        self._over = np.zeros(copies, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        seeds = None if seed is None else np.random.default_rng(seed).integers(2**31, size=self.num_envs)
        observation, info = self.env.reset(seed=seeds)  # type: ignore[arg-type]
        self._server.see(info["lives"], True)
        self._over[:] = False
        return observation, info

    def step(self, actions: Any) -> Any:
        result = self.env.step(self._server.act(actions))
        self._server.see(result[-1]["lives"], self._over)
        self._over = result[2] | result[3]
        return result


class AleBatch(VectorBatch):
    """The vector environment behind the batch interface."""

    def __init__(self, source: Source, facts: Facts, copies: int, threads: int) -> None:
        super().__init__(_Games(source, copies, threads), facts)
        self._interleave = require("cv2", "atari").merge  # NumPy takes several times as long to transpose bytes

    def _store(self, observation: Any) -> None:
        for frames, image in zip(observation, self._latest.observation["image0"], strict=True):
            self._interleave(list(frames), image)

    def _advance(self) -> EndInfo:
        super()._advance()
        return []  # its `info` holds only counters

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise ConfigError(f"ale-py's vector environment has no method {method!r}. Use backend=gymnasium.")
