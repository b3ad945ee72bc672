"""`tune`: spaces, pruning, studies that go on, and an honest verdict."""

import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from helpers import TINY, tiny_run
from shell import TINY_FLAGS, cli, printed_command

import surefoot
from surefoot.config.defaults import resolve
from surefoot.config.files import read_config
from surefoot.config.relevance import effective_settings
from surefoot.errors import ConfigError, EnvError, RunError
from surefoot.studies import tune
from surefoot.studies.search import Budget, Search, rung_steps
from surefoot.studies.space import read_space, values_at
from surefoot.studies.tuning_plan import make_tuning_plan
from surefoot.studies.verdict import judge

SMALL = {"steps": 192, "eval_every": 192, "eval_episodes": 2, "score_episodes": 2}
FLAGS = [*TINY_FLAGS, *(f"--{name}={value}" for name, value in SMALL.items()), "--seeds=1", "--out=study"]


def small_study(env="CartPole-v1", **arguments):
    return surefoot.tune(env, **TINY | SMALL | {"seeds": 1, "jobs": 0, "quiet": True, "out": "study"} | arguments)


def plan_of(space=None, hold=(), preset=None, **settings):
    return make_tuning_plan(space, hold, 3, 5, preset, None, settings)


def search_in(folder, space=None, **budget):
    Path(folder).mkdir(exist_ok=True)
    space = read_space(space or {"clip": "0.1..0.4"})
    return Search(
        Path(folder), space, {name: each.nearest(None) for name, each in space.items()}, 3, Budget(**budget), 0
    )


def peak_at_a_fifth(record):
    return -abs(record.point["clip"] - 0.2)


def exhaust(search, score=peak_at_a_fifth):
    for record in search:
        if (result := score(record)) is None:
            search.fail(record, "diverged")
        else:
            search.report(record, result)
    return search


def records():
    return json.loads(Path("study/trials.json").read_text())["trials"]


@pytest.mark.parametrize(
    ("name", "written", "values"),
    [
        ("learning_rate", "1e-4..1e-2", [1e-4, 1e-3, 1e-2]),
        ("learning_rate", "1e-4..1e-2 linear", [1e-4, 0.00505, 1e-2]),
        ("gamma", (0.9, 0.999), [0.9, 0.99, 0.999]),
        ("gamma", tuple(np.array([0.9, 0.999])), [0.9, 0.99, 0.999]),
        ("log_std", "-2..-1", [-2, -1.5, -1]),
        ("epochs", "1..100", [1, 10, 100]),
    ],
)
def test_a_range_takes_the_scale_that_suits_it(name, written, values):
    dimension = read_space({name: written})[name]
    assert [dimension.value(share) for share in (0, 0.5, 1)] == values
    assert dimension.nearest(values[1]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("settings", "searched"),
    [
        ({"env": "CartPole-v1"}, "learning_rate critic_learning_rate gamma gae_lambda clip entropy"),
        ({"env": "Pendulum-v1", "algorithm": "trpo"}, "critic_learning_rate gamma gae_lambda max_kl log_std"),
        ({"env": "CartPole-v1", "algorithm": "reinforce", "hold": ["gamma"]}, "learning_rate entropy"),
        ({"env": "Pendulum-v1", "algorithm": "reinforce", "log_std_max": 0}, "learning_rate gamma"),
    ],
)
def test_the_usual_space_fits_the_algorithm_and_the_actions(settings, searched):
    assert list(plan_of(**settings).space) == searched.split()


def test_the_search_starts_nearest_to_the_given_settings():
    space = {"gamma": "0.9..0.999", "clip": "0.1..0.4", "epochs": [2, 4], "minibatch_size": [None, 32, 256]}
    plan = plan_of(space, env="CartPole-v1", gamma=0.5)
    assert values_at(plan.space, plan.first_point) == {"gamma": 0.9, "clip": 0.2, "epochs": 4, "minibatch_size": 256}


