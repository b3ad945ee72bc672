"""`watch`: an agent in a window, or as a video."""

import collections
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from surefoot.errors import ConfigError
from surefoot.insight.outputs import Output
from surefoot.insight.playback import Playback, open_playback
from surefoot.insight.video import SUFFIXES, write_video
from surefoot.insight.window import show_frames
from surefoot.training.api import Score
from surefoot.training.playing import PLAY_SETTINGS, check_episodes, named_settings
from surefoot.training.view import View, choose_view

if TYPE_CHECKING:
    from surefoot.policy.agent import Agent


def watch(
    run: "str | os.PathLike[str] | Agent",
    *,
    video: str | os.PathLike[str] | None = None,
    episodes: int = 1,
    seed: int = 0,
    sample: bool = False,
    fps: float | None = None,
    checkpoint: Literal["best", "latest"] = "best",
    trust: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Score:
    """Show a run's agent in a window, or write `video`, an .mp4 or .gif file, with no display. Return its score.

    `fps` is in steps a second, and by default the environment's own pace. The settings that you can give are `env`,
    `env_kwargs`, `wrappers`, `encoder` and `eval_max_steps`, at which an episode that has not ended is cut.
    """
    from surefoot.policy.agent import agent_of

    named = named_settings(settings, PLAY_SETTINGS, "watch")
    check_episodes(episodes, seed)
    if fps is not None and not (isinstance(fps, int | float) and 0.1 <= fps <= 1000):
        raise ConfigError(f"fps cannot be {fps!r}. Give a number from 0.1 to 1,000.")
    output = None if video is None else Output.claim(video, "watch", SUFFIXES)
    agent, view = agent_of(run, checkpoint, named, trust, "watch"), choose_view(quiet)
    modes = ("rgb_array",) if output else ("rgb_array", "human")
    with open_playback(agent, modes, named.get("eval_max_steps")) as playback:
        moments = _narrated(playback, playback.play(episodes, seed, sample), view)
        frames = (playback.frame() for _ in moments)
        if output:
            write_video(output, frames, fps or playback.fps)
            view.say(f"The video is in {output.path}")
        elif playback.has_frames:
            show_frames(frames, fps or playback.fps)
        elif fps is not None:
            raise ConfigError(f"{playback.name} draws its own window at its own pace. Leave out fps.")
        else:
            collections.deque(moments, maxlen=0)  # in human mode, each step draws itself
    return playback.score


def _narrated(playback: Playback, moments: Iterator[bool], view: View) -> Iterator[None]:
    ended = 0
    for over in moments:
        yield
        if over:
            cut, ended = ", cut at eval_max_steps" * (playback.ended == ended), playback.ended
            outcome = f"return {playback.returns[-1]:.5g} in {playback.lengths[-1]:,} steps{cut}"
            view.say(f"Episode {len(playback.returns)}: {outcome}.")
