import math
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from envs_own import Faulty, Gates, Sampler, Spot, Walk, altered
from gymnasium import spaces
from helpers import command

import surefoot
from surefoot.errors import ConfigError


def check(env, **options):
    return surefoot.check(env, **{"steps": 200, "quiet": True} | options)


@pytest.mark.parametrize(
    "env",
    ["CartPole-v1", "Pendulum-v1", Walk, Walk(), Gates, lambda: Gates("method"), gym.make_vec("CartPole-v1", 3)],
    ids=["discrete", "continuous", "class", "instance", "info mask", "method mask", "vector"],
)
def test_a_sound_environment_has_no_findings(env):
    report = check(env)
    assert (report.ok, report.errors, report.warnings) == (True, [], [])


def test_the_report_describes_the_environment(capsys):
    report = check(Walk, env_kwargs={"pay": 2, "length": 4}, quiet=False)
    assert report.facts["episodes"] == "50 ended in 200 random steps, with mean length 4 and mean return 8"
    assert report.facts["rewards"] == "from 2 to 2, mean 2"
    assert "ms a step" in report.facts["speed"]
    assert capsys.readouterr().out == f"{report}\n"


def test_seconds_cut_the_walk_short():
    assert " in 1 random steps" in check(Walk, steps=10**9, seconds=1e-9).facts["episodes"]


@pytest.mark.parametrize(
    ("env", "text"),
    [
        (lambda: Faulty("observation", after=20), "observation holds nan"),
        (lambda: Faulty("reward"), "reward is -inf"),
        (lambda: Faulty("raise"), "the gearbox broke"),
        (altered(lambda *result: result[:4]), "old gym API"),
        (altered(lambda *result: (*result[:4], {"action_mask": np.zeros(9)}), Gates), "allows no value"),
        (lambda: Sampler(spaces.Text(3), spaces.Discrete(2)), "Text space"),
    ],
)
def test_what_would_stop_a_run_is_an_error(env, text):
    report = check(env)
    assert not report.ok and text in report.errors[0]
    assert "surefoot check" not in str(report)


def small_box():
    return Sampler(spaces.Dict(x=spaces.Box(0, 1, (2,))), spaces.Discrete(2))


@pytest.mark.parametrize(
    ("env", "text"),
    [
        (altered(lambda _, *rest: ({"x": np.float32([0, 7])}, *rest), small_box), "observation['x'] reached 7"),
        (altered(lambda seen, _, *rest: (seen, random.random(), *rest)), "same seed and actions gave different"),
        (lambda: Walk(pay=0.0), "Every reward was 0"),
        (altered(lambda seen, _, over, *rest: (seen, -1e6 if over else 1.0, over, *rest)), "size 1e+06"),
        (lambda: Walk(length=math.inf), "No episode ended in 200 steps"),
        (lambda: Sampler(spaces.Discrete(1), spaces.Discrete(2)), "observation never changed"),
        (altered(lambda seen, *rest: (seen / 255, *rest), Spot), "Gymnasium's checker"),
    ],
)
def test_what_may_spoil_a_run_is_a_warning(env, text):
    report = check(env)
    assert report.ok and any(text in warning for warning in report.warnings), report


def test_a_time_limit_answers_the_warning_on_endless_episodes():
    assert not check(lambda: Walk(length=math.inf), wrappers=[{"TimeLimit": {"max_episode_steps": 999}}]).warnings


@pytest.mark.parametrize("options", [{"steps": 0}, {"seconds": math.nan}, {"env_kwargs": {"pya": 1}}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(ConfigError):
        check(Walk, **options)


def test_the_command_fails_for_an_error(tmp_path):
    (tmp_path / "sim.py").write_text(
        "import gymnasium as gym\n"
        "def make(pay): return gym.wrappers.TransformReward(gym.make('CartPole-v1'), lambda _: float(pay))"
    )
    result = command("check", "sim.py:make", "--env-kwargs", "{pay: nan}")
    assert result.returncode == 1 and "reward is nan" in result.stdout and not result.stderr


def test_the_command_passes_a_sound_environment_without_jax():
    program = "import sys; sys.modules['jax'] = None; from surefoot.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "check", "CartPole-v1", "--steps", "100"], capture_output=True, text=True
    )
    assert result.returncode == 0 and result.stdout.endswith("Ready to train.\n"), result.stderr
