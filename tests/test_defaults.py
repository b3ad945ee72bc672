"""The defaults learn with nothing set, and the aids among them leave the task as it is."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import UNSCORED
from probes import Bench, Steady, Steering

import surefoot
from surefoot.config.defaults import resolve
from surefoot.envs.probe import Facts
from surefoot.errors import ConfigError
from surefoot.learning.aids import aid_strength, floor_rewards, least_log_std
from surefoot.learning.samples import Rollout
from surefoot.policy.distributions import ActionHead
from surefoot.policy.network import LOG_STD, Network
from surefoot.policy.player import Normalizer
from surefoot.policy.statistics import Moments
from surefoot.training.learner import Learner
from surefoot.training.replay import Replay

FACTS = Facts(gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2), time_limit=200, reward_threshold=195.0)
CONTINUOUS = Facts(FACTS.observation_space, gym.spaces.Box(-1, 1, (2,)))
JOINTED = Facts(FACTS.observation_space, gym.spaces.Box(-1, 1, (6,)))


def plain_score(agent, env, episodes):
    """Through the public Agent and an unwrapped gym.make, as a user would."""
    env, total = gym.make(env), 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        agent.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, over = total + reward, terminated or truncated
    return total / episodes


def test_the_lander_lands():
    run = surefoot.train("LunarLander-v3", quiet=True)
    assert run.solved
    assert plain_score(surefoot.load(run), "LunarLander-v3", 50) >= 200


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "reinforce", "trpo"])
@pytest.mark.parametrize(("env", "threshold"), [("surefoot/Corridor-v0", 34), ("CartPole-v1", 475)])
def test_every_algorithm_solves_the_small_tasks(algorithm, env, threshold):
    run = surefoot.train(env, algorithm=algorithm, workers=0, quiet=True)
    assert (run.summary["stopped_by"], run.solved) == ("target", True)
    assert plain_score(run.agent, env, 10) >= threshold


@pytest.mark.parametrize(
    ("given", "target", "steps"),
    [({}, 195, 5_000_000), ({"steps": 1e4}, None, 10_000), ({"target": 7}, 7, 5_000_000), ({"minutes": 2}, None, None)],
)
def test_the_threshold_is_the_target_only_when_no_budget_is_given(given, target, steps):
    config = resolve(given, FACTS)
    assert (config.target, config.steps) == (target, steps)


def test_a_rate_or_lambda_that_the_user_gives_holds_for_the_critic_too():
    config = resolve({"learning_rate": 1e-4, "gae_lambda": 0.5}, FACTS)
    assert (config.critic_learning_rate, config.critic_lambda) == (None, None)


def test_with_few_copies_rollouts_start_short_and_grow():
    run = surefoot.train("CartPole-v1", num_envs=4, steps=19_000, backend="gymnasium", quiet=True, **UNSCORED)
    sizes = np.diff([0] + [row["steps"] for row in run.metrics])  # resets take a few rows
    assert (sizes[:10] <= 256).all() and (sizes[-3:-1] > 950).all()


def test_the_horizon_of_continuous_tasks_grows_unless_gamma_is_given():
    def gammas(**given):
        config = resolve(given, CONTINUOUS)
        learner = Learner(config, Network.create(config, CONTINUOUS))
        state = learner.initial_state()
        return [learner._numbers(state._replace(steps=steps))["gamma"] for steps in (0, 125_000, 250_000, 10**8)]

    assert gammas() == pytest.approx([0.99, 0.99, 0.997 - 0.007 / 4, 0.997])
    assert gammas(gamma=0.9) == pytest.approx([0.9] * 4)
    assert gammas(early_gamma_steps=250_000) == pytest.approx([0.99, 0.99, 0.99, 0.997])


@pytest.mark.parametrize(
    ("given", "remedy", "message"),
    [
        ({"noise_floor": 1.0}, {"log_std": 0}, "noise_floor is above"),
        ({"minutes": 30, "learning_rate_schedule": "linear"}, {"schedule_steps": 10}, "Give schedule_steps"),
        ({"minutes": 30, "clip_schedule": "cosine"}, {"steps": 10}, "Give schedule_steps"),
        ({"minutes": 30, "entropy_schedule": "linear"}, {"iterations": 10}, "Give schedule_steps"),
    ],
)
def test_what_could_not_work_as_meant_is_refused_and_the_remedy_is_taken(given, remedy, message):
    with pytest.raises(ConfigError, match=message):
        resolve(given, CONTINUOUS)
    resolve(given | remedy, CONTINUOUS)


def test_the_noise_floor_holds_sigma_up_and_fades():
    def log_std_after_a_step(**floor):
        with Bench(Steering, log_std=0.0, learning_rate=0.1, **floor) as bench:
            bench.learn()
        return bench.state.weights[LOG_STD].min()

    assert log_std_after_a_step() < -0.1
    assert log_std_after_a_step(noise_floor=0.95) == pytest.approx(np.log(0.95))
    assert [np.exp(least_log_std(0.4, steps, 100)) for steps in (0, 100, 400)] == pytest.approx([0.4, 0.4, 0.2])


def test_the_aids_fade():
    assert [aid_strength(steps, 100) for steps in (0, 100, 200, 1000)] == pytest.approx([1, 1, 0.25, 0.01])
    assert aid_strength(10**9, None) == 1


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_the_reward_floor_has_no_scale_and_spares_large_gains(scale):
    seen = Moments(np.float64(9), np.float64(scale), np.float64(4 * scale**2))
    assert floor_rewards(np.array([-100, 0, 100]) * scale, seen, 5) == pytest.approx(np.array([-9, 0, 100]) * scale)


def test_persistent_noise_is_correlated_in_time_but_samples_the_same_distribution():
    head = ActionHead((False,), (2,))
    noise = head.noise(np.random.default_rng(0), (16, 20_000), np.log(2.0), persistence=0.7)
    continuous, choices = head.mode(np.log([1, 0.2, 0.8]) + noise)
    assert continuous[-1].std() == pytest.approx(2, rel=0.03)
    assert choices[-1].mean() == pytest.approx(0.8, abs=0.01)
    for action in (continuous, choices):
        assert np.corrcoef(action[-1, :, 0], action[-2, :, 0])[0, 1] == pytest.approx(0.7, abs=0.02)


def test_replay_draws_whole_stretches_of_the_latest_rollouts():
    replay, rng = Replay(2), np.random.default_rng(0)
    for number in range(5):
        label = np.tile(100 * number + np.arange(16), (3, 1))
        earlier = replay.exchange(Rollout({"numbers": label}, None, {}, None, None, None, *[label] * 4), rng)
    assert set(earlier.reward[0] // 100) == {2, 3}
    assert len(set(earlier.reward[0])) == 16
    assert (earlier.observation["numbers"] == earlier.reward[0]).all()


def test_many_numbers_are_normalized_as_a_few_are():
    numbers = np.random.default_rng(0).normal(5, 3, (7, 5, 3000)).astype(np.float32)
    normalize = Normalizer(Moments(np.float64(9), np.linspace(0, 9, 3000), np.full(3000, 0.5)))
    one_by_one = [normalize({"numbers": row})["numbers"] for row in numbers]
    np.testing.assert_array_equal(normalize({"numbers": numbers})["numbers"], np.array(one_by_one), strict=True)


@pytest.mark.parametrize(
    ("given", "facts", "schedule", "thorough"),
    [
        ({"steps": 1e5}, JOINTED, "constant", False),
        ({"target": 5}, JOINTED, "constant", False),
        ({"minutes": 9}, JOINTED, "constant", False),
        ({"steps": 3e5}, FACTS, "linear", False),
        ({"steps": 1e6}, FACTS, "linear", True),
        ({"steps": 1e7}, FACTS, "linear", False),
        ({"target": None}, FACTS, "linear", True),
        ({"steps": 1e6, "objective": "kl_penalty"}, JOINTED, "linear", False),
        ({"steps": 1e6}, CONTINUOUS, "linear", False),
        ({"steps": 1e6, "target": 5}, JOINTED, "linear", False),
        ({"steps": 1e6}, JOINTED, "linear", True),
        ({}, JOINTED, "linear", True),
        ({"steps": 1e6, "algorithm": "a2c"}, JOINTED, "constant", False),
    ],
)
def test_a_large_budget_lowers_the_rate_and_a_thorough_one_steers_it_by_the_kl(given, facts, schedule, thorough):
    config = resolve(given, facts)
    assert (config.learning_rate_schedule, config.adaptive_kl is not None) == (schedule, thorough)


def test_spread_starts_truncates_each_first_episode_at_its_own_point_and_logs_only_whole_ones():
    with Bench(lambda: gym.wrappers.TimeLimit(Steady(length=99), 20), spread_starts=True) as bench:
        results = [bench.collector.collect(bench.state.behavior, each, 0, np.inf) for each in range(3)]
    truncated = np.concatenate([rollout.truncated for rollout, *_ in results])
    assert [np.flatnonzero(copy).tolist() for copy in truncated.T] == [[19, 40], [4, 25, 46], [9, 30], [14, 35]]
    assert not any(rollout.terminated.any() for rollout, *_ in results)
    assert [episode.total for _, episodes, _ in results for episode in episodes] == [20] * 6


def test_weight_decay_takes_its_share_of_each_matrix_and_leaves_the_rest():
    def after_a_step(decay):
        with Bench(Steering, weight_decay=decay, learning_rate=0.01, epochs=1) as bench:
            before = bench.state.weights
            bench.learn()
        return before, bench.state.weights

    (before, plain), (_, decayed) = after_a_step(0), after_a_step(3)
    for name, weight in before.items():
        assert plain[name] - decayed[name] == pytest.approx(0.03 * weight * (weight.ndim == 2), abs=1e-6)
