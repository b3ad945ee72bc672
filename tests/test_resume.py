"""Stopping a run, and going on with it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import tiny_run
from shell import QUICK_FLAGS, assert_same_tensors, cli, column, contents, printed_command, tensors

import surefoot
from surefoot.config.files import MAX_BYTES
from surefoot.errors import ConfigError, EnvError
from surefoot.runs import checkpoints
from surefoot.runs.folder import RunWriter

posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


def resume(run="run", **settings):
    return surefoot.resume(run, quiet=True, **settings)


def stop_after(count):
    return lambda iteration: iteration.metrics["iteration"] == count and iteration.stop()


def edit_config(old, new):
    text = Path("run/config.yaml").read_text()
    assert old in text
    Path("run/config.yaml").write_text(text.replace(old, new))


def same_episodes(**_):
    """Every episode starts alike, so that a run's course depends on nothing that a checkpoint leaves out."""

    class Fixed(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=0)

    return Fixed(gym.make("CartPole-v1"))


def test_a_resumed_run_ends_exactly_as_an_unbroken_one():
    settings = {
        "iterations": 6,
        "whole_episodes": True,
        "objective": "kl_penalty",
        "adaptive_kl": 1e-9,
        "learning_rate_schedule": "linear",
        "noise_persistence": 0,
    }
    unbroken = tiny_run(same_episodes, **settings)
    tiny_run(same_episodes, **settings, out="run", callback=stop_after(3))
    assert tensors("run")["iterations"] == 3
    resume(env=same_episodes)
    assert_same_tensors(tensors("run"), tensors(unbroken))
    for name in ("steps", "learning_rate", "kl_coefficient", "loss"):
        assert column("run", name) == column(unbroken, name)
    assert contents("run")["episodes.csv"] == contents(unbroken)["episodes.csv"]
    assert column("run", "seconds") == sorted(column("run", "seconds"))


def test_rows_written_after_the_checkpoint_do_not_double():
    run = tiny_run(out="run", iterations=4, checkpoint_seconds=0)
    Path("run/latest.safetensors").unlink()
    for log in ("metrics.jsonl", "episodes.csv"):
        with Path("run", log).open("a") as file:
            file.write('{"half a')
    assert column("run", "iteration") == [1, 2, 3, 4]
    resume(iterations=6)
    assert column("run", "iteration") == [1, 2, 3, 4, 5, 6]
    assert len(run.episodes) == sum(column("run", "episodes"))


def test_a_run_killed_before_its_first_checkpoint_starts_again():
    whole = tiny_run(out="whole", callback=lambda _: shutil.copytree("whole", "run", dirs_exist_ok=True))
    assert not checkpoints.has_latest(Path("run"))
    assert "starts again" in cli("resume", "run").err
    assert column("run", "iteration") == [1, 2]
    assert_same_tensors(tensors("run"), tensors(whole))


def test_extending_spends_the_new_budget_and_never_rewinds_a_schedule():
    tiny_run(out="run", steps=200, learning_rate_schedule="linear", schedule_end=0.5, learning_rate=0.01)
    assert resume(steps=400).steps == 400
    rates = column("run", "learning_rate")
    assert rates == sorted(rates, reverse=True)
    assert (rates[0], rates[-1]) == pytest.approx((0.01, 0.005))
    resume(steps=600, schedule_steps=10**6)
    assert column("run", "learning_rate")[-1] == pytest.approx(0.005)


def test_extending_past_a_schedule_that_ended_low_says_so():
    tiny_run(out="run", steps=100, learning_rate_schedule="linear", schedule_end=0.1)
    result = cli("resume", "run", "--steps", 200)
    assert "stays at 0.1" in result.out + result.err


def test_extending_past_a_schedule_that_ended_at_zero_says_so():
    tiny_run(out="run", steps=100, learning_rate_schedule="linear")
    assert "--schedule-end" in cli("resume", "run", "--steps", 200, "--quiet").err


def test_minutes_extend_a_run_on_the_horizon_that_it_had():
    tiny_run(out="run", steps=1000, learning_rate_schedule="linear", callback=stop_after(1))
    assert resume(minutes=10, callback=stop_after(2)).agent.config.schedule_steps == 1000


def test_a_run_of_minutes_that_outlasts_its_schedule_says_so(capsys):
    tiny_run(minutes=10, learning_rate_schedule="linear", schedule_steps=10, callback=stop_after(2))
    assert "--schedule-end" in capsys.readouterr().err


def test_a_rate_that_is_edited_into_config_yaml_holds_for_the_critic_too():
    tiny_run(out="run")
    edit_config("\nlearning_rate: 0.002\n", "\nlearning_rate: 0.03\n")
    assert resume(iterations=3).agent.config.critic_learning_rate is None


def test_a_schedule_that_starts_on_resuming_runs_over_the_whole_budget():
    tiny_run(out="run", steps=100, learning_rate=0.01)
    resume(steps=400, learning_rate_schedule="linear")
    assert column("run", "learning_rate")[2] == pytest.approx(0.0075)


def test_a_run_that_met_its_target_goes_on_with_a_budget_or_a_higher_target():
    first = tiny_run(out="run", target=1, eval_every=1)
    steps = first.steps
    assert first.summary["stopped_by"] == "target"
    assert resume().steps == steps
    assert resume(target=2).steps > steps
    assert resume(steps=500).steps == 500


