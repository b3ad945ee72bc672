"""A run folder of format 1 opens in every later version. tests/data/make_format1.py made it."""

import json
import shutil
from pathlib import Path

import numpy as np

import surefoot

FROZEN = Path(__file__).parent / "data" / "format1"


def test_it_opens():
    run = surefoot.Run(FROZEN)
    assert run.summary["format"] == 1
    assert run.steps == run.metrics[-1]["steps"]
    assert len(run.episodes) == sum(row["episodes"] for row in run.metrics)


def test_it_acts_as_recorded():
    recorded = json.loads(FROZEN.with_suffix(".json").read_text())
    agent, observations = surefoot.load(FROZEN), np.array(recorded["observations"])
    np.testing.assert_allclose(agent.act(observations), recorded["actions"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(agent.value(observations), recorded["values"], rtol=1e-4, atol=1e-4)


def test_it_resumes():
    run = surefoot.resume(shutil.copytree(FROZEN, "run"), iterations=8, quiet=True)
    assert run.metrics[:6] == surefoot.Run(FROZEN).metrics
    assert [row["iteration"] for row in run.metrics] == list(range(1, 9))


def test_its_config_yaml_trains():
    assert surefoot.train(config=FROZEN / "config.yaml", quiet=True).summary["iterations"] == 6
