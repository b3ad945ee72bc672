"""Atari games: their ids, and the standard preprocessing on Gymnasium's own environment."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from surefoot.envs.keywords import is_list, is_whole, refusal, require_counts
from surefoot.errors import ConfigError, require

SIDE, STACK, FRAME_SKIP, MOST_NOOPS = 84, 4, 4, 30
_SERVE_PATIENCE = 30


def register_games(name: str) -> None:
    """Have Gymnasium know ale-py's ids, if it is installed. If not, say so when `name` is one of them."""
    if importlib.util.find_spec("ale_py") or re.match(r"ALE/|\w+NoFrameskip-v", name):
        require("ale_py", "atari")


def screen_game(spec: EnvSpec | None, kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """The keywords of the game with this id, if it is one and shows its screen.

    An id that skips no frames leaves that to the preprocessing, so it counts as skipping four. `kwargs` are as typed.
    """
    if spec is None or not str(spec.entry_point).startswith("ale_py."):
        return None
    ale = require("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each process prints a banner
    game = spec.kwargs | ({"frameskip": FRAME_SKIP} if spec.kwargs.get("frameskip") == 1 else {}) | dict(kwargs)
    return None if game.get("obs_type") == "ram" or game.get("sound_obs") else game


def frame_skip(game: Mapping[str, Any]) -> int | None:
    """The frames in a step of a `screen_game`. None if the game draws the number at random."""
    skip = game.get("frameskip", FRAME_SKIP)
    return skip if isinstance(skip, int) else None


class Server:
    """Presses FIRE for a player who has not done so 30 steps into a life, since some games wait for it for ever."""

    def __init__(self, meanings: Sequence[str], copies: int) -> None:
        self._firing = np.array(["FIRE" in meaning for meaning in meanings])
        self._fire = meanings.index("FIRE") if "FIRE" in meanings else None
        self._lives, self._patience = np.zeros(copies, int), np.zeros(copies, int)

    def see(self, lives: Any, started: Any) -> None:
        self._patience[started | (lives < self._lives)] = _SERVE_PATIENCE
        self._lives[:] = lives

    def act(self, actions: np.ndarray) -> np.ndarray:
        if self._fire is None:
            return actions
        self._patience = np.where(self._firing[actions], 0, self._patience) - 1
        return np.where(self._patience == 0, self._fire, actions)


class Atari(gym.Wrapper[Any, Any, Any, Any]):
    """Whole games and raw scores, seen as a `stack` of frames of `size`, a side or [height, width].

    Frames are `grayscale`, or else RGB. A game starts with up to 30 idle frames, and a step plays `skip` frames and
    shows the brighter of the last two.
    """

    def __init__(
        self,
        env: gym.Env,
        size: int | Sequence[int] = SIDE,
        stack: int = STACK,
        skip: int | None = None,
        grayscale: bool = True,
    ) -> None:
        game: Any = env.unwrapped
        if not hasattr(game, "ale"):
            raise ConfigError(f"The Atari wrapper is for ale-py's games, not {game}. Leave it out.")
        require("cv2", "atari")
        skip = (FRAME_SKIP if game._frameskip == 1 else 1) if skip is None else skip
        require_counts("Atari", stack=stack, skip=skip)
        sides: Any = size if is_list(size) else (size, size)
        if len(sides) != 2 or not all(is_whole(side) and side >= 1 for side in sides):
            raise refusal("Atari", "size", size, "a side or [height, width], in whole numbers from 1")
        if not isinstance(grayscale, bool) or not (grayscale or len(env.observation_space.shape or ()) == 3):
            raise refusal("Atari", "grayscale", grayscale, "true, or for a game whose obs_type is rgb, false")
        (height, width), noops = map(int, sides), 0 if game.continuous else MOST_NOOPS
        stack, skip = int(stack), int(skip)
        env = gym.wrappers.AtariPreprocessing(env, noops, skip, (width, height), grayscale_obs=grayscale)
        super().__init__(gym.wrappers.FrameStackObservation(env, stack, padding_type="zero") if stack > 1 else env)
        self._server = None if game.continuous else Server(game.get_action_meanings(), 1)
        frames = game.ale.getInt("max_num_frames_per_episode")
        self._max_episode_steps = -(-frames // (skip * int(np.min(game._frameskip)))) or None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        if self._server:
            self._server.see(info["lives"], True)
        return observation, info

    def step(self, action: Any) -> Any:
        if not self._server:
            return self.env.step(action)
        result = self.env.step(self._server.act(np.reshape(action, 1))[0])
        self._server.see(result[-1]["lives"], False)
        return result