def test_resuming_a_finished_run_changes_nothing_and_says_how_to_extend_it():
    score = tiny_run(out="run", eval_every=64, score_episodes=3).score
    before = contents("run")
    assert "give a larger budget" in cli("resume", "run").err
    assert contents("run") | {"summary.json": b""} == before | {"summary.json": b""}
    assert surefoot.Run("run").score == score


def test_changed_settings_apply_and_stay():
    tiny_run(out="run")
    resume(iterations=3, learning_rate=0.02)
    resume(iterations=4)
    edit_config("learning_rate: 0.02\n", "learning_rate: 3e-2\n")
    edit_config("iterations: 4\n", "iterations: 5\n")
    resume()
    assert column("run", "learning_rate")[2:] == pytest.approx([0.02, 0.02, 0.03])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": (8,)}, "hidden cannot change"),
        ({"algorithm": "a2c"}, "algorithm cannot change"),
        ({"seed": 1}, "seed cannot change"),
        ({"optimizer": "amsgrad"}, "optimizer cannot change"),
        ({"memory": "gru"}, "memory cannot change"),
        ({"out": "elsewhere"}, "out cannot change"),
        ({"max_kl": 0.1}, "max_kl would be ignored"),
        ({"steps": 10}, "budget in all"),
        ({"env": "Acrobot-v1"}, "spaces of the environment differ"),
        ({"gama": 0.9}, "Did you mean gamma"),
    ],
)
def test_a_change_that_cannot_apply_is_refused_and_the_run_is_untouched(change, message):
    before = contents(tiny_run(out="run"))
    with pytest.raises((ConfigError, EnvError), match=message):
        resume(**change)
    assert contents("run") == before


@pytest.mark.parametrize(("line", "message"), [("seed: 1", "cannot change"), ("max_kl: 0.5", "would be ignored")])
def test_so_is_one_in_config_yaml(line, message):
    tiny_run(out="run")
    edit_config("seed: 0", line)
    with pytest.raises(ConfigError, match=message):
        resume()


def test_a_run_resumes_without_its_config_yaml_or_with_one_over_the_limits():
    tiny_run(same_episodes, out="run", env_kwargs={"level": "x" * MAX_BYTES})
    resume(env=same_episodes, iterations=3)
    Path("run/config.yaml").unlink()
    assert resume(env=same_episodes, iterations=4).summary["iterations"] == 4


def test_arrays_among_env_kwargs_can_be_given_again():
    tiny_run(same_episodes, out="run", env_kwargs={"grid": np.zeros(3)})
    assert resume(env=same_episodes, env_kwargs={"grid": np.zeros(3)}, iterations=3).summary["iterations"] == 3


def test_the_best_is_kept_across_a_resume_and_judged_again_in_a_changed_environment():
    def best():
        return checkpoints.read_for_agent(Path("run"), "best").notes

    tiny_run(out="run", eval_every=1)
    resume(iterations=4)
    looks = dict(zip(column("run", "steps"), column("run", "eval_return"), strict=True))
    assert looks[best()["steps"]] == max(looks.values()) > 3
    resume(iterations=5, env_kwargs={"max_episode_steps": 3})
    assert best()["merit"] == 3


def test_with_no_evaluation_the_agent_is_the_latest():
    def look(iteration):
        seen.append(checkpoints.read_for_agent(Path("run"), "best").path.name)

    seen = []
    tiny_run(out="run", checkpoint_seconds=0)
    resume(iterations=3, callback=look)
    assert seen == ["latest.safetensors"]


@posix
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_in_the_middle_of_writing_saves_and_prints_a_command_that_resumes(monkeypatch, name, code):
    def log_and_signal(writer, row, episodes):
        log(writer, row, episodes)
        if row["iteration"] == 2:
            signal.raise_signal(getattr(signal, name))

    log, on_hangup = RunWriter.log, signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with monkeypatch.context() as patch:
        patch.setattr(RunWriter, "log", log_and_signal)
        result = cli("train", "CartPole-v1", "--iterations", 4, "--out=-my run's $x", "--quiet", *QUICK_FLAGS)
    assert signal.signal(signal.SIGHUP, on_hangup) == signal.SIG_DFL
    assert result.code == code
    assert tensors("-my run's $x")["iterations"] == 2
    assert cli(*printed_command(result.err)).code == 0
    assert column("-my run's $x", "iteration") == [1, 2, 3, 4]


@posix
def test_ctrl_c_saves_a_real_run_with_workers():
    Path("mine.py").write_text("import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n")
    arguments = ["train", "mine.py:make", *QUICK_FLAGS, "--workers", "1", "--steps", "1e9", "--out", "run"]
    program = [sys.executable, "-m", "surefoot", *arguments]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and not (Path("run/metrics.jsonl").exists() and column("run", "steps")):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.stderr.read()
    assert process.returncode == 130
    assert "Traceback" not in printed
    steps = int(tensors("run")["steps"])
    assert column("run", "steps")[-1] == steps
    assert cli(*printed_command(printed), "--steps", steps + 1, "--workers", 0).code == 0


def test_a_run_that_needs_the_program_prints_a_python_call(capsys, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tiny_run(lambda: gym.make("CartPole-v1"), out="run", callback=interrupt)
    assert capsys.readouterr().err.endswith("  surefoot.resume('run', env=..., callback=...)\n")

    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", same_episodes))
    monkeypatch.setattr("surefoot.training.view.View.show", lambda _, row, recent: interrupt(row))
    with pytest.raises(KeyboardInterrupt):
        tiny_run("Mine-v0", out="other")
    assert capsys.readouterr().err.endswith("  surefoot.resume('other')\n")
