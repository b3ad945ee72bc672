"""A run folder from anyone can be opened: it imports and runs only what the user names."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import tiny_run
from shell import cli, contents, printed_command

import surefoot
from surefoot.errors import RunError, UntrustedError
from surefoot.runs import checkpoints

MODULE = """
import pathlib, gymnasium
pathlib.Path("imported").touch()
def make():
    return gymnasium.make("CartPole-v1")
"""


@pytest.fixture
def reference():
    """A reference to a file that leaves a mark when it is imported."""
    Path("theirs.py").write_text(MODULE)
    return "theirs.py:make"


def run_that_stores(**settings):
    """A sound run folder whose checkpoints, but not its config.yaml, hold these settings."""
    run = tiny_run(out="run")
    for path in run.path.glob("*.safetensors"):
        saved = checkpoints.read(path)
        checkpoints.write(path, saved.tensors, saved.settings | settings, saved.facts, saved.notes)
    Path("run/config.yaml").write_text("seed: 0")
    return run.path


def test_a_new_process_acts_alike_with_no_pickle_and_no_import(reference):
    run = tiny_run(reference, out="run")
    Path("imported").unlink()
    observations = np.random.default_rng(0).normal(size=(50, 4)).tolist()
    program = f"""if True:
        import json, sys, numpy, surefoot
        load, unpickled = surefoot.load, []
        sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and unpickled.append(arguments))
        agent, observations = load("run"), numpy.array({observations})
        print(json.dumps([agent.act(observations).tolist(), agent.value(observations).tolist(), unpickled]))
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    batch = np.array(observations)
    assert json.loads(result.stdout) == [run.agent.act(batch).tolist(), run.agent.value(batch).tolist(), []]
    assert not Path("imported").exists()


@pytest.mark.parametrize("name", ["env", "eval_env", "encoder", "objective", "advantage", "wrappers"])
@pytest.mark.parametrize("place", ["checkpoint", "config.yaml"])
def test_no_setting_of_a_run_imports_code(reference, name, place):
    stored = {name: [{reference: {"a": 1}}] if name == "wrappers" else reference}
    run = run_that_stores(**stored if place == "checkpoint" else {})
    if place == "config.yaml":
        (run / "config.yaml").write_text(json.dumps(stored))
    before = contents(run)
    with pytest.raises(UntrustedError, match=f"{name}="):
        surefoot.resume(run)
    refused = place == "checkpoint" and name not in ("objective", "advantage")  # playing needs neither
    assert cli("eval", run, "--episodes", 1).code == refused
    assert not Path("imported").exists()
    assert contents(run) == before


@pytest.mark.parametrize(
    "stored",
    [
        {"env": "GymV26Environment-v0", "env_kwargs": {"env_id": "theirs:Id"}},
        {"env": " GymV26Environment-v0", "env_kwargs": {"env_id": "theirs:Id"}},
        {"wrappers": [{"RecordVideo": {"video_folder": "elsewhere"}}]},
    ],
)
def test_built_in_names_that_import_or_write_need_trust_too(stored):
    with pytest.raises(UntrustedError):
        surefoot.load(run_that_stores(**stored)).make_env()


def test_built_in_names_need_none():
    run = tiny_run(wrappers=[{"TimeLimit": {"max_episode_steps": 3}}])
    assert surefoot.evaluate(run.path, episodes=2).mean == 3
    assert surefoot.resume(run.path, iterations=3, quiet=True).summary["iterations"] == 3


def test_the_printed_commands_work_and_keep_their_flags(reference, monkeypatch):
    run = tiny_run(reference, out="my run").path.absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    refused = cli("eval", run, "--episodes", 3, "--json")
    assert refused.code == 1
    assert json.loads(cli(*printed_command(refused.err)).out)["episodes"] == 3
    assert cli(*printed_command(cli("resume", run, "--steps", 300).err)).code == 0
    assert surefoot.Run(run).steps == 300


def test_the_printed_python_calls_work(reference):
    tiny_run(reference, out="run")
    with pytest.raises(UntrustedError, match=r"surefoot\.load\('run', trust=True\)"):
        surefoot.load("run").make_env()
    assert surefoot.load("run", trust=True).make_env().spec.id == "CartPole-v1"
    assert surefoot.load("run", env=reference).make_env().spec.id == "CartPole-v1"


def test_naming_one_setting_does_not_trust_another(reference):
    run = run_that_stores(env="other.py:make", wrappers=[reference])
    assert "wrappers=" in cli("eval", run, "--env", "CartPole-v1").err
    assert not Path("imported").exists()


def test_a_lambda_must_be_given_again():
    run = tiny_run(lambda: gym.make("CartPole-v1"), out="run")
    result = cli("resume", "run", "--trust")
    assert "surefoot.resume('run', env=...)" in result.err and "--trust" not in result.err
    assert surefoot.evaluate(run, episodes=2).episodes == 2
    assert surefoot.resume("run", env=lambda: gym.make("CartPole-v1"), iterations=3, quiet=True).steps > 128


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_resuming_never_writes_through_a_link():
    Path("precious").write_text("mine")
    tiny_run(out="run")
    Path("run/.config.yaml.partial").symlink_to("../precious")
    surefoot.resume("run", iterations=3, quiet=True)
    Path("run/metrics.jsonl").unlink()
    Path("run/metrics.jsonl").symlink_to("../precious")
    with pytest.raises(RunError, match="is a link"):
        surefoot.resume("run", iterations=4, quiet=True)
    assert Path("precious").read_text() == "mine"
