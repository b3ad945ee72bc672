"""`compare`: fair plans, honest tables, and studies that survive failures."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import TINY

import surefoot
from surefoot.cli.main import main
from surefoot.errors import ConfigError, RunError
from surefoot.insight.charts import to_svg
from surefoot.insight.comparison import draw_comparison
from surefoot.studies.plan import make_plan
from surefoot.studies.variants import choices_of

SMALL = TINY | {"eval_every": 128, "eval_episodes": 2, "score_episodes": 2, "steps": 256}
FLAGS = [f"--{name}={value[0] if name == 'hidden' else value}" for name, value in SMALL.items()]


def small_study(env="CartPole-v1", **arguments):
    return surefoot.compare(env, **SMALL | {"seeds": 2, "jobs": 0, "quiet": True} | arguments)


def plan_of(algorithms=None, presets=None, vary=None, config=None, **settings):
    return make_plan(choices_of(algorithms, presets, vary, None), 3, None, config, settings)


def run_command(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["compare", *arguments])
    return stopped.value.code


def test_variants_share_budget_and_evaluation_and_take_only_settings_that_they_read():
    plan = plan_of("ppo,trpo", vary={"clip": [0.1, 0.3]}, env="CartPole-v1", max_kl=0.05, steps=4000, seed=7)
    settings = {variant.name: variant.recipe.settings for variant in plan.variants}
    assert {name: (own.get("clip"), own.get("max_kl")) for name, own in settings.items()} == {
        "ppo clip=0.1": (0.1, None),
        "ppo clip=0.3": (0.3, None),
        "trpo": (None, 0.05),
    }
    assert {(own["steps"], own["eval_every"], own["target"]) for own in settings.values()} == {(4000, 200, None)}
    assert (plan.seeds, plan.target) == ([7, 8, 9], 475)
    assert "clip does not apply to trpo." in plan.notes


def test_all_variants_step_the_same_simulator():
    plan = plan_of(vary={"num_envs": [1, 8]}, env="CartPole-v1")
    assert [variant.config.backend for variant in plan.variants] == ["gymnasium", "gymnasium"]


def test_presets_bring_their_environment_and_their_common_budget():
    plan = plan_of(presets=["corridor-ppo", "corridor-reinforce"])
    assert (plan.title, plan.target, plan.notes) == ("surefoot/Corridor-v0, 90 iterations, 3 seeds", 34, [])


def test_a_file_written_for_one_algorithm_does_not_turn_another_into_it():
    file = {"env": "CartPole-v1", "algorithm": "ppo", "objective": "clipped", "epochs": 7, "clip": 0.1, "gamma": 0.9}
    configs = [variant.config for variant in plan_of("ppo,a2c", config=file).variants]
    assert [(c.objective, c.epochs, c.gamma) for c in configs] == [("clipped", 7, 0.9), ("policy_gradient", 1, 0.9)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("CartPole-v1 --algorithms ppo,dqn", "algorithm cannot be 'dqn'"),
        ("CartPole-v1 --algorithms a2c,trpo --clip 0.1", "clip would be ignored by every variant"),
        ("CartPole-v1 --vary clip=0.1,-1", "clip cannot be -1"),
        ("CartPole-v1 --vary clp=0.1,0.2", "Did you mean clip"),
        ("CartPole-v1 --vary clip", "lists no values"),
        ("CartPole-v1 --vary clip=", "no values"),
        ("CartPole-v1 --vary clip=0.1,0.2 --clip 0.3", "both varied and given"),
        ("CartPole-v1 --vary steps=100,200", "steps cannot be varied"),
        ("CartPole-v1 --vary eval-episodes=1,2", "eval_episodes cannot be varied"),
        ("CartPole-v1 --vary log_std=0,9", "log_std"),
        ("CartPole-v1 --seeds 0", "seeds cannot be 0"),
        ("CartPole-v1 --seeds 1,1", "seeds cannot be [1, 1]"),
        ("CartPole-v1 --jobs -1", "jobs cannot be -1"),
        ("CartPole-v1 --minutes 1", "Give steps"),
        ("CartPole-v1 --eval-every 0", "rests on evaluations"),
        ("--algorithms ppo,a2c", "Name an environment"),
        ("--presets corridor-ppo,walker-squashed", "different environments"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message, capsys):
    assert run_command(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_an_environment_that_cannot_be_copied_or_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="a function that makes one"):
        small_study(gym.make("CartPole-v1"))
    with pytest.raises(ConfigError, match="jobs=0"):
        small_study(lambda: lock and gym.make("CartPole-v1"), jobs=1)


def test_the_command_reports_its_trials_and_finds_them_again(capsys):
    arguments = ["CartPole-v1", "--vary", "target-kl=none,1e-2", "--seeds", "3,4", "--jobs", "0", *FLAGS]
    assert run_command(*arguments, "--target", "1") == 0
    (study,) = Path("runs").iterdir()
    first = json.loads((study / "results.json").read_text())["variants"][0]
    runs = [surefoot.Run(study / "1-target_kl=none" / f"seed-{seed}") for seed in (3, 4)]
    assert [run.steps for run in runs] == [256, 256]
    assert first["score"] == pytest.approx((runs[0].score + runs[1].score) / 2)
    assert first["interval"] == sorted(run.score for run in runs)
    assert first["steps_to_target"] == min(next(r["steps"] for r in run.metrics if "eval_return" in r) for run in runs)
    assert (study / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "2 of 2" in capsys.readouterr().out

    before = {path: path.read_bytes() for path in study.glob("*/*/*")}
    assert run_command(*arguments, "--target", "9999") == 0
    assert "0 of 2" in capsys.readouterr().out
    assert run_command(*arguments, "--gamma", "0.5", "--out", str(study)) == 1
    assert "a different study (its gamma" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path("runs").glob("*/*/*/*")}


def test_a_folder_of_something_else_is_left_alone():
    Path("mine").mkdir()
    Path("mine/results.json").write_text("precious")
    with pytest.raises(RunError, match="never overwrites"):
        small_study(out="mine")
    assert Path("mine/results.json").read_text() == "precious"


def test_a_failed_trial_loses_no_other_and_names_stay_text():
    def make(fails=False):
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformReward(env, lambda reward: 1 / 0) if fails else env

    name = r"_$\nonsense{$ <b>"
    study = small_study(make, variants={name: {}, "broken": {"env_kwargs": {"fails": True}}}, seeds=1, backend="auto")
    assert [row["score"] is None for row in study.rows] == [False, True]
    assert "ZeroDivisionError" in study.failures["broken"][0]
    assert "broken (1 failed)" in str(study)
    assert rb"_$\nonsense{$ &lt;b&gt;" in to_svg(draw_comparison(study, [("kl", "steps")], columns=1))


def test_ctrl_c_says_only_how_the_study_goes_on(capsys):
    def interrupt(reward):
        if (log := Path("study/1-ppo/seed-0/metrics.jsonl")).exists() and log.read_text():
            raise KeyboardInterrupt
        return reward

    with pytest.raises(KeyboardInterrupt):
        small_study(lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), interrupt), out="study")
    assert Path("study/1-ppo/seed-0/latest.safetensors").exists()
    assert capsys.readouterr().err == "Interrupted. To go on, run the same again with study as out.\n"


def test_a_warm_up_that_takes_the_whole_budget_is_noted():
    plan = plan_of(vary={"critic_warmup": [100, 4000]}, env="CartPole-v1", steps=4000)
    assert plan.notes == ["The policy of critic_warmup=4000 never moves. Give a critic_warmup below the budget."]


def test_a_worker_takes_lambdas_and_traces_once_for_every_number_and_seed():
    def objective(ratio, advantage, clip):
        with Path("traces").open("a") as file:
            file.write(f"{len(list(Path('study').glob('*/*/summary.json')))}\n")
        return surefoot.objectives.clipped(ratio, advantage, clip)

    settings = {"objective": objective, "vary": {"clip": [0.1, 0.3]}, "jobs": 1, "out": "study"}
    study = small_study(lambda: gym.make("CartPole-v1"), **settings)
    assert [row["seeds"] for row in study.rows] == [[0, 1], [0, 1]]
    assert set(Path("traces").read_text().split()) == {"0"}  # trials that had finished, at each trace
    with pytest.raises(RunError, match="a function that it was given has changed"):
        small_study(lambda: gym.make("CartPole-v1", sutton_barto_reward=True), **settings)


def test_a_killed_study_keeps_finished_trials_and_resumes_the_one_under_way():
    Path("gated.py").write_text("""
import pathlib, time
import gymnasium as gym

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), wait)

def wait(reward):
    log = pathlib.Path("study/1-ppo/seed-1/metrics.jsonl")
    while log.exists() and log.read_text().count("\\n") == 2 and not pathlib.Path("open").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    return reward
""")
    arguments = ["gated.py:make", "--seeds", "2", "--out", "study", *FLAGS]
    command = [sys.executable, "-m", "surefoot", "compare", *arguments, "--jobs", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while not Path("waiting").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.kill()
        assert b"surefoot resume" not in process.communicate(timeout=60)[1]  # the pipe ends only once the worker has
    finished, unfinished = (surefoot.Run(Path(f"study/1-ppo/seed-{seed}")) for seed in (0, 1))
    kept, begun = finished.metrics, unfinished.metrics

    Path("open").touch()
    assert run_command(*arguments, "--jobs", "0") == 0
    assert finished.metrics == kept
    assert unfinished.metrics[:2] == begun
    assert [row["iteration"] for row in unfinished.metrics] == list(range(1, len(unfinished.metrics) + 1))
    assert unfinished.steps == 256
