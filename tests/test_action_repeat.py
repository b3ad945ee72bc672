"""Holding actions: what rollouts hold and count, and that every way of playing an agent holds alike."""

import functools
import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from envs_tools import collect, open_batch, untrained, untrained_agent
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import tiny_run

import surefoot
from surefoot.config.defaults import resolve
from surefoot.config.layers import gather
from surefoot.envs.envpool import EnvPoolBatch
from surefoot.envs.probe import inspect_env
from surefoot.envs.vector import VectorBatch
from surefoot.errors import ConfigError
from surefoot.training.collect import Collector
from surefoot.training.episodes import play
from surefoot.training.start import inherit


class Tape(gym.Env):
    """Shows the step's number, pays 1, and keeps each episode's actions. It loses a life at step 4."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=7, index=0):
        self.length, self.episodes = length + index, []

    def reset(self, *, seed=None, options=None):
        self.episodes.append([])
        return np.zeros(1, np.float32), {"lives": 2}

    def step(self, action):
        self.episodes[-1].append(action.item())
        time = len(self.episodes[-1])
        return np.full(1, time, np.float32), 1.0, False, time == self.length, {"lives": 2 - (time >= 4)}


class Barred(gym.Env):
    """After step 2, it forbids the action that was taken there. It pays for steps and actions, and ends by chance."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.mask, self.length = 0, np.ones(4, bool), self.np_random.integers(9, 15)
        return self.show(), {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        self.time += 1
        self.mask = np.arange(4) != (action if self.time == 2 else -1)
        return self.show(), float(self.time * action), self.time == self.length, False, {"action_mask": self.mask}

    def show(self):
        return np.array([self.time, 9 * self.np_random.normal()], np.float32)


def holds(actions):
    return [len(list(same)) for _, same in itertools.groupby(actions)]


def test_a_row_is_a_decision_that_ends_with_its_episode_and_steps_stay_real():
    with open_batch(lambda: Tape(), copies=4) as batch:
        ((rollout, episodes, steps),) = collect(batch, action_repeat=3, history=2, episodic_life=True)
        assert [holds(actions) for actions in batch.envs[0].episodes[:4]] == [[3, 3, 1]] * 4
    assert rollout.observation["numbers"][:5, 0].tolist() == [[0, 0], [0, 3], [3, 6], [6, 7], [0, 0]]
    assert rollout.reward[:, 0].tolist() == [3, 3, 1, 0] * 4
    assert rollout.valid[:, 0].tolist() == [True, True, True, False] * 4
    assert rollout.truncated[:, 0].tolist() == [False, False, True, False] * 4
    assert rollout.terminated[:, 0].tolist() == [False, True, False, False] * 4  # the life
    assert steps == 4 * 28
    assert [(e.steps, e.total, e.length) for e in episodes[::4]] == [(28 * n, 7, 7) for n in (1, 2, 3, 4)]


def test_a_mask_ends_the_hold_of_an_action_that_it_forbids():
    with open_batch(Barred) as batch:
        ((rollout, _, _),) = collect(batch, action_repeat=3)
    assert rollout.observation["numbers"][:4, :, 0].T.tolist() == [[0, 2, 5, 8]] * 4
    assert (rollout.reward[1] == (3 + 4 + 5) * rollout.choices[1, :, 0]).all()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_copies_of_a_vector_hold_in_full_across_resets_and_rollouts(mode):
    env = gym.vector.SyncVectorEnv([functools.partial(Tape, 7, n) for n in range(4)], autoreset_mode=mode)
    results = collect(VectorBatch(env, inspect_env(env)), rollouts=4, action_repeat=3)
    for copy, expected in enumerate(([3, 3, 1], [3, 3, 2], [3, 3, 3], [3, 3, 3, 1])):
        *whole, last = [actions for actions in env.envs[copy].episodes if actions]
        assert len(whole) > 8 and all(holds(actions) == expected for actions in whole)
        rewards = np.concatenate([rollout.reward[rollout.valid[:, copy], copy] for rollout, _, _ in results])
        assert rewards.tolist() == (expected * 99)[: len(rewards)]
        assert 0 <= len(whole) * sum(expected) + len(last) - rewards.sum() < 3
    for rollout, _, _ in results:
        assert (np.diff(rollout.observation["numbers"][..., 0], axis=0) == rollout.reward)[rollout.valid].all()
    assert results[-1][2] == sum(len(actions) for each in env.envs for actions in each.episodes)


def test_a_hold_that_a_limit_interrupts_goes_on_in_the_next_rollout():
    with open_batch(lambda: Tape()) as batch:
        config, network, policy = untrained(batch.facts, action_repeat=3)
        collector = Collector(batch, network, config)
        first, _, steps = collector.collect(policy, 0, 0, 18)
        batch.buffers.continuous[:] = 0  # as an evaluation that borrows other copies would
        second = collector.collect(policy, 1, steps, math.inf)[0]
        assert [holds(env.episodes[0]) for env in batch.envs] == [[3, 3, 1]] * 4
    assert steps == 18 and first.valid.sum() == 4
    assert second.reward[:2].T.tolist() == [[3, 1]] * 4 and (second.observation["numbers"][0] == 3).all()


def test_envpool_counts_the_steps_within_holds():
    pytest.importorskip("envpool")
    batch = EnvPoolBatch("CartPole-v1", inspect_env(gym.make("CartPole-v1")), np.arange(4), threads=1)
    ((rollout, episodes, steps),) = collect(batch, action_repeat=3)
    assert steps == rollout.reward.sum() and (rollout.reward[rollout.valid & ~rollout.terminated] == 3).all()
    assert {episode.length % 3 for episode in episodes} > {0} and all(e.total == e.length for e in episodes)


def test_an_agent_called_at_every_step_plays_as_evaluation_does():
    agent = untrained_agent(inspect_env(Barred()), action_repeat=3, history=2, memory="gru", memory_size=4)
    with open_batch(Barred, copies=2) as batch:
        played = play(batch, agent.network, agent.policy, np.arange(8), 100)
    envs, seeds = [Barred(), Barred()], itertools.count(2)
    playing, totals = [0, 1], np.zeros(99)
    latest = [env.reset(seed=seed) for env, seed in zip(envs, playing, strict=True)]
    while min(playing) < 8:
        observations = np.array([observation for observation, _ in latest])
        agent.value(-observations)
        actions, ended = agent.act(observations, mask=[info["action_mask"] for _, info in latest]), [False, False]
        for row, env in enumerate(envs):
            observation, reward, ended[row], _, info = env.step(actions[row])
            totals[playing[row]] += reward
            latest[row] = observation, info
            if ended[row]:
                playing[row] = next(seeds)
                latest[row] = env.reset(seed=playing[row])
        agent.reset(ended)
    assert totals[:8].tolist() == played.returns.tolist() and len(set(played.returns)) > 4


def test_an_agent_decides_as_one_that_sees_only_every_third_observation():
    facts, shape = inspect_env(Tape()), {"history": 2, "memory": "gru", "memory_size": 4}
    holding, plain = untrained_agent(facts, action_repeat=3, **shape), untrained_agent(facts, **shape)
    seen = np.random.default_rng(0).uniform(0, 9, (12, 2, 1))
    actions = []
    for step, observations in enumerate(seen):
        holding.reset([False, step == 1])  # so that one copy decides while the other holds
        actions.append(holding.act(observations)[0].item())
    assert actions == [action for each in seen[::3] for action in [plain.act(each)[0].item()] * 3]
    with pytest.raises(ConfigError, match="Call reset"):
        holding.act(seen[0, 0])


def test_a_run_spends_its_budget_exactly_and_hands_its_repeat_on():
    run = tiny_run(action_repeat=3, steps=301)
    assert run.summary["steps"] == 301 and {e["return"] - e["length"] for e in run.episodes} == {0}
    assert surefoot.evaluate(run, episodes=2, eval_max_steps=5).returns.tolist() == [5, 5]
    for given, expected in ({}, 3), ({"action_repeat": 2}, 2):
        request, _ = inherit(gather(None, None, {"start_from": run.path, **given}), trusted=False)
        assert request.settings["action_repeat"] == expected
    with pytest.raises(ConfigError, match="action_repeat cannot change from 3 to 2"):
        surefoot.resume(run.path, action_repeat=2)
    with pytest.raises(ConfigError, match="--start-from CLONE --action-repeat 3"):
        surefoot.imitate("CartPole-v1", "unread.npz", action_repeat=3)


def test_defaults_turn_decisions_into_steps():
    given = {"action_repeat": 3, "algorithm": "reinforce", "num_envs": 2, "iterations": 10}
    config = resolve(given, inspect_env(gym.make("CartPole-v1")))
    assert (config.rollout_steps, config.schedule_steps) == (167, 10 * 2 * 501)
