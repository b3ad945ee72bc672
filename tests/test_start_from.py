"""Training from another run's weights."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from envs_own import Spot, Walk
from helpers import TINY, UNSCORED, tiny_run
from probes import Cue, Steering
from shell import assert_same_tensors, cli, column, tensors

import surefoot
from surefoot.config.layers import gather
from surefoot.envs.probe import inspect_env
from surefoot.errors import ConfigError, EnvError, RunError, UntrustedError
from surefoot.policy.network import Network
from surefoot.training.learner import Learner
from surefoot.training.start import cautious, inherit, starting_state

STEPPING = {name: value for name, value in TINY.items() if name != "hidden"}

ENCODER = """
import equinox
def narrow(shape, key):
    return equinox.nn.Linear(shape[0], 4, key=key)
def wide(shape, key):
    return equinox.nn.Linear(shape[0], 5, key=key)
"""


def started(source, env=None, **settings):
    budget = {} if {"steps", "target"} & settings.keys() else {"iterations": 2}
    return surefoot.train(env, start_from=source, quiet=True, **STEPPING | UNSCORED | budget | settings)


def learner(env, **settings):
    config = surefoot.Config(**settings)
    return Learner(config, Network.create(config, inspect_env(env())))


def weights(run, owner):
    return {name: w for name, w in surefoot.load(run, trust=True).policy.weights.items() if name.startswith(owner)}


def test_the_policy_holds_still_while_the_critic_warms_up_in_a_changed_environment():
    tiny_run(Cue, out="source", gamma=0.5)
    run = started("source", Cue, env_kwargs={"offset": 5.0}, critic_warmup=1000)
    assert_same_tensors(weights("source", "actor"), weights(run, "actor"))
    assert (weights("source", "critic")["critic.output.bias"] != weights(run, "critic")["critic.output.bias"]).all()
    before, after = (surefoot.load(folder).policy.observations for folder in ("source", run))
    np.testing.assert_equal((before.mean, before.variance), (after.mean, after.variance))
    assert (run.agent.config.hidden, run.agent.config.gamma) == ((16,), 0.5)


def test_defaults_are_cautious_unless_given_and_leave_a_short_run_time_to_learn():
    source = tiny_run(out="source")
    run = started("source", steps=512)
    rates, config = column(run, "learning_rate"), run.agent.config
    assert rates[0] == 0 and 0 < rates[-1] < source.agent.config.learning_rate
    assert (config.env, config.critic_warmup, config.noise_persistence) == ("CartPole-v1", 128, 0)
    assert config.critic_learning_rate == source.agent.config.critic_learning_rate
    assert column(started("source", learning_rate=0.125, critic_warmup=0), "learning_rate")[0] == 0.125


def test_a_critic_that_is_taken_over_keeps_its_discount():
    assert cautious(surefoot.Config(early_gamma=0.9), given=()).early_gamma is None


def test_the_sources_own_config_yaml_keeps_the_protection():
    tiny_run(Steering, out="source", steps=512)
    alone = started("source", Steering, steps=512)
    with_file = surefoot.train(Steering, config="source/config.yaml", start_from="source", quiet=True)
    assert_same_tensors(tensors(alone), tensors(with_file))


@pytest.mark.parametrize(("budget", "says"), [({"minutes": 1e-9, "iterations": None}, True), ({"steps": 512}, False)])
def test_a_run_that_ends_within_the_warm_up_says_so(capsys, budget, says):
    started(tiny_run(), critic_warmup=10, **budget)
    assert ("the policy has not moved" in capsys.readouterr().err) == says


def test_the_start_is_judged_first_and_stays_the_best_if_training_wrecks_it():
    source = tiny_run(Cue, iterations=12, learning_rate=0.02)
    judged = {"eval_every": 10**6, "eval_episodes": 8, "score_episodes": 8}
    wrecking = {"objective": lambda ratio, advantage: -ratio * advantage, "learning_rate": 0.1, "iterations": 6}
    run = started(source, **judged, **wrecking, critic_warmup=0, average_weights=0)
    first, *_, last = run.metrics
    assert (first["steps"], first["eval_return"]) == (0, 4) and last["eval_return"] < 4
    assert (run.score, run.summary["best_steps"]) == (4, 0)
    assert started(source, **judged, target=3.5).steps == 0


def test_config_yaml_repeats_the_run_and_resuming_needs_no_source(monkeypatch):
    tiny_run(Steering, out="source")
    run = started("source", Steering, out="run", iterations=3)
    first = tensors(run)
    Path("elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        assert cli("train", "--config", "../run/config.yaml", "--out", "again").code == 0
    assert_same_tensors(first, tensors("elsewhere/again"))

    for path in [*Path("run").glob("*.safetensors"), Path("run/summary.json")]:  # as if killed at the very start
        path.unlink()
    assert_same_tensors(first, tensors(surefoot.resume("run", trust=True, quiet=True)))

    shutil.rmtree("source")
    assert surefoot.resume("run", iterations=4, trust=True, quiet=True).summary["iterations"] == 4
    with pytest.raises(ConfigError, match="start_from cannot change"):
        surefoot.resume("run", start_from="elsewhere/again", trust=True)


def test_noise_is_the_sources_unless_log_std_is_given():
    source = tiny_run(Steering, log_std=-2)
    kept, reopened = (started(source, critic_warmup=1000, **given) for given in ({}, {"log_std": -0.5}))
    assert_same_tensors(weights(source, "actor.log_std"), weights(kept, "actor.log_std"))
    assert column(reopened, "log_std")[-1] == pytest.approx(-0.5)


def test_a_critic_is_added_or_dropped():
    without = tiny_run(Walk, algorithm="reinforce")
    run = started(without, critic_warmup=1000)
    assert_same_tensors(weights(without, "actor"), weights(run, "actor"))
    assert np.isfinite(run.agent.value(np.zeros(4)))

    shared, alone = (learner(Walk, shared=True, critic=critic) for critic in (True, False))
    policy = shared.initial_state().policy
    trunk = policy.weights["shared.trunk.0.matrix"] = policy.weights["shared.trunk.0.matrix"] + 1
    state = starting_state(alone, policy)
    np.testing.assert_array_equal(state.weights["actor.trunk.0.matrix"], trunk)
    assert state.policy.values is None and all(name.startswith("actor.") for name in state.weights)


def test_the_statistics_of_pixels_stay_fixed_too():
    source = tiny_run(Spot, iterations=1)
    run = started(source, critic_warmup=0)
    assert_same_tensors(weights(source, "shared.image0.pixels.mean"), weights(run, "shared.image0.pixels.mean"))
    assert weights(run, "shared.image0.pixels.mean")


def test_what_does_not_fit_is_refused_and_a_preset_gives_way():
    tiny_run(out="source")
    for name, value in {"hidden": (8,), "history": 2, "normalize_observations": False, "encoder": "a:b"}.items():
        with pytest.raises(ConfigError, match=f"{name} cannot be .* trained with {name}="):
            started("source", **{name: value})
    with pytest.raises(EnvError, match=r"spaces .* differ"):
        started("source", "Acrobot-v1", out="run")
    with pytest.raises(RunError, match="nowhere is not a folder"):
        started("nowhere")
    assert not Path("run").exists()
    request, _ = inherit(gather("lander-early-stop", None, {"start_from": "source"}), trusted=False)
    assert (request.settings["hidden"], request.typed) == ((16,), ["start_from"])


def test_the_sources_code_is_imported_only_when_named_or_trusted():
    Path("own.py").write_text(ENCODER)
    surefoot.train(Walk, encoder="own.py:narrow", out="source", iterations=1, quiet=True, **STEPPING | UNSCORED)
    with pytest.raises(UntrustedError, match=r"(?s)env=.*encoder=.*train\(start_from='source', trust=True\)"):
        started("source")
    with pytest.raises(UntrustedError, match="encoder="):
        started("source", Walk)
    with pytest.raises(ConfigError, match="does not match the weights"):
        started("source", Walk, encoder="own.py:wide")
    assert_same_tensors(
        tensors(started("source", Walk, encoder="own.py:narrow")), tensors(started("source", trust=True))
    )