def test_a_run_can_be_the_start_and_its_derived_settings_follow_the_searched_ones():
    recorded = effective_settings(plan_of(env="Pendulum-v1").start.variants[0].config, continuous=True)
    plan = make_tuning_plan({"gamma": "0.9..0.99"}, (), 3, 5, None, recorded, {})
    configs = [variant.config for variant in plan.rerun({"gamma": 0.95}).variants]
    assert [(config.gamma, config.early_gamma) for config in configs] == [(0.95, None), (0.997, 0.99), (0.997, 0.99)]


def test_a_study_of_fine_tuning_starts_at_the_settings_that_train_would_take():
    source = tiny_run()
    study = small_study(None, space={"learning_rate": "1e-4..1e-2"}, start_from=source, trials=1, steps=256)
    trial, rerun = surefoot.Run(Path("study/trials/1")), study.comparison.trials["defaults"][0]
    searched, usual = trial.agent.config, rerun.run.agent.config
    assert (searched.learning_rate, searched.critic_warmup) == (usual.learning_rate, usual.critic_warmup) == (5e-4, 64)
    assert len(study.winner.scores) == 2  # a quarter of the steps is still the warm-up
    assert (rerun.curves["evaluation"].steps[0], rerun.curves["evaluation"].seconds[0]) == (0, 0)

    with pytest.raises(ConfigError, match="were trained with hidden"):
        plan_of({"hidden": [[16], [32]]}, start_from=source.path)
    with pytest.raises(EnvError, match="spaces of the environment differ"):
        plan_of(env="Acrobot-v1", start_from=source.path)
    with pytest.raises(ConfigError, match="Name its environment"):
        plan_of(start_from=tiny_run(lambda: gym.make("CartPole-v1")).path)


def test_the_actors_of_a_file_for_training_on_ray_reach_no_trial():
    plan = make_tuning_plan(None, (), 3, 5, None, {"env": "CartPole-v1", "ray": "local", "ray_actors": 8}, {})
    assert not {"ray", "ray_actors"} & plan.trial({"clip": 0.3}).recipe.settings.keys()


def test_searched_wrappers_are_among_the_code_that_travels(monkeypatch):
    def note(function, tasks, jobs, sources, ray):
        raise LookupError([source.wrappers for source in sources])

    monkeypatch.setattr(tune, "run_tasks", note)
    with pytest.raises(LookupError, match="FlattenObservation"):
        small_study(space={"wrappers": [[], ["FlattenObservation"]]})


def test_a_setting_is_searched_only_in_the_trials_that_read_it():
    plan = plan_of({"algorithm": ["ppo", "trpo"], "max_kl": "0.01..0.1"}, env="CartPole-v1")
    written = [plan.file_settings({"algorithm": name, "max_kl": 0.05}) for name in ("ppo", "trpo")]
    assert [settings.get("max_kl") for settings in written] == [None, 0.05]


def test_the_rerun_times_the_target_that_was_given():
    rerun = plan_of({"clip": "0.1..0.4"}, env="CartPole-v1", target=200).rerun({"clip": 0.33})
    assert rerun.target == 200
    assert all(variant.config.target is None for variant in rerun.variants)


