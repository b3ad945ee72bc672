"""The command line: flags, output and errors."""

import importlib.util
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command, tiny_run
from shell import QUICK_FLAGS, TINY_FLAGS, cli

import surefoot
from surefoot.cli.main import COMMANDS
from surefoot.errors import BOX2D, command_line


@pytest.fixture
def settings_from(monkeypatch):
    """The Config that `surefoot train` asks for, given these flags."""

    def parse(flags):
        calls = []
        monkeypatch.setattr(surefoot, "train", lambda preset, config, quiet, trust, **given: calls.append(given))
        assert cli("train", *shlex.split(flags)) == (0, "", "")
        return surefoot.Config(**calls[0])

    return parse


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("--steps 1e6", "steps", 1_000_000),
        ("--steps=1_000", "steps", 1000),
        ("--learning_rate 3e-4", "learning_rate", 0.0003),
        ("--target -1e2", "target", -100),
        ("--log-std -.25", "log_std", -0.25),
        ("--hidden 8 4", "hidden", (8, 4)),
        ("--hidden 8,4", "hidden", (8, 4)),
        ("--hidden '[]'", "hidden", ()),
        ("--minibatch-size none", "minibatch_size", None),
        ("--memory none", "memory", "none"),
        ("--no-critic", "critic", False),
        ("--critic false", "critic", False),
        ("--normalize_values=False", "normalize_values", False),
        ("--shared true", "shared", True),
        ("--shared My_Env-v0", "env", "My_Env-v0"),
        ("--out=my_runs/a_b", "out", Path("my_runs/a_b")),
        ("--env-kwargs '{size: 1e3, name: a_b}'", "env_kwargs", {"size": 1000, "name": "a_b"}),
        ("--wrappers a:B '{TimeLimit: {n: 5}}'", "wrappers", ("a:B", {"TimeLimit": {"n": 5}})),
    ],
)
def test_flags_are_read_as_meant(settings_from, flags, name, value):
    assert getattr(settings_from(flags), name) == value


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("trian", 2, "Did you mean train"),
        ("train", 2, "Name an environment"),
        ("train CartPol-v1", 1, "Did you mean CartPole-v1"),
        ("train CartPole-v1 --env Acrobot-v1", 2, "Give one"),
        ("train no_such_module:make", 2, "Cannot import 'no_such_module'"),
        ("train CartPole-v1 --learning-rat 0.1", 2, "Did you mean --learning-rate"),
        ("train CartPole-v1 --n_steps 128", 2, "counterpart is --rollout-steps"),
        ("compare CartPole-v1 --vary n_steps=64,128", 2, "counterpart is rollout_steps"),
        ("train CartPole-v1 --gamma 2", 2, "gamma cannot be '2'"),
        ("train CartPole-v1 --steps -5", 2, "steps cannot be '-5'"),
        ("train CartPole-v1 --steps", 2, "expected one argument"),
        ("train CartPole-v1 --env-kwargs {", 2, "--env-kwargs"),
        ("train CartPole-v1 --algorithm a2c --clip 0.1", 2, "clip would be ignored"),
        ("train CartPole-v1 --objective cliped", 2, "Did you mean clipped"),
        (f"train CartPole-v1 --out {'x' * 300}", 1, "Cannot write"),
        ("train --preset corridor-po", 2, "Did you mean corridor-ppo"),
        ("train my.yaml", 2, "surefoot train --config my.yaml"),
        ("compare my.yaml", 2, "surefoot compare --config my.yaml"),
        ("train CartPole-v1 --env-kwargs size=3", 2, "{name: value"),
        ("train --config .", 2, "Cannot read"),
        ("resume nowhere", 1, "nowhere is not a folder"),
        ("resume .", 1, "holds no checkpoint"),
        ("eval .", 1, "holds no checkpoint"),
        ("eval . --episodes 0", 2, "episodes must be"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_mistake_gets_one_message_and_leaves_nothing_behind(arguments, code, message):
    result = cli(*arguments.split())
    assert (result.code, result.out) == (code, "")
    assert result.err.startswith("error: ") and result.err.count("\n") == 1
    assert message in result.err
    assert not list(Path().iterdir())


def test_a_missing_extra_comes_with_the_command_that_installs_it(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "envpool" else find_spec(name))
    result = cli("train", "CartPole-v1", "--backend", "envpool")
    assert result.code == 2
    assert "pip install" in result.err


def test_a_box2d_task_without_box2d_comes_with_the_command_that_builds_it(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    result = cli("train", "LunarLander-v3")
    assert result.code == 1 and result.err.strip().endswith(BOX2D)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert name in cli("--help").out
    result = cli(name, "--help")
    assert result.code == 0
    assert f"surefoot {name}" in result.out


def test_importing_and_help_load_no_jax():
    program = """if True:
        import contextlib, sys, surefoot.cli.main as cli
        for arguments in (["--help"], *([name, "--help"] for name in cli.COMMANDS)):
            with contextlib.suppress(SystemExit):
                cli.main(arguments)
            assert "jax" not in sys.modules, arguments
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_presets_are_listed_and_print_as_files_that_train():
    assert "corridor-ppo" in cli("presets").out
    Path("mine.yaml").write_text(cli("presets", "corridor-ppo").out)
    assert cli("train", "--config", "mine.yaml", "--iterations", 1, "--workers", 0).code == 0


def test_training_reports_in_plain_lines_on_standard_error():
    result = cli("train", "CartPole-v1", "--steps", 100, *TINY_FLAGS)
    assert (result.code, result.out) == (0, "")
    assert "100 steps (100%)" in result.err and "Score" in result.err
    assert result.err.endswith(f"The run is in {Path('runs/CartPole-v1-1')}\n")
    assert "\x1b" not in result.err and "\r" not in result.err


def test_quiet_prints_nothing():
    assert cli("train", "CartPole-v1", "--steps", 100, "--quiet", *QUICK_FLAGS) == (0, "", "")


def test_eval_agrees_with_the_function_and_follows_its_seed():
    run = tiny_run()
    printed = json.loads(cli("eval", run.path, "--episodes", 7, "--seed", 3, "--json").out)
    score = surefoot.evaluate(run.path, episodes=7, seed=3)
    assert (printed["mean"], printed["std"], printed["episodes"]) == (score.mean, score.std, 7)
    assert "over 7 episodes" in cli("eval", run.path, "--episodes", 7).out
    assert list(surefoot.evaluate(run, episodes=7, seed=4).returns) != list(score.returns)


def test_eval_plays_where_the_run_was_scored():
    run = tiny_run(env_kwargs={"max_episode_steps": 2}, eval_env="CartPole-v1")
    assert surefoot.evaluate(run.path, episodes=4).mean > 5
    assert surefoot.evaluate(run.path, episodes=4, env="CartPole-v1").mean == 2


def test_json_is_all_that_eval_prints_even_if_the_environment_talks():
    Path("talker.py").write_text(
        "import gymnasium\ndef make():\n    print('hello', flush=True)\n    return gymnasium.make('CartPole-v1')\n"
    )
    result = command("eval", tiny_run().path, "--env", "talker.py:make", "--workers", 1, "--episodes", 2, "--json")
    assert json.loads(result.stdout)["episodes"] == 2
    assert "hello" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX quoting")
def test_a_printed_command_keeps_a_path_as_one_word():
    name = "my run; $(x) 'a' 跑"
    assert shlex.split(command_line("resume", Path(name))) == ["surefoot", "resume", name]
    assert command_line("resume", Path("-run")) == "surefoot resume ./-run"


def test_an_error_spells_out_control_characters():
    assert "\\x1b[2Jrun is not a folder" in cli("resume", "\x1b[2Jrun").err
