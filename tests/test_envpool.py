"""EnvPool trains only where it can stand in for Gymnasium, and follows the batch interface when it does."""

import importlib.util
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest
from helpers import tiny_run

import surefoot
from surefoot.envs import envpool
from surefoot.envs.batch import IDLE, RESET, STEP
from surefoot.envs.probe import inspect_env
from surefoot.envs.source import Source
from surefoot.machine import first_core_for

needs_envpool = pytest.mark.skipif(importlib.util.find_spec("envpool") is None, reason="needs the fast extra")


@needs_envpool
@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        ({}, "envpool"),
        ({"env_kwargs": {"sutton_barto_reward": True}}, "gymnasium"),
        ({"wrappers": ["RecordEpisodeStatistics"]}, "gymnasium"),
        ({"env": "CartPole-v0"}, "gymnasium"),
        ({"callback": lambda iteration: None}, "gymnasium"),
    ],
)
def test_auto_takes_envpool_only_if_nothing_is_lost(settings, backend):
    assert tiny_run(backend="auto", **settings).agent.config.backend == backend


def test_an_id_that_the_user_registered_again_is_theirs(monkeypatch):
    monkeypatch.setitem(gym.registry, "CartPole-v1", gym.envs.registration.EnvSpec("CartPole-v1", "mine:CartPole"))
    assert "Gymnasium's own" in envpool.obstacle(Source("CartPole-v1"))


def test_a_missing_envpool_gets_the_command_that_installs_it(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *more: None if name == "envpool" else find_spec(name, *more)
    )
    with pytest.raises(surefoot.SurefootError, match=r"pip install .envpool"):
        tiny_run(backend="envpool")
    assert tiny_run(backend="auto").agent.config.backend == "gymnasium"


@needs_envpool
def test_an_episode_is_gymnasiums_step_for_step_and_an_idle_copy_stays_put():
    env = gym.make("CartPole-v1")
    batch = envpool.EnvPoolBatch("CartPole-v1", inspect_env(env), np.array([1, 2]), threads=1)
    buffers, seen = batch.buffers, batch.buffers.observation["numbers"]
    buffers.command[:] = RESET
    batch.advance()
    idle, env.unwrapped.state, terminated = seen[1].copy(), seen[0].astype(float), False
    while not terminated:
        buffers.command[:], buffers.choices[:] = (STEP, IDLE), 1
        batch.advance()
        observation, reward, terminated, _, _ = env.step(1)
        assert seen[0] == pytest.approx(observation, abs=1e-5)
        assert (buffers.reward.tolist(), buffers.terminated.tolist()) == ([reward, 0], [terminated, False])
    buffers.command[:] = RESET, IDLE
    batch.advance()
    assert np.abs(seen[0]).max() <= 0.05
    assert not buffers.reward.any()
    assert (seen[1] == idle).all()


@needs_envpool
def test_adjacent_seeds_share_no_episodes():
    first, second = (tiny_run(backend="envpool", seed=seed, iterations=8).episodes for seed in (1, 2))
    lengths = [[[e["length"] for e in run if e["copy"] == copy] for copy in range(4)] for run in (first, second)]
    assert not any(copy in lengths[1] for copy in lengths[0])


@needs_envpool
def test_the_users_own_import_of_envpool_is_whole_after_ours():
    program = (
        "from surefoot.envs.envpool import _registry; few = len(_registry('CartPole-v1').list_all_envs());"
        "import envpool; print(few, len(envpool.list_all_envs()))"
    )
    few, every = map(int, subprocess.run([sys.executable, "-c", program], capture_output=True).stdout.split())
    assert few < 20 < every


@pytest.mark.parametrize(
    ("cores", "threads", "first"), [({0, 1}, 2, 0), ({5, 4, 6}, 3, 4), ({0, 2}, 2, None), ({0, 1, 2}, 2, None)]
)
def test_threads_are_bound_only_where_they_fill_a_row_of_cores(cores, threads, first, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores, raising=False)
    assert first_core_for(threads) == first


@needs_envpool
@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux binds threads")
def test_each_thread_of_the_pool_has_a_core_and_the_caller_keeps_them_all():
    cores, facts = os.sched_getaffinity(0), inspect_env(gym.make("CartPole-v1"))
    if len(cores) < 2 or first_core_for(len(cores)) is None:
        pytest.skip("needs several cores in a row")
    before = {thread.id for thread in psutil.Process().threads()}
    _pool = envpool.EnvPoolBatch("CartPole-v1", facts, np.arange(len(cores)), threads=len(cores))
    masks = [os.sched_getaffinity(each.id) for each in psutil.Process().threads() if each.id not in before]
    assert sorted(min(mask) for mask in masks if mask != cores) == sorted(cores)
    assert os.sched_getaffinity(0) == cores
