"""Recording runs, controllers and models."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Gates, InPlace, Sampler, Walk, altered
from envs_tools import untrained_agent
from gymnasium import spaces
from helpers import tiny_run
from shell import cli, printed_command

import surefoot
from surefoot.envs.probe import inspect_env
from surefoot.errors import ConfigError, EnvError, RunError


def arrays(recording):
    with np.load(recording, allow_pickle=False) as file:
        return dict(file)


def test_a_row_holds_what_was_seen_what_was_done_and_what_followed():
    env = InPlace()
    env.pay, env.fixed_length = 2.0, 3
    recording = surefoot.record(lambda seen: int(seen[0]) % 2, env=env, episodes=2)
    data = arrays(recording)
    assert data["observations"][:, 0].tolist() == [0, 1, 2] * 2
    assert data["actions"].tolist() == [0, 1, 0] * 2
    assert data["final_observations"][:, 0].tolist() == [3, 3]
    assert data["truncated"].tolist() == [False, False, True] * 2 and not data["terminated"].any()
    assert data["rewards"].tolist() == [2] * 6 and recording.returns.tolist() == [6, 6]
    assert data["observations"][0, 1] != data["observations"][3, 1]


def test_a_run_is_recorded_as_its_agent_plays_and_a_seed_repeats():
    run = tiny_run(out="run", history=2)
    assert cli("record", "run", "--episodes", 3, "--out", "new/a.npz").code == 0
    data, agent = arrays("new/a.npz"), surefoot.load(run)
    ends = data["terminated"] | data["truncated"]
    for observation, action, end in zip(data["observations"], data["actions"], ends, strict=True):
        assert agent.act(observation) == action
        agent.reset(end)
    assert ends.sum() == 3
    np.testing.assert_equal(arrays(surefoot.record(agent.act, "b.npz", episodes=3)), data)
    sampled = [arrays(surefoot.record(run, name, episodes=3, sample=True)) for name in ("c.npz", "d.npz")]
    np.testing.assert_equal(*sampled)
    assert sampled[0]["actions"].tolist() != data["actions"].tolist()


@pytest.mark.parametrize("source", ["info", "method", "observation"])
def test_nested_spaces_and_masks_get_an_array_for_each_part(source):
    def controller(env, observation, mask):
        allowed = env.allowed
        assert mask is not None and "noise" in observation
        return {"gate": allowed[0].argmax() - 1, "rest": ([7.0], [allowed[1].argmax(), allowed[2].argmax()])}

    data = arrays(surefoot.record(controller, env=lambda: Gates(source), episodes=2))
    assert {"observations/noise", "final_observations/noise", "actions/gate", "actions/rest/1"} < data.keys()
    assert (data["masks"][:, :3].argmax(axis=1) - 1 == data["actions/gate"]).all() and data["masks"].shape[1] == 9
    assert (data["actions/rest/0"] == 3).all()


def test_a_model_with_predict_gets_its_state_back_until_the_episode_ends():
    class Model:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            assert deterministic and episode_start[0] == (observation[0] == 0) == (state is None)
            return np.array((state or 0) >= 2, int), (state or 0) + 1

    for name, policy in {"a.npz": Model(), "b.npz": Model().predict}.items():
        data = arrays(surefoot.record(policy, name, env=lambda: Walk(length=3), episodes=2))
        assert data["actions"].tolist() == [0, 0, 1] * 2


def test_the_command_line_takes_a_reference_and_cuts_long_episodes():
    Path("rule.py").write_text(
        "class Alternate:\n    n = 0\n    def __call__(self, _):\n        self.n += 1\n        return self.n % 2"
    )
    result = cli("record", "rule.py:Alternate", "--env", "CartPole-v1", "--episodes", 2, "--eval-max-steps", 3)
    data = arrays("demonstrations.npz")
    assert data["actions"].tolist() == [1, 0, 1] * 2 and data["truncated"].sum() == 2
    assert "2 were cut" in result.out
    assert "Did you mean Alternate" in cli("record", "rule.py:Alternat", "--env", "CartPole-v1", "--out", "b").err
    assert "--env" in cli("record", "rule.py:Alternate", "--out", "b").err


def test_a_run_imports_its_environment_only_when_trusted():
    Path("theirs.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')")
    tiny_run("theirs.py:make", out="run")
    refused = cli("record", "run", "--episodes", 1)
    assert refused.code == 1 and not Path("demonstrations.npz").exists()
    assert cli(*printed_command(refused.err)).code == 0


def test_a_file_is_never_overwritten():
    Path("demonstrations.npz").write_text("mine")
    with pytest.raises(RunError, match="already exists"):
        surefoot.record(lambda _: 0, env=Walk)
    assert Path("demonstrations.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (lambda _: 2, Walk, r"returned 2, but action must be in Discrete\(2\)"),
        (lambda _: 0.5, Walk, "returned 0.5"),
        (lambda _: None, Walk, "returned None"),
        (lambda _: [np.nan], lambda: Sampler(spaces.Discrete(2), spaces.Box(0, 1, (1,))), r"returned \[nan\]"),
        (lambda _: {"gate": 0}, Gates, r"action\['rest'\]\[0\] must be in"),
        (lambda _: 1 / 0, Walk, "(?s)The policy failed.*ZeroDivisionError"),
        (lambda _: 0, altered(lambda seen, _, *rest: (seen, np.nan, *rest)), "`rewards`.*nan"),
        (lambda _: 0, lambda: gym.make_vec("CartPole-v1", 2), "one copy"),
        (3, Walk, "cannot be recorded"),
    ],
)
def test_what_cannot_be_recorded_is_named_and_leaves_no_file(policy, env, message):
    with pytest.raises((ConfigError, EnvError), match=message):
        surefoot.record(policy, env=env)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("env", [Gates, lambda: Gates("observation")])
def test_an_agent_in_many_copies_is_recorded_as_its_act_plays_in_one(env):
    agent, settings = untrained_agent(inspect_env(env())), {"env": env, "episodes": 9, "eval_max_steps": 5}
    many = surefoot.record(agent, "many.npz", **settings)
    one = surefoot.record(lambda seen, mask: agent.act(seen, mask=mask), "one.npz", **settings)
    assert many.cut == one.cut > 0 and many.returns.tolist() == one.returns.tolist()
    assert arrays(many).keys() == arrays(one).keys()
    for name, array in arrays(one).items():
        np.testing.assert_allclose(arrays(many)[name], array, rtol=1e-6, strict=True)
