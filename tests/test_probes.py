"""Faults of learning that PPO's users have met elsewhere, on environments whose answers are known."""

import copy

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import UNSCORED
from numpy.testing import assert_allclose, assert_array_equal
from probes import Bench, Cue, Steady, Steering

import surefoot
from surefoot.policy.agent import Agent
from surefoot.training.episodes import play

NORMALIZED = {"normalize_observations": True, "normalize_values": True}


def train(env, iterations, **settings):
    """With the default learning settings."""
    return surefoot.train(env, iterations=iterations, workers=0, quiet=True, **UNSCORED | settings)


def assert_same(ours, theirs):
    jax.tree.map(assert_array_equal, ours, theirs)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("env", "values"),
    [
        (Steady, [10]),
        (lambda: Steady(terminates=True, clock=True), [4.0951, 3.439, 2.71, 1.9, 1]),
    ],
)
def test_a_truncation_bootstraps_and_a_termination_does_not(env, values, normalize):
    rate = {"learning_rate": 0.02, "learning_rate_schedule": "linear", "schedule_steps": 6500, "epochs": 10}
    with Bench(env, gamma=0.9, normalize_values=normalize, **rate) as bench:
        for _ in range(120):
            bench.learn()
    agent, probe = Agent(bench.config, bench.batch.facts, bench.state.policy), env()
    observations = [probe.reset()[0], *(probe.step(0)[0] for _ in values[1:])]
    assert_allclose([agent.value(observation) for observation in observations], values, atol=0.05)


def test_the_next_episode_does_not_change_this_one():
    with Bench(Steady, **NORMALIZED) as bench:
        rollout = bench.collect()
        richer = rollout._replace(reward=rollout.reward + 100 * (np.arange(16) > 5)[:, None])
    with Bench(Steady) as bench:
        ours, theirs = (np.reshape(bench.samples(rows).target, (16, 4)) for rows in (rollout, richer))
    assert_array_equal(ours[:5], theirs[:5])
    assert (theirs[6:11] > ours[6:11] + 99).all()


def test_reset_rows_enter_no_loss_and_no_statistic():
    def learned_from(spoil):
        with Bench(Cue, **NORMALIZED) as bench:
            rollout = bench.collect()
            resets = ~rollout.valid
            assert resets.sum() == 12
            if spoil:
                rollout.reward[resets], rollout.choices[resets] = 1e3, 1 - rollout.choices[resets]
                rollout.observation["numbers"][:-1][resets] = -77  # Cue terminates, so nothing is bootstrapped from it
            return bench.learn(rollout), bench.state

    metrics, state = learned_from(spoil=True)
    assert_same((metrics, state), learned_from(spoil=False))
    assert state.policy.observations.samples == state.policy.values.samples == 52


def test_a_vector_environments_reset_step_is_not_counted():
    calls = []

    class Counted(Steady):
        def step(self, action):
            calls.append(action)
            return super().step(action)

    with Bench(gym.vector.SyncVectorEnv([Counted] * 4), **NORMALIZED) as bench:
        calls.clear()
        rollout, episodes, steps = bench.collector.collect(bench.state.behavior, 0, 0, np.inf)
    assert steps == len(calls) == rollout.valid.sum() < 64
    assert (rollout.reward[rollout.valid] == 1).all()
    assert {(episode.total, episode.length) for episode in episodes} == {(5, 5)}


@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_65_samples_equal_advantages_and_constant_observations_give_finite_results(reward):
    def env():
        return gym.wrappers.TransformReward(Steady(length=1000), lambda _: reward)

    sizes = {"num_envs": 5, "rollout_steps": 13, "minibatch_size": 64, "epochs": 2}
    with Bench(env, gamma=0.0, standardize="minibatch", update="joint", **sizes | NORMALIZED) as bench:
        before = bench.state.weights
        rows = [bench.learn() for _ in range(2)]
    assert [(row["actor_updates"], row["loss"], row["kl"]) for row in rows] == [(4, 0, 0)] * 2
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(bench.state))
    assert_same(bench.state.weights, before)
    assert bench.state.policy.values.mean == reward


