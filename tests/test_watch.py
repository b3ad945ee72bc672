"""Watching an agent: the episodes are those of `eval`, and the frames are those that the environment drew."""

import itertools
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from envs_own import Gates, Walk
from envs_tools import untrained_agent
from helpers import tiny_run
from PIL import Image, ImageSequence
from shell import cli, printed_command

import surefoot
from surefoot.envs.probe import inspect_env
from surefoot.errors import ConfigError, EnvError, RunError
from surefoot.insight.outputs import Output
from surefoot.insight.video import write_video


class Drawn(Walk):
    """A bar that grows by ten pixels a step, in a frame of odd size."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, length=5, breaks_at=None):
        super().__init__(length=length)
        self.render_mode, self.breaks_at = render_mode, breaks_at

    def render(self):
        if self.t == self.breaks_at:
            raise RuntimeError("the brush broke")
        return bar(self.t)


def bar(step):
    frame = np.full((31, 161, 3), 250, np.uint8)
    frame[:, : 10 * step] = (200, 30, 20 * step % 256)
    return frame


def drawing(env_class, render=lambda self: bar(0)):
    """A factory of `env_class` with a render method."""

    def make(render_mode=None, **keywords):
        env = type("Drawing", (env_class,), {"metadata": Drawn.metadata, "render": render})(**keywords)
        env.render_mode = render_mode
        return env

    return make


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(Drawn, out=tmp_path_factory.mktemp("watched") / "run")


def read_gif(path):
    with Image.open(path) as gif:
        return [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]


def test_a_gif_holds_the_frames_exactly(run):
    score = surefoot.watch(run, video="new/agent.gif", episodes=2, quiet=True)
    frames, durations = zip(*read_gif("new/agent.gif"), strict=True)
    np.testing.assert_array_equal(frames, [bar(step) for step in range(6)] * 2)
    assert set(durations) == {100} and (score.mean, score.episodes, score.cut) == (5, 2, 0)
    assert list(Path("new").iterdir()) == [Path("new/agent.gif")]


@pytest.mark.parametrize("fps", [30, 125])
def test_a_gif_keeps_the_pace_with_delays_that_browsers_honor(run, fps):
    surefoot.watch(run, video="agent.gif", episodes=5, fps=fps, quiet=True)
    durations = [duration for _, duration in read_gif("agent.gif")]
    assert min(durations) >= 20 and sum(durations) == pytest.approx(30_000 / fps, abs=10)


def test_an_mp4_holds_the_frames_and_replaces_only_its_own_kind(run):
    for episodes in (2, 1):
        surefoot.watch(run, video="-a b.mp4", episodes=episodes, quiet=True)
    decode = ["-i", Path("-a b.mp4").absolute(), "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    read = subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *decode], capture_output=True, check=True)
    assert all(fact in read.stderr for fact in (b"h264", b"yuv420p", b" 10 fps"))
    frames = np.frombuffer(read.stdout, np.uint8).reshape(6, 32, 162, 3)[:, :31, :161].astype(int)
    assert abs(frames - [bar(step) for step in range(6)]).mean(axis=(1, 2, 3)).max() < 6
    Path("mine.mp4").write_text("a holiday")
    with pytest.raises(RunError, match="never overwrites"):
        surefoot.watch(run, video="mine.mp4")


@pytest.mark.parametrize("name", ["long.gif", "long.mp4"])
def test_frames_are_not_kept(name):
    noise = np.random.default_rng(0).integers(0, 4, (2, 100, 100, 3), np.uint8) * 60
    blocks = Image.core.get_stats()

    def frames():
        yield from (Image.fromarray(pixels) for pixels in itertools.islice(itertools.cycle(noise), 100))
        now = Image.core.get_stats()
        held.append(
            sum(sign * (now[key] - blocks[key]) for key, sign in (("allocated_blocks", 1), ("freed_blocks", -1)))
        )

    held = []
    tracemalloc.start()
    write_video(Output.claim(name, "watch", (".gif", ".mp4")), frames(), 25)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held[0] < 10 and peak < 600_000


@pytest.mark.parametrize("name", ["agent.gif", "agent.mp4"])
def test_a_failure_keeps_the_earlier_video(run, name):
    surefoot.watch(run, video=name, quiet=True)
    before = Path(name).read_bytes()
    with pytest.raises(EnvError, match=r"(?s)render\(\).*the brush broke"):
        surefoot.watch(run, video=name, env_kwargs={"breaks_at": 3})
    assert Path(name).read_bytes() == before and list(Path().iterdir()) == [Path(name)]


@pytest.mark.skipif(not shutil.which("false"), reason="needs a program that fails")
def test_a_failing_or_missing_encoder_is_an_error(run, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", shutil.which("false"))
    with pytest.raises(RunError, match="ffmpeg ended with code 1"):
        surefoot.watch(run, video="agent.mp4", episodes=3, quiet=True)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(ConfigError, match='pip install "imageio-ffmpeg'):
        surefoot.watch(run, video="agent.mp4")
    assert not list(Path().iterdir())


class Graded(Walk):
    """Shows noise, and its return spells out the actions in binary."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action * 2.0**self.t, *rest

    def observe(self, action):
        return self.np_random.normal(size=4).astype(np.float32)


