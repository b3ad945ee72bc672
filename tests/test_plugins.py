"""A user's own objective, advantage estimate and encoder."""

import json
import re
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import numpy as np
import pytest
from helpers import UNSCORED
from numpy.testing import assert_allclose
from probes import Bench, Cue

import surefoot
from surefoot.errors import ConfigError

SMALL = UNSCORED | {
    "num_envs": 4,
    "rollout_steps": 16,
    "minibatch_size": None,
    "optimizer": "adam",
    "backend": "gymnasium",
    "workers": 0,
}
ENCODER = """
import equinox as eqx
import jax


class Gated(eqx.Module):
    layers: list
    gain: jax.Array

    def __init__(self, shape, key, depth=2):
        self.layers = [eqx.nn.Linear(shape[0], 8, key=part) for part in jax.random.split(key, depth)]
        self.gain = jax.numpy.ones(())

    def __call__(self, x):
        return self.gain * jax.nn.tanh(self.layers[0](x)) * jax.nn.sigmoid(self.layers[-1](x))


def shallow(shape, key):
    return Gated(shape, key, depth=1)
"""
LOAD = """
import json, sys, surefoot
agent = surefoot.load(sys.argv[1], encoder="own.py:Gated")
print(json.dumps([[int(agent.act([coin, 0.1])), agent.value([coin, 0.1])] for coin in (0, 1)]))
"""


def share_right(bench, iterations=15):
    for _ in range(iterations):
        bench.learn()
    rollout = bench.collect()
    return rollout.reward[rollout.valid].mean()


def test_an_objective_named_by_its_file_drives_the_actor():
    Path("own.py").write_text("def contrary(log_prob, advantage):\n    return -log_prob * advantage\n")
    with Bench(Cue, objective="own.py:contrary", learning_rate=0.02, gamma=0.0) as bench:
        assert share_right(bench) < 0.1


def test_an_advantage_drives_the_actor_and_sets_the_critics_targets():
    def regret(rewards, values, gamma):
        return -gamma * rewards - values[:-1]

    with Bench(Cue, advantage=regret, learning_rate=0.02, gamma=0.5) as bench:
        rollout = bench.collect()
        assert_allclose(np.ravel(bench.samples(rollout).target), -0.5 * rollout.reward.ravel(), atol=1e-6)
        assert share_right(bench) < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda ratio, advantage: (ratio * advantage).mean()}, "objective has shape"),
        ({"objective": lambda ratios: ratios}, "asks for 'ratios'.*ratio"),
        ({"advantage": lambda values: values}, "advantage has shape"),
        ({"encoder": lambda: None}, r"must take \(shape, key\)"),
        ({"encoder": lambda shape, key: 3}, "Equinox module"),
    ],
)
def test_a_function_that_does_not_fit_is_refused_with_the_remedy(settings, message):
    with pytest.raises(ConfigError, match=message), Bench(Cue, **settings) as bench:
        bench.learn()


def test_an_encoder_is_trained_and_survives_saving_and_loading_in_a_new_process():
    Path("own.py").write_text(ENCODER)
    settings = {"encoder": "own.py:Gated", "shared": True, "learning_rate": 0.02, "gamma": 0.0, "epochs": 4}
    run = surefoot.train(Cue, iterations=20, quiet=True, **settings | SMALL)
    assert run.agent.policy.weights["shared.encoder.gain"] != 1

    loaded = subprocess.run([sys.executable, "-c", LOAD, run], capture_output=True, text=True, timeout=240)
    assert loaded.returncode == 0, loaded.stderr
    assert_allclose(json.loads(loaded.stdout), [[coin, run.agent.value([coin, 0.1])] for coin in (0, 1)], rtol=1e-6)
    with pytest.raises(surefoot.SurefootError, match="encoder"):
        surefoot.load(run)
    with pytest.raises(ConfigError, match="does not match the run's weights"):
        surefoot.load(run, encoder="own.py:shallow").act([0, 0.1])


def test_without_jit_print_shows_the_numbers_at_every_call(capsys):
    class Shown(eqx.Module):
        def __call__(self, x):
            print("x:", x)
            return x

    def advantage(rewards):
        print("rewards:", rewards.sum())
        return rewards

    def objective(ratio, advantage):
        print("ratio:", ratio, "advantage:", advantage)
        return ratio * advantage

    settings = {"encoder": lambda shape, key: Shown(), "advantage": advantage, "objective": objective}
    sizes = {"num_envs": 1, "rollout_steps": 2, "epochs": 2, "minibatch_size": None, "iterations": 1}
    plain = {"critic": False, "optimizer": "adam", "normalize_observations": False, "standardize": "none"}
    surefoot.train(Cue, jit=False, workers=0, quiet=True, **settings | sizes | plain | UNSCORED)
    shown = capsys.readouterr().out
    assert re.search(r"^x: \[[01]\. +0\.1\]$", shown, re.MULTILINE)
    assert re.search(r"^rewards: [012]\.0$", shown, re.MULTILINE)
    assert re.search(r"^ratio: .*\[\[1\. 1\.\]\].* advantage: \[\[[01]\. [01]\.\]\]$", shown, re.MULTILINE)
    assert shown.count("ratio:") >= 2


def test_the_examples_in_the_manual_run(monkeypatch):
    """As they are written, but on a tiny budget."""
    train, runs = surefoot.train, []

    def briefly(env, **settings):
        runs.append(train(env, quiet=True, **settings | SMALL | {"steps": 64}))
        return runs[-1]

    monkeypatch.setattr(surefoot, "train", briefly)
    page = Path(__file__).parents[1].joinpath("docs", "algorithms.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {"__name__": "__main__"})
    assert [run.steps for run in runs] == [64, 64]
