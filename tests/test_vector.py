import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Faulty, Gates, InPlace, Walk
from envs_tools import collect, open_batch, untrained
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from helpers import tiny_run

import surefoot
from surefoot.envs.probe import inspect_env
from surefoot.errors import ConfigError, EnvError
from surefoot.training.episodes import play

modes = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.name)


def sync(env, mode):
    return SyncVectorEnv([env] * 4, autoreset_mode=mode)


def wrapped(env, mode):
    """A wrapper hides the list of copies, so that only the vector interface is left."""
    return VectorWrapper(sync(env, mode))


def subprocesses(env, mode):
    return AsyncVectorEnv([env] * 4, autoreset_mode=mode, context="spawn")


@modes
@pytest.mark.parametrize("vector", [sync, wrapped])
def test_only_real_steps_count_and_final_observations_are_true(vector, mode):
    with open_batch(vector(Walk, mode)) as batch:
        assert_real_steps(batch)


def test_an_async_vector_gives_real_steps_and_takes_calls():
    with contextlib.closing(subprocesses(Walk, AutoresetMode.SAME_STEP)) as envs, open_batch(envs) as batch:
        assert_real_steps(batch)
        assert len({report["pid"] for report in batch.call("report")}) == 4


def assert_real_steps(batch):
    results = collect(batch, rollouts=3)
    for rollout, episodes, _ in results:
        valid, seen = rollout.valid, rollout.observation["numbers"]
        before, after = seen[:-1][valid], seen[1:][valid]
        assert (rollout.reward[valid] == 1).all()
        np.testing.assert_array_equal(after[:, 0], before[:, 0] + 1)
        np.testing.assert_array_equal(after[:, 2], (rollout.terminated | rollout.truncated)[valid])
        np.testing.assert_array_equal(after[:, 3], rollout.choices[valid][:, 0])
        assert episodes and all(3 <= episode.total == episode.length <= 6 for episode in episodes)
        assert all(episode.info == {"is_success": 1, "distance": 2.5} for episode in episodes)
    assert results[-1][2] == sum(rollout.valid.sum() for rollout, _, _ in results) == sum(taken(batch))


def taken(batch):
    return [env.steps for env in batch.envs] if hasattr(batch, "envs") else batch.env.unwrapped.get_attr("steps")


def test_a_final_observation_that_was_overwritten_is_not_taken_from_the_next_episode():
    with open_batch(wrapped(InPlace, AutoresetMode.SAME_STEP)) as batch:
        ((rollout, _, _),) = collect(batch)
    assert rollout.observation["numbers"][1:][rollout.truncated][:, 0].min() >= 2


@modes
@pytest.mark.parametrize(("source", "nested"), [("info", True), ("info", False), ("observation", 0), ("method", True)])
def test_masks_hold_in_every_mode(source, nested, mode):
    with open_batch(wrapped(functools.partial(Gates, source, nested), mode)) as batch:
        ((rollout, episodes, _),) = collect(batch)
        _, network, policy = untrained(batch.facts)
        assert play(batch, network, policy, np.arange(5), 100).lengths.min() >= 3
    assert episodes and rollout.mask[rollout.valid].sum(axis=1).max() == 4


@modes
@pytest.mark.parametrize("episodes", [1, 3, 25])
@pytest.mark.parametrize("limit", [4, 100])
def test_evaluation_plays_whole_episodes_and_can_cut_them(mode, episodes, limit):
    with open_batch(wrapped(Walk, mode)) as batch:
        _, network, policy = untrained(batch.facts)
        played = play(batch, network, policy, np.arange(episodes), limit)
    np.testing.assert_array_equal(played.returns, played.lengths)
    assert played.lengths.min() >= 3 and played.lengths.max() <= min(limit, 6)


@modes
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_training_goes_on_after_evaluation_borrows_the_vector(mode, whole_episodes):
    envs = wrapped(Walk, mode)
    run = tiny_run(envs, steps=150, eval_every=50, eval_episodes=2, score_episodes=5, whole_episodes=whole_episodes)
    assert run.steps == 150
    assert len(run.episodes) > 15 and all(3 <= row["return"] == row["length"] <= 6 for row in run.episodes)
    assert not any(env.closed for env in envs.unwrapped.envs)


def test_a_native_vector_trains_and_its_agent_is_scored():
    run = tiny_run(gym.make_vec("CartPole-v1", 4), iterations=6, eval_every=100, eval_episodes=2, score_episodes=5)
    assert run.agent.facts.time_limit == 500
    assert run.episodes and all(row["return"] == row["length"] >= 8 for row in run.episodes)
    assert surefoot.evaluate(run, episodes=6).lengths.min() >= 8


@pytest.mark.parametrize("kind", ["sync", "vector_entry_point"])
def test_a_time_limit_given_to_make_vec_is_the_one_that_counts(kind):
    assert inspect_env(gym.make_vec("CartPole-v1", 2, kind, max_episode_steps=900)).time_limit == 900


def test_a_factory_may_return_a_vector_and_wrappers_are_then_those_for_vectors():
    run = tiny_run(lambda: sync(Walk, AutoresetMode.NEXT_STEP), wrappers=[{"ClipReward": {"max_reward": 0.5}}])
    assert run.episodes and all(row["return"] == row["length"] / 2 for row in run.episodes)


def test_an_error_in_a_vector_shows_its_traceback():
    with pytest.raises(EnvError, match=r"(?s)vector environment failed.*envs_own.py.*gearbox"):
        tiny_run(wrapped(lambda: Faulty("raise"), AutoresetMode.NEXT_STEP))


@pytest.mark.parametrize(("settings", "message"), [({"num_envs": 8}, "which is 4"), ({"workers": 2}, "worker")])
def test_settings_that_a_ready_vector_cannot_follow_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        tiny_run(sync(Walk, AutoresetMode.NEXT_STEP), **settings)
