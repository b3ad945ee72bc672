import gymnasium as gym
import numpy as np
import pytest
from envs_own import Walk
from envs_tools import collect, open_batch, untrained_agent
from helpers import tiny_run

import surefoot
from surefoot.envs.probe import inspect_env
from surefoot.errors import ConfigError, EnvError, RunError

OBSERVATIONS = np.random.default_rng(0).normal(size=(6, 4, 4)).astype(np.float32)  # time, copy, feature
remembering = pytest.mark.parametrize("settings", [{"history": 3}, {"memory": "gru"}], ids=["history", "gru"])


def new_agent(**settings):
    return untrained_agent(inspect_env(Walk()), **settings)


def values(agent, observations):
    """The value of each observation in turn, as the agent acts on them."""
    return np.array([(agent.value(observation), agent.act(observation))[0] for observation in observations])


def test_a_batch_gets_what_each_observation_gets_alone():
    agent, batch = new_agent(), OBSERVATIONS.reshape(-1, 4)
    actions = [agent.act(observation) for observation in batch]
    assert agent.act(batch).tolist() == actions and set(actions) == {0, 1}
    assert isinstance(agent.value(batch[0]), float)
    np.testing.assert_allclose(agent.value(batch), [agent.value(observation) for observation in batch], atol=1e-5)


def test_sampling_varies_and_repeats_for_a_seed():
    agent, draws = new_agent(), []
    for seed in (1, 1, 2):
        agent.reset(seed=seed)
        draws.append([int(agent.act(OBSERVATIONS[0, 0], sample=True)) for _ in range(40)])
    assert draws[0] == draws[1] != draws[2]


@remembering
def test_the_past_matters_until_reset_and_value_does_not_add_to_it(settings):
    agent, episode = new_agent(**settings), OBSERVATIONS[:, 0]
    first = values(agent, episode)
    assert agent.value(episode[0]) == agent.value(episode[0]) != first[0]
    agent.reset()
    for observation in episode[:-1]:
        agent.act(observation)
    assert agent.value(episode[-1]) == first[-1]


@remembering
def test_each_copy_of_a_batch_has_its_own_past(settings):
    agent = new_agent(**settings)
    whole = values(agent, OBSERVATIONS)
    agent.reset()
    fresh = values(agent, OBSERVATIONS[3:])
    agent.reset()
    values(agent, OBSERVATIONS[:3])
    agent.reset(where := np.array([True, False, False, True]))
    np.testing.assert_array_equal(values(agent, OBSERVATIONS[3:]), np.where(where, fresh, whole[3:]))
    with pytest.raises(ConfigError, match="one flag for each"):
        agent.reset([True, False])
    with pytest.raises(ConfigError, match=r"remembers 4 episodes, not 1. Call reset\(\)"):
        agent.act(OBSERVATIONS[0, 0])


def test_history_holds_the_latest_observations_of_this_episode_only():
    with open_batch(Walk) as batch:
        ((rollout, _, _),) = collect(batch, history=3)
    times = rollout.observation["numbers"][:-1][rollout.valid][:, ::4]
    np.testing.assert_array_equal(times, np.maximum(times[:, -1:] - [2, 1, 0], 0))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(5), r"shape \(5,\)"),
        ([0, np.nan, 0, 0], "holds nan"),
        ((np.zeros(4), {}), r"reset\(\) returns \(observation, info\)"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(observation, message):
    with pytest.raises(EnvError, match=message):
        new_agent().act(observation)


def test_make_env_takes_again_the_code_that_a_run_cannot_store():
    wrappers = [lambda env: gym.wrappers.TimeLimit(env, 2)]
    run = tiny_run(wrappers=wrappers)
    with pytest.raises(RunError, match=r"wrappers=\.\.\."):
        surefoot.load(run.path).make_env()
    assert surefoot.load(run.path, wrappers=wrappers).make_env().spec.max_episode_steps == 2


def test_make_env_applies_the_kwargs_and_wrappers_of_training():
    limit = {"TimeLimit": {"max_episode_steps": 2}}
    run = tiny_run("CartPole-v1", env_kwargs={"sutton_barto_reward": True}, wrappers=[limit])
    env = surefoot.load(run.path).make_env(render_mode="rgb_array")
    env.reset(seed=0)
    assert isinstance(env, gym.Env) and env.render_mode == "rgb_array"
    assert [env.step(0)[1:4] for _ in range(2)] == [(0, False, False), (0, False, True)]