@pytest.mark.parametrize(("reward", "offset"), [(1, 0), (1e-4, 0), (1e5, 0), (1, 1e6)])
def test_the_defaults_learn_at_any_scale(reward, offset):
    run = train(Cue, 12, env_kwargs={"reward": reward, "offset": offset})
    assert run.metrics[-1]["return"] > 0.9 * 4 * reward
    assert surefoot.evaluate(run, episodes=20, workers=0).mean == pytest.approx(4 * reward)
    # The time is hidden, so a value is the mean over an episode's four steps of the reward still to come.
    assert run.agent.value(offset + np.array([1, 0.1])) == pytest.approx(2.5 * reward, rel=0.2)


def test_a_squashed_policy_finds_the_best_continuous_action():
    rate = {"learning_rate": 0.01, "learning_rate_schedule": "linear", "schedule_steps": 8000}
    with Bench(Steering, distribution="squashed", gamma=0.0, log_std_min=-2.0, update="joint", **rate) as bench:
        rows = [bench.learn() for _ in range(150)]
    agent = Agent(bench.config, bench.batch.facts, bench.state.policy)
    assert_allclose([agent.act([coin, 0.1]) for coin in (0, 1)], [[-0.5, -0.5], [0.5, 0.5]], atol=0.05)
    assert min(row["log_std"] for row in rows) == -2


class Lottery(Steady):
    """An episode lasts 1 step or 30, as its seed decides."""

    def reset(self, *, seed=None, options=None):
        self.length = 30 if (seed or 0) % 3 == 0 else 1
        return super().reset(seed=seed)


def test_evaluation_does_not_favor_short_episodes_and_leaves_the_statistics_alone():
    with Bench(lambda: Lottery(clock=True), **NORMALIZED) as bench:
        bench.learn()
        before = copy.deepcopy(bench.state.policy)
        played = play(bench.batch, bench.network, bench.state.policy, np.arange(10), max_steps=1000)
    assert played.returns.tolist() == played.lengths.tolist() == [30, 1, 1] * 3 + [30]
    assert_same(bench.state.policy, before)


def test_the_same_seed_repeats_a_run_with_or_without_evaluation():
    first, again, evaluated, other = (
        surefoot.load(train(Cue, 3, **settings), checkpoint="latest").policy
        for settings in ({"seed": 1}, {"seed": 1}, {"seed": 1, "eval_every": 1}, {"seed": 2})
    )
    assert_same(first, again)
    assert_same(first, evaluated)
    assert not np.array_equal(first.observations.mean, other.observations.mean)


def test_every_copy_seed_and_rollout_has_its_own_random_streams():
    coins, actions = set(), set()
    for seed in (0, 1, 2):
        with Bench(Cue, seed=seed, rollout_steps=64, initialization="orthogonal") as bench:
            for iteration in (0, 1):
                rollout = bench.collector.collect(bench.state.behavior, iteration, 0, np.inf)[0]
                coins |= set(map(tuple, rollout.observation["numbers"][..., 0].T))
                actions |= set(map(tuple, rollout.choices[..., 0].T))
    for streams in (coins, actions):
        agreement = np.corrcoef(np.array(list(streams))) - np.eye(24)
        assert np.abs(agreement).max() < 0.6


class Cliff(Steady):
    """Pays 1 a step, and −1000 at the end of its 100."""

    def outcome(self, action):
        return (-1000.0, True, False) if self.time == 100 else (1.0, False, False)


def test_a_reward_floor_changes_what_is_learned_and_not_what_is_reported():
    floored, plain = (train(Cliff, 8, reward_floor=floor, score_episodes=3) for floor in (1.0, None))
    assert {(episode["return"], episode["length"]) for episode in floored.episodes} == {(-901, 100)}
    assert {row["return"] for row in floored.metrics if row["episodes"]} == {floored.score} == {-901}
    assert floored.agent.value([1, 1]) > plain.agent.value([1, 1]) + 10
