"""An agent playing its environment one step at a time, to be looked at."""

import contextlib
import ctypes.util
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from PIL import Image

from surefoot.envs.copies import blaming
from surefoot.envs.probe import inspect_env
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, EnvError
from surefoot.seeds import Stream, draw_seeds, generator
from surefoot.training.api import Score
from surefoot.training.playing import Episode
from surefoot.training.setup import require_same_spaces

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent

_USUAL_FPS = 30
_LEAST_PIXELS = 160  # along the longer side of a frame


class Playback:
    """Plays the episodes that `evaluate` plays from the same seed, and keeps their score."""

    def __init__(self, agent: "Agent", env: gym.Env, max_steps: int | None) -> None:
        facts = inspect_env(env)
        require_same_spaces(agent.facts, facts, "the environment")
        self._agent, self._env = agent, env
        self._mask_source = facts.mask_source if agent.facts.mask_source else None
        self._size: tuple[int, int] | None = None
        self.name = Source(agent.config.env).name
        self.max_steps = max_steps or facts.time_limit or agent.config.eval_max_steps
        self.has_frames = env.render_mode == "rgb_array"
        self.fps = float(env.metadata.get("render_fps") or _USUAL_FPS)
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self.ended = 0  # episodes that the environment itself has ended

    @property
    def score(self) -> Score:
        """An episode that is still going counts as cut."""
        return Score(np.array(self.returns), np.array(self.lengths), len(self.returns) - self.ended)

    def play(self, episodes: int, seed: int, sample: bool = False) -> Iterator[bool]:
        """Pause after each reset and each step, saying whether the episode is over."""
        agent = self._agent
        agent.reset(seed=seed)
        for episode_seed in draw_seeds(generator(seed, Stream.EVAL_COMMAND), episodes):
            agent.reset()
            episode = Episode(self._env, self._mask_source, int(episode_seed), self.max_steps)
            self.returns.append(0.0)
            self.lengths.append(0)
            yield False
            while not episode.over:
                self.returns[-1] += episode.step(agent.act(episode.observation, mask=episode.mask(), sample=sample))
                self.lengths[-1] = episode.length
                self.ended += episode.over and not episode.cut
                yield episode.over

    def frame(self) -> Image.Image:
        """How the environment looks now. Every frame has the size of the first, enlarged if that is tiny."""
        with blaming("The environment failed in render()"):
            pixels = np.asarray(self._env.render())
        is_image = pixels.size and (pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,)))
        if not (is_image and pixels.dtype.kind in "iu"):
            got = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else f"{pixels.item()!r:.40}"
            raise EnvError(f"render() of {self.name} gave {got}. Return a uint8 array of shape (height, width, 3).")
        image = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        if self._size is None:
            zoom = -(-_LEAST_PIXELS // max(image.size))
            self._size = (zoom * image.width, zoom * image.height)
        return image.resize(self._size, Image.Resampling.NEAREST)


@contextlib.contextmanager
def open_playback(agent: "Agent", modes: tuple[str, ...], max_steps: int | None) -> Iterator[Playback]:
    """Make the agent's environment with the first of the render `modes` that it offers, and close it afterwards."""
    source = Source(agent.config.env)
    with _drawing_variables(), contextlib.ExitStack() as opened:
        env = agent.make_env()
        if not source.is_instance:
            opened.callback(env.close)
        if isinstance(env, gym.vector.VectorEnv):
            raise EnvError(f"{source.name} is a vector environment, which cannot be shown. Give one copy as env.")
        offered = [mode for mode in modes if mode == env.render_mode or mode in env.metadata.get("render_modes", ())]
        if not offered and hasattr(env.unwrapped, "jax_env"):
            raise EnvError(
                f"{source.name} is a JAX environment, and those have no frames. Give as env a Gymnasium environment"
                " with the same spaces."
            )
        if not offered:
            raise EnvError(
                f"{source.name} cannot draw itself. Give it a render() method, and list 'rgb_array' in its"
                " metadata['render_modes']."
            )
        if env.render_mode != offered[0]:
            opened.close()
            try:
                env = opened.enter_context(contextlib.closing(agent.make_env(render_mode=offered[0])))
            except ConfigError as error:
                raise EnvError(
                    f"{source.name} cannot be given a render_mode. Give as env a function that takes this keyword, or"
                    f" an environment made with render_mode={offered[0]!r}."
                ) from error
            if env.render_mode != offered[0]:
                raise EnvError(f"{source.name} ignores render_mode. Pass it on, and keep it as self.render_mode.")
        yield Playback(agent, env, max_steps)


@contextlib.contextmanager
def _drawing_variables() -> Iterator[None]:
    """Tell pygame and MuJoCo how to draw where there is no display, unless the user has."""
    wanted = {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        # Not the dummy video driver, which highway-env takes as a request to draw nothing.
        wanted |= {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy"}
        wanted |= {"MUJOCO_GL": "egl"} if ctypes.util.find_library("EGL") else {}
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