def test_the_defaults_get_the_task_and_nothing_else_of_a_preset():
    plan = plan_of({"clip": "0.1..0.4"}, preset="corridor-ppo", steps=9000, seed=3)
    rerun, values = plan.rerun({"clip": 0.33}), {"clip": 0.33}
    assert [[variant.config.clip, variant.config.optimizer] for variant in rerun.variants] == [
        [0.33, "adam"],
        [plan.start.variants[0].config.clip, "adam"],
        [0.2, "muon"],
    ]
    assert {(variant.config.env, variant.config.steps) for variant in rerun.variants} == {
        ("surefoot/Corridor-v0", 9000)
    }
    assert rerun.seeds == [4, 5, 6, 7, 8]
    assert [variant.name for variant in plan_of(env="CartPole-v1").rerun(values).variants] == ["winner", "defaults"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "surefoot tune Pendulum-v1"),
        ("CartPole-v1 --search clp=0.1..0.2", "Did you mean clip"),
        ("CartPole-v1 --search clip=0.4..0.1", "must rise"),
        ("CartPole-v1 --search gamma=0.9..2", "gamma cannot be '2'"),
        ("CartPole-v1 --search hidden=16..64", "not a number"),
        ("CartPole-v1 --search hidden=64,64", "twice"),
        ("CartPole-v1 --search steps=10..20", "steps cannot be varied"),
        ("CartPole-v1 --search wrappers=FlattenObservaton", "Did you mean FlattenObservation"),
        ("CartPole-v1 --search backend=gymnasium,ale", "backend=ale cannot be used"),
        ("CartPole-v1 --search log_std=-1..0", "no action is continuous"),
        ("Pendulum-v1 --search log_std=-1..9", "between log_std_min and log_std_max"),
        ("CartPole-v1 --search clip=0.1..0.2 --hold clip", "Nothing is left"),
        ("CartPole-v1 --hold gama", "Did you mean gamma"),
        ("CartPole-v1 --space absent.yaml", "Cannot read absent.yaml"),
        ("CartPole-v1 --max-kl 0.1", "max_kl would be ignored"),
        ("CartPole-v1 --trials 0", "trials cannot be 0"),
        ("CartPole-v1 --minutes 0", "minutes cannot be"),
        ("CartPole-v1 --rungs 0", "rungs cannot be 0"),
        ("CartPole-v1 --seeds 0,1", "not fresh"),
        ("--preset corridor-ppo", "--steps"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, message):
    result = cli("tune", *arguments.split())
    assert result.code == 2 and message in result.err
    assert not list(Path().iterdir())


def test_without_optuna_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ConfigError, match="`tune` extra: pip install"):
        surefoot.tune("CartPole-v1")


def test_rungs_double_and_none_is_shorter_than_a_rollout():
    assert [rung_steps(4000, 3, rollout) for rollout in (1000, 1001)] == [[1000, 2000, 4000], [2000, 4000]]


def test_a_trial_goes_on_only_while_it_is_among_the_better_half():
    curves = {1: [5, 5, 5], 2: [1, 99, 99], 3: [9, 9, 9], 4: [10, 2, 99]}
    search = exhaust(search_in("study", trials=4), lambda record: curves[record.number][len(record.scores)])
    assert [record.scores for record in search.records] == [[5, 5, 5], [1], [9, 9, 9], [10, 2]]
    assert search.best.number == 3


def test_the_sampler_closes_in_and_leaves_where_trials_fail():
    search = search_in("study", trials=25)
    exhaust(search, lambda record: None if record.point["clip"] > 0.6 else peak_at_a_fifth(record))
    assert sum(abs(record.point["clip"] - 0.2) < 0.15 for record in search.records[-10:]) >= 7


def test_a_search_that_goes_on_equals_an_unbroken_one():
    broken = search_in("broken", trials=15)
    for _ in range(2):  # the first trial is left between its rungs
        broken.report(record := next(broken), peak_at_a_fifth(record))
    for trials in (4, 12, 15):
        broken = exhaust(search_in("broken", trials=trials))
    assert broken.records == exhaust(search_in("whole", trials=15)).records


