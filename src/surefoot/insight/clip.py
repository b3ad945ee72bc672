"""A short, small animation of an agent, for a page."""

import io
import math
import time
from typing import Any

from PIL import Image

from surefoot.errors import SurefootError, UntrustedError
from surefoot.insight.playback import Playback, open_playback
from surefoot.policy.agent import agent_of
from surefoot.runs.folder import Run

MOST_BYTES = 1_500_000
_MOST_FRAMES = 250
_MOST_FPS = 17
_MOST_PIXELS = (360, 300)
_PATIENCE_SECONDS = 4
_LAST_FRAME_MILLISECONDS = 800


class NoClipError(SurefootError):
    """Says in one line why there is no clip."""


def record_clip(run: Run, named: dict[str, Any], trust: bool) -> tuple[bytes, str]:
    """An animated WebP of the best policy's first episode, or of its start, and a phrase that describes it."""
    try:
        agent = agent_of(run, "best", named, trust, "report")
        with open_playback(agent, ("rgb_array",), named.get("eval_max_steps")) as playback:
            stride = math.ceil(playback.fps / _MOST_FPS)
            frames = _frames(playback, stride)
        shown, milliseconds = len(frames), round(1000 * stride / playback.fps)
        while len(content := _encode(frames[:shown], milliseconds)) > MOST_BYTES:
            shown = int(0.9 * shown * MOST_BYTES / len(content))
    except Exception as error:  # nothing that an environment does may cost the user the report
        raise NoClipError(_one_line(error)) from error
    if playback.ended and shown == len(frames):
        return content, f"an episode of {playback.lengths[0]:,} steps, with a return of {playback.returns[0]:.5g}"
    return content, f"the first {min(playback.lengths[0], (shown - 1) * stride):,} steps of an episode"


def _frames(playback: Playback, stride: int) -> list[Image.Image]:
    frames, deadline = [], math.inf
    for step, over in enumerate(playback.play(episodes=1, seed=0)):
        if over or step % stride == 0:
            frames.append(playback.frame())
            frames[-1].thumbnail(_MOST_PIXELS, Image.Resampling.BILINEAR)
        if step == 1:  # the first step compiles the policy
            deadline = time.monotonic() + _PATIENCE_SECONDS
        if len(frames) == _MOST_FRAMES or time.monotonic() > deadline:
            break
    return frames


def _encode(frames: list[Image.Image], milliseconds: int) -> bytes:
    content, durations = io.BytesIO(), [*[milliseconds] * (len(frames) - 1), _LAST_FRAME_MILLISECONDS]
    frames[0].save(content, "WEBP", save_all=True, append_images=frames[1:], duration=durations, quality=70, method=0)
    return content.getvalue()


def _one_line(error: Exception) -> str:
    """Of a refusal, the first remedy; of a traceback, the last line."""
    first, *rest = [line.strip() for line in str(error).splitlines()] or [""]
    if not isinstance(error, SurefootError):
        return f"{type(error).__name__}: {first}"
    return " ".join([first, *(rest[:1] if isinstance(error, UntrustedError) else rest[-1:])])
