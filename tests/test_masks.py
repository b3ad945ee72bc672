import functools

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Gates, Walk, altered
from envs_tools import collect, open_batch, untrained_agent, walk
from gymnasium import spaces
from helpers import tiny_run

import surefoot
from surefoot.envs.actions import ActionLayout
from surefoot.envs.probe import inspect_env
from surefoot.errors import EnvError

SOURCES = ["info", "observation", "method"]
MIXED = Gates().action_space
A, B, C = np.int8([0, 1, 0]), np.int8([1, 0]), np.int8([0, 0, 1, 1])


def play(agent, env, sample):
    """The steps of five episodes. `Gates` fails on any forbidden action."""
    steps = 0
    for seed in range(5):
        observation, _ = env.reset(seed=seed)
        agent.reset(seed=seed)
        over = False
        while not over:
            mask = None if env.source == "observation" else env.mask()
            observation, _, over, _, _ = env.step(agent.act(observation, mask=mask, sample=sample))
            steps += 1
    return steps


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("nested", [True, False])
def test_a_mask_is_found_recorded_and_obeyed(source, nested):
    with open_batch(lambda: gym.wrappers.TimeLimit(Gates(source, nested), 99)) as batch:
        ((rollout, _, _),) = collect(batch)
    assert batch.facts.mask_source == source
    masks, options = rollout.mask[rollout.valid], rollout.choices[rollout.valid] + [0, 3, 5]
    assert masks.sum(axis=1).max() == 4
    assert np.take_along_axis(masks, options, axis=1).all()


def test_masks_train_with_memory_and_history_and_the_loaded_agent_obeys_them():
    run = tiny_run(Gates, memory="gru", memory_size=8, history=2, eval_every=64, eval_episodes=4)
    # The policy never had more than two options, so a loss that ignored the mask would see more entropy.
    gaussian = 0.5 * np.log(2 * np.pi * np.e) + run.agent.config.log_std
    assert run.metrics[0]["entropy"] < gaussian + np.log(2) + 0.2
    for sample in (False, True):
        assert play(surefoot.load(run.path), Gates(), sample) >= 15


@pytest.mark.parametrize("source", SOURCES)
def test_the_agent_obeys_a_mask_from_any_source(source):
    assert play(untrained_agent(inspect_env(Gates(source))), Gates(source), sample=True) >= 15


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("copies", [3, 4])
def test_the_agent_takes_masks_as_a_vector_environment_gives_them(source, nested, copies):
    agent = untrained_agent(inspect_env(Gates(source)))
    envs = gym.vector.SyncVectorEnv([functools.partial(Gates, source, nested)] * copies, autoreset_mode="SameStep")
    observations, info = envs.reset(seed=0)
    for _ in range(10):
        mask = envs.call("action_masks") if source == "method" else info.get("action_mask")
        actions = agent.act(observations, mask=mask, sample=True)
        assert actions["gate"].tolist() == [env.allowed[0].argmax() - 1 for env in envs.envs]
        observations, *_, info = envs.step(actions)


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3), [False, True, False], A),
        (spaces.Discrete(3), (0, 1, 0), A),
        (spaces.MultiDiscrete([3, 2]), (A, B), [*A, *B]),
        (spaces.MultiDiscrete([3, 2]), [[0, 1, 0], [1, 0]], [*A, *B]),
        (spaces.MultiDiscrete([3, 3]), np.stack([A, 1 - A]), [*A, *1 - A]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.MultiBinary(2), [1, 0, 1, 1], [1, 0, 1, 1]),
        (spaces.Tuple([spaces.Box(0, 1), spaces.Discrete(3), spaces.Discrete(2)]), (None, A, None), [*A, 1, 1]),
        (spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]), (0, 1, 0, 1, 0), [*A, *B]),
        (MIXED, {"rest": (None, (B, C)), "gate": A}, [*A, *B, *C]),
    ],
)
def test_forms_of_a_mask(space, mask, flat):
    layout = ActionLayout(space)
    assert layout.flatten_mask(mask).tolist() == [list(flat)]
    for count in (2, 3, 5):
        assert layout.flatten_mask([mask] * count, count).tolist() == [list(flat)] * count


@pytest.mark.parametrize("mask", [np.ones(8), {"gate": A}, {"gate": B, "rest": (None, (A, C))}, "all", [None] * 9, []])
def test_a_mask_that_does_not_fit_is_refused(mask):
    with pytest.raises(EnvError, match=r"(?s)does not fit.*9 discrete options"):
        ActionLayout(MIXED).flatten_mask(mask)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({}, "mask is missing"),
        ({"action_mask": np.int8([*A, 0, 0, *C])}, r"step 1 .*allows no value of action\['rest'\]\[1\]"),
    ],
)
def test_an_environment_that_drops_its_mask_or_allows_nothing_is_an_error(info, message):
    with (
        open_batch(altered(lambda *result: (*result[:4], info), Gates)) as batch,
        pytest.raises(EnvError, match=message),
    ):
        walk(batch)


def test_a_final_state_may_allow_nothing():
    env = altered(lambda *result: (*result[:4], result[4] or {"action_mask": np.zeros(9)}), Gates)
    with open_batch(env) as batch:
        assert any(buffers["terminated"].any() for buffers in walk(batch))


@pytest.mark.parametrize(("source", "hint"), [("info", r"mask=info\['action_mask'\]"), ("method", "action_masks")])
def test_the_agent_refuses_a_missing_or_empty_mask(source, hint):
    agent, (observation, _) = untrained_agent(inspect_env(Gates(source))), Gates(source).reset(seed=0)
    with pytest.raises(EnvError, match=f"trained with action masks.*{hint}"):
        agent.act(observation)
    with pytest.raises(EnvError, match=r"allows no value of action\['gate'\]"):
        agent.act(observation, mask=[0, 0, 0, *B, *C])


def test_an_agent_trained_without_masks_accepts_one():
    agent = untrained_agent(inspect_env(Walk()))
    assert [agent.act(np.ones(4), mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