def test_time_spent_before_an_interruption_counts(monkeypatch):
    now = [0]
    monkeypatch.setattr("surefoot.studies.search.time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def a_second_a_rung(record):
        now[0] += 1
        return 1.0

    for seconds, trials in ((4, 2), (4, 2), (7, 3)):
        now[0] += 1000
        search = exhaust(search_in("study", seconds=seconds), a_second_a_rung)
        assert [record.state for record in search.records] == ["finished"] * trials


@pytest.mark.parametrize("epochs", [[1, 2, 3], "1..3"])
def test_a_finite_space_has_each_point_tried_once(epochs):
    search = exhaust(search_in("study", {"epochs": epochs, "shared": [True, False]}, trials=40), lambda record: 1.0)
    assert len({tuple(record.settings.values()) for record in search.records}) == len(search.records) == 6


def test_a_pruned_trial_goes_on_if_its_betters_fail():
    search = search_in("study", trials=3)
    exhaust(search, lambda record: None if record.number == 1 and len(record.scores) == 2 else -record.number)
    assert [record.state for record in search.records] == ["failed", "finished", "pruned"]


def test_a_search_in_which_all_fails_gives_up_and_can_try_again():
    assert len(exhaust(search_in("study", seconds=1e9), lambda record: None).records) == 10
    assert exhaust(search_in("study", trials=10)).best


@pytest.mark.parametrize(
    ("winner", "failed", "rival", "verdict"),
    [
        ([5, 6, 7], [], [1, 2, 4], "better"),
        ([5, 6, 7], [], [1, 2, 5], "no better"),
        ([1, 2, 4], [], [5, 6, 7], "worse"),
        ([5, 6], [], [1, 2], "unknown"),
        ([5, 6, 7], [4], [1, 2, 4], "unreliable"),
        ([5, 6, 7], [], [], "better"),
    ],
)
def test_a_winner_is_better_only_beyond_doubt(winner, failed, rival, verdict):
    def row(scores, failed_seeds):
        return {"seeds": scores, "failed_seeds": failed_seeds, "interval": scores and [min(scores), max(scores)]}

    assert judge(row(winner, failed), row(rival, [])) == verdict


def test_the_command_writes_a_file_that_repeats_the_winner_and_a_larger_budget_extends_it():
    Path("space.yaml").write_text("learning_rate: 1e-4..1e-2\n")
    arguments = ["tune", "CartPole-v1", "--space", "space.yaml", "--search", "clip=0.1,0.3", "--jobs", 0, *FLAGS]
    result = cli(*arguments, "--trials", 2, "--learning-rate-schedule", "linear")
    assert result.code == 0, result.err
    assert "not shown to be better than the defaults" in result.out
    best = max(
        (record for record in records() if record["state"] == "finished"), key=lambda record: record["scores"][-1]
    )
    assert read_config(Path("study/winner.yaml")).items() >= best["settings"].items()
    climbed = surefoot.Run(Path(f"study/trials/{best['number']}"))
    assert (climbed.steps, climbed.score, len(best["scores"])) == (192, best["scores"][-1], 2)
    rate, (*_, before, last) = best["settings"]["learning_rate"], climbed.metrics
    assert last["learning_rate"] == pytest.approx(rate * (1 - before["steps"] / 192), rel=1e-4)

    assert cli(*printed_command(result.out), "--seed", 1, "--out", "again").code == 0
    rerun = Path(f"study/rerun-of-{best['number']}")
    assert sorted(path.name for path in rerun.glob("?-*")) == ["1-winner", "2-start", "3-defaults"]
    again, fresh = (surefoot.Run(path).metrics for path in (Path("again"), rerun / "1-winner/seed-1"))
    assert [row["loss"] for row in again] == [row["loss"] for row in fresh]

    first = records()
    assert cli(*arguments, "--trials", 3, "--learning-rate-schedule", "linear").code == 0
    assert len(records()) == 3 and records()[:2] == first
    other = cli(*arguments, "--learning-rate-schedule", "linear", "--search", "clip=0.2")
    assert other.code == 1 and "a different study (its search of clip" in other.err
    Path("study/trials.json").unlink()
    assert "trials.json is missing" in cli(*arguments, "--learning-rate-schedule", "linear").err


def test_a_trial_that_diverges_ends_nothing_and_a_winner_that_is_the_start_is_called_so():
    study = small_study(space={"learning_rate": [1e-3, 1e38]}, learning_rate=1e-3)
    assert [trial.state for trial in study.trials] == ["finished", "failed"]
    assert "NaN or infinite" in study.trials[1].reason
    assert "no better than the starting settings" in str(study)

    study.file.write_text("clip: 0.3\n")
    with pytest.raises(RunError, match="never overwrites your files"):
        small_study(space={"learning_rate": [1e-3, 1e38]}, learning_rate=1e-3)


def test_the_usual_space_compiles_in_the_first_trial_only():
    compiled = set()  # trials that had begun, whenever a program was built or fetched from the cache

    def note(event, *_, **__):
        if "backend_compile" in event and not Path("study/winner.yaml").exists():
            compiled.add(len(records()))

    def objective(ratio, advantage, clip):  # new to JAX, whichever tests ran before
        return surefoot.objectives.clipped(ratio, advantage, clip)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        study = small_study(objective=objective, trials=4)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert (len(study.trials), compiled) == (4, {1})
    assert "surefoot.train(**tuning.settings)" in str(study)  # winner.yaml cannot hold this objective


def test_a_killed_study_goes_on_and_its_worker_traces_once():
    Path("gated.py").write_text("""
import pathlib, time
import gymnasium as gym
import surefoot

def make():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), wait)

def wait(reward):
    while pathlib.Path("study/trials/3/config.yaml").exists() and not pathlib.Path("open").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.01)
    return reward

def objective(ratio, advantage, clip):
    with open("traces", "a") as file:
        file.write(f"{len(list(pathlib.Path('study/trials').iterdir()))}\\n")
    return surefoot.objectives.clipped(ratio, advantage, clip)
""")
    arguments = ["tune", "gated.py:make", "--objective", "gated.py:objective", "--trials", "4", *FLAGS]
    with subprocess.Popen(
        [sys.executable, "-m", "surefoot", *arguments, "--jobs=1"], stderr=subprocess.PIPE
    ) as process:
        while not Path("waiting").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.kill()
        process.communicate(timeout=60)  # the pipe ends only once the worker has
    assert set(Path("traces").read_text().split()) == {"1"}  # trials that had begun, at each trace
    *ended, under_way = records()
    assert (len(ended), under_way["state"]) == (2, "running")

    Path("open").touch()
    assert cli(*arguments, "--jobs", "0").code == 0
    *kept, resumed, _ = records()
    assert kept == ended and resumed["point"] == under_way["point"] and resumed["scores"]
    suffixes = {path.suffix for path in Path("study").rglob("*")}
    assert suffixes <= {"", ".json", ".jsonl", ".yaml", ".csv", ".safetensors", ".png"}


def test_ctrl_c_in_the_rerun_names_the_study_and_leaves_the_winner(capsys):
    def make():
        if Path("study/rerun-of-1/study.json").exists():
            raise KeyboardInterrupt
        return gym.make("CartPole-v1")

    with pytest.raises(KeyboardInterrupt):
        small_study(make, trials=1, rungs=1, quiet=False)
    assert capsys.readouterr().err.endswith("run the same again with study as out.\n")
    assert "not yet tried on fresh seeds" in Path("study/winner.yaml").read_text()


def test_a_trial_has_the_settings_of_the_whole_budget_from_its_first_rung():
    plan = plan_of(env="BipedalWalker-v3", steps=600_000, target=300, num_envs=8)
    trial = plan.trial({"clip": 0.3})
    first = resolve(trial.recipe.settings | {"steps": plan.rungs[0]}, trial.facts)
    assert plan.rungs[0] < 200_000
    assert first.rollout_growth == 16_000
    assert (first.hidden, first.learning_rate_schedule, first.schedule_steps) == ((96, 96, 96), "linear", 600_000)
    assert (first.activation, first.critic_activation) == ("silu", "relu")
