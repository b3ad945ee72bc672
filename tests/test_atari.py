"""Real Atari games, for a few hundred steps."""

import importlib.util
import sys

import gymnasium as gym
import numpy as np
import pytest

import surefoot
from surefoot.envs import ale, atari
from surefoot.envs.ale import AleBatch
from surefoot.envs.batch import RESET, STEP
from surefoot.envs.probe import inspect_env
from surefoot.envs.source import Source

pytest.importorskip("ale_py")
SHORT = {"num_envs": 2, "eval_num_envs": 1, "workers": 0, "eval_episodes": 1, "score_episodes": 1, "quiet": True}


@pytest.mark.parametrize(("game", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_an_id_means_what_it_means_in_gymnasium(game, sticky):
    env = Source(game).make()
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == sticky
    assert env.observation_space == gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    start = env.reset(seed=0)[1]["episode_frame_number"]
    assert env.step(0)[-1]["episode_frame_number"] == start + 4
    assert inspect_env(env).time_limit == 27_000


@pytest.mark.parametrize(("game", "differ"), [("ALE/Pong-v5", True), ("PongNoFrameskip-v4", False)])
def test_the_vector_environment_has_sticky_actions_only_if_the_id_has(game, differ, monkeypatch):
    monkeypatch.setattr(atari, "MOST_NOOPS", 0)
    batch = AleBatch(Source(game), inspect_env(Source(game).make()), 2, 1)
    batch.buffers.seed[:], frames = 0, []
    for step in range(60):
        batch.buffers.command[:], batch.buffers.choices[:] = STEP if step else RESET, [2, 0, 3][step % 3]
        batch.advance()
        frames.append(batch.buffers.observation["image0"].copy())
    assert any(not np.array_equal(*pair) for pair in frames) == differ


@pytest.mark.parametrize("game", ["BreakoutNoFrameskip-v4", "SpaceInvadersNoFrameskip-v4"])
def test_a_whole_game_is_the_same_in_the_vector_environment_and_in_gymnasium(game, monkeypatch):
    """The player never fires in Breakout, which then ends only because the ball is served for it."""
    monkeypatch.setattr(atari, "MOST_NOOPS", 0)
    env, rng = Source(game).make(), np.random.default_rng(0)
    batch = AleBatch(Source(game), inspect_env(env), 1, 1)
    buffers, (seen, info), over, rewards = batch.buffers, env.reset(seed=0), False, []
    buffers.command[:] = RESET
    batch.advance()
    while not over:
        assert np.abs(np.moveaxis(buffers.observation["image0"][0], -1, 0) - seen.astype(int)).max() <= 1
        action = rng.choice([0, 2, 3] if "Breakout" in game else 6)
        buffers.command[:], buffers.choices[:] = STEP, action
        batch.advance()
        seen, reward, over, _, info = env.step(action)
        assert (buffers.reward[0], buffers.terminated[0], buffers.lives[0]) == (reward, over, info["lives"])
        rewards.append(reward)
    assert len(rewards) > 150
    assert "Breakout" in game or max(rewards) > 1


def test_a_game_trains_and_its_agent_plays_in_the_environment_that_it_makes():
    modes = dict(gym.vector.VectorEnv.metadata)
    run = surefoot.train("ALE/Breakout-v5", steps=600, rollout_steps=128, eval_max_steps=400, **SHORT)
    assert gym.vector.VectorEnv.metadata == modes
    agent = surefoot.load(run)
    assert (agent.config.backend, agent.config.reward_clip, agent.config.episodic_life) == ("ale", 1, True)
    assert run.steps == 600
    assert run.episodes and min(episode["length"] for episode in run.episodes) > 100  # five lives, not one
    env = agent.make_env(render_mode="rgb_array")
    env.step(agent.act(env.reset(seed=0)[0]))
    assert env.render().shape == (210, 160, 3)
    assert surefoot.resume(run, steps=700, quiet=True).steps == 700


def test_the_pong_presets_see_only_paddles_and_ball():
    run = surefoot.train(preset="pong-ppo", iterations=1, rollout_steps=20, eval_max_steps=30, **SHORT)
    env = surefoot.load(run).make_env()
    env.reset(seed=0)
    frame = [env.step(0)[0] for _ in range(30)][-1]
    assert frame.shape == (80, 80)
    assert 0 < np.count_nonzero(frame) < 60
    assert [env.unwrapped.get_action_meanings()[env.action(action)] for action in (0, 1)] == ["RIGHTFIRE", "LEFTFIRE"]


@pytest.mark.parametrize("game", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
@pytest.mark.parametrize("frames", [1, 2])
def test_a_typed_frame_skip_is_honored_by_both_backends(game, frames, monkeypatch):
    monkeypatch.setattr(atari, "MOST_NOOPS", 0)
    source = Source(game, {"frameskip": frames})
    env = source.make()
    batch = AleBatch(source, inspect_env(env), 1, 1)
    start = env.reset(seed=0)[1]["episode_frame_number"]
    for step in range(81):
        batch.buffers.command[:], batch.buffers.choices[:] = STEP if step else RESET, 0
        batch.advance()
    seen, *_, info = [env.step(0) for _ in range(80)][-1]
    assert info["episode_frame_number"] == start + 80 * frames
    assert np.abs(np.moveaxis(batch.buffers.observation["image0"][0], -1, 0) - seen.astype(int)).max() <= 1


@pytest.mark.parametrize(
    "source",
    [
        Source("ALE/Pong-v5", {"obs_type": "rgb"}),
        Source("Pong-v4", {"obs_type": "rgb"}),
        Source("ALE/Pong-v5", {}, ({"Atari": {"grayscale": False}},)),
    ],
)
def test_color_is_kept_when_it_is_asked_for(source):
    seen = source.make().reset(seed=0)[0]
    assert seen.shape == (4, 84, 84, 3) and (seen[-1, ..., 0] != seen[-1, ..., 2]).any()
    assert ale.obstacle(source)


@pytest.mark.parametrize(
    ("kwargs", "keywords", "message"),
    [
        *[({}, {"stack": value}, "stack of the Atari wrapper") for value in (0, 2.0)],
        ({}, {"skip": 0}, "skip of the Atari wrapper"),
        *[({}, {"size": value}, "size of the Atari wrapper") for value in (0, [84], "84")],
        ({}, {"grayscale": "no"}, "grayscale of the Atari wrapper"),
        ({"obs_type": "grayscale"}, {"grayscale": False}, "grayscale of the Atari wrapper"),
        ({"frameskip": 2}, {"skip": 3}, "frameskip=2 contradicts skip=3"),
        ({}, {"sizes": 64}, "the Atari wrapper .*'sizes'"),
    ],
)
def test_bad_preprocessing_is_refused(kwargs, keywords, message):
    with pytest.raises(surefoot.SurefootError, match=message):
        Source("ALE/Pong-v5", kwargs, ({"Atari": keywords},)).make()


def test_memory_observations_are_left_as_they_are():
    assert Source("ALE/Pong-v5", {"obs_type": "ram"}).make().observation_space.shape == (128,)


def test_a_game_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.delitem(gym.registry, "ALE/Pong-v5")
    with pytest.raises(surefoot.SurefootError, match=r'pip install "ale-py>=[^"]*" "opencv-python-headless"$'):
        surefoot.train("ALE/Pong-v5")


@pytest.mark.parametrize("no_limit", [0, None])
def test_a_game_with_no_frame_limit_is_stepped_by_gymnasium(no_limit):
    assert "max_num_frames" in ale.obstacle(Source("ALE/Pong-v5", {"max_num_frames_per_episode": no_limit}))
    assert ale.obstacle(Source("ALE/Pong-v5", {"max_num_frames_per_episode": 1000})) is None