@pytest.mark.parametrize(("env", "settings"), [(Graded, {"memory": "gru", "history": 2}), (Gates, {})])
def test_memory_and_masks_give_the_episodes_of_eval(env, settings):
    agent = untrained_agent(inspect_env(env()), env=drawing(env), **settings)
    rng = np.random.default_rng(0)
    for name, weight in agent.policy.weights.items():  # a new policy hardly heeds what it sees or remembers
        agent.policy.weights[name] = rng.normal(size=weight.shape).astype(np.float32)
    watched = surefoot.watch(agent, video="agent.gif", episodes=20, seed=3, quiet=True)
    assert watched.returns == pytest.approx(surefoot.evaluate(agent, episodes=20, seed=3, num_envs=1).returns)


def test_an_episode_that_never_ends_is_cut(run):
    flags = ["--trust", "--env-kwargs", "{length: 1000000000}", "--eval-max-steps", 7]
    result = cli("watch", run.path, "--video", "agent.gif", *flags)
    assert "return 7 in 7 steps, cut at eval_max_steps" in result.err and len(read_gif("agent.gif")) == 8


def test_the_runs_own_code_needs_trust(run):
    refused = cli("watch", run.path, "--video", "agent.gif")
    assert refused.code == 1 and not list(Path().iterdir())
    assert cli(*printed_command(refused.err)).code == 0 and Path("agent.gif").exists()


def test_an_environment_that_is_already_made_stays_open(run):
    env = Drawn("rgb_array", length=2)
    assert surefoot.watch(run.agent, env=env, video="agent.gif", quiet=True).mean == 2 and not env.closed


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"env": Walk}, "cannot draw itself"),
        ({"env": lambda: Drawn()}, "cannot be given a render_mode"),
        ({"env": lambda **_: Drawn()}, "ignores render_mode"),
        ({"env": drawing(Walk, lambda self: None)}, "gave None"),
        ({"env": drawing(Walk, lambda self: np.zeros((3, 8, 8), np.uint8))}, r"gave uint8 of shape \(3, 8, 8\)"),
        ({"env": lambda: gym.vector.SyncVectorEnv([Drawn])}, "vector environment"),
        ({"env": "Pendulum-v1"}, "spaces of the environment differ"),
        ({"video": "agent.avi"}, r"\.mp4 or \.gif"),
        ({"episodes": 0}, "episodes must be"),
        ({"fps": 0}, "fps cannot be"),
        ({"gamma": 0.5}, "gamma has no effect"),
    ],
)
def test_what_cannot_be_shown_is_refused_with_the_reason(run, keywords, message):
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.watch(run, **{"video": "agent.gif"} | keywords)
    assert not list(Path().iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a driver chosen")
def test_an_environment_that_draws_nothing_on_the_dummy_driver_is_drawn_with_no_display(run, monkeypatch):
    def render(self):  # as highway-env does
        pygame.display.init()
        driver = pygame.display.get_driver()
        pygame.display.quit()
        return bar(0) * (driver != "dummy")

    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    surefoot.watch(run, video="agent.gif", env=drawing(Walk, render), quiet=True)
    np.testing.assert_array_equal(read_gif("agent.gif")[0][0], bar(0))


def test_with_no_display_the_error_offers_a_video(run, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    result = cli("watch", run.path, "--trust")
    assert result.code == 2 and "no display" in result.err and "--video" in result.err


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs a virtual screen")
def test_the_window_shows_the_frames_until_it_is_closed():
    program = """if True:
        import pygame
        from PIL import Image
        from surefoot.insight.window import show_frames
        def frames():
            for red in range(100):
                yield Image.new("RGB", (64, 48), (red, 7, 9))
                print("shown", *pygame.display.get_surface().get_at((30, 20))[:3])
                if red == 2:
                    pygame.event.post(pygame.event.Event(pygame.QUIT))
        show_frames(frames(), 100)
    """
    environment = {name: value for name, value in os.environ.items() if name != "SDL_VIDEODRIVER"}
    command = ["xvfb-run", "-a", sys.executable, "-c", program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=True)
    assert [line for line in result.stdout.splitlines() if "shown" in line] == [f"shown {red} 7 9" for red in range(3)]
