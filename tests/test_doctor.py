"""The doctor: on real runs that are broken on purpose, and on folders written to sit at either side of each rule."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, UNSCORED, command, tiny_run
from shell import cli, contents, printed_command

import surefoot
from surefoot.config.defaults import resolve
from surefoot.config.files import read_config
from surefoot.config.relevance import effective_settings, refuse_ignored
from surefoot.envs.fleet import Fleet
from surefoot.envs.source import Source
from surefoot.runs.findings import Finding
from surefoot.runs.folder import Run, RunWriter

DISCRETE, CONTINUOUS = "CartPole-v1", "Pendulum-v1"
FLAT, LEARNS, RISING, COLLAPSES = (0, 0), (0, 100, 100, 100), (0, 100), (0, 100, 100, 10)
HEALTHY = {
    "kl": 0.02, "entropy": 0.5, "explained_variance": 0.8, "reward": 1.0, "reward_std": 0.5, "collect_seconds": 0.01,
    "update_seconds": 0.01,
}  # fmt: skip


def facts_of(env):
    with Fleet(Source(env), 1, 0) as fleet:
        return fleet.facts


def written(env=DISCRETE, settings=(), returns=LEARNS, noise=5, summary=(), rows=48, scale=1, shift=0, **metrics):
    """A folder whose returns and metrics pass through the given values. With `summary=None` it is unfinished."""
    config = resolve({"env": env, "steps": 1000 * rows, **dict(settings)}, facts_of(env))
    metrics = HEALTHY | ({"log_std": -0.7, "saturation": 0.1} if env == CONTINUOUS else {}) | metrics
    if not config.critic:
        del metrics["explained_variance"]

    def at(row, values):
        return values if np.ndim(values) == 0 else float(np.interp(row, np.linspace(0, rows - 1, len(values)), values))

    rng, path = np.random.default_rng(0), Path(f"run-{len(list(Path().iterdir()))}")
    with RunWriter(path) as writer:
        writer.begin(effective_settings(config, env == CONTINUOUS), {})
        for row in range(rows):
            steps, totals = 1000 * (row + 1), scale * (shift + at(row, returns) + noise * rng.standard_normal(10))
            values = {name: at(row, value) for name, value in metrics.items()}
            writer.log({"steps": steps, **values}, [(steps, 0, total, 100) for total in totals])
        if summary is not None:
            writer.finish({"solved": False, "threshold": None, "stopped_by": "budget", **dict(summary)})
    return path


def names(folder):
    return [finding.name for finding in surefoot.doctor(folder)]


SHORT_OF_GOAL = {"summary": {"threshold": 1e12}}
NOTHING_PAID = {"returns": FLAT, "noise": 0, "reward_std": 0.0}
FADING = (0.7, 0.01, 0.01, 0.01)
SICK = [
    ("no_reward", NOTHING_PAID | {"kl": 1.0, "explained_variance": 0.0}),
    ("no_reward", NOTHING_PAID | {"env": CONTINUOUS}),
    ("no_reward", NOTHING_PAID | {"reward_std": 0.1, "settings": {"action_repeat": 3}}),
    ("steps_too_large", {"kl": 0.8}),
    ("steps_too_large", {"kl": (9, 0.5, 0, 0, 0)}),
    ("steps_too_large", {"kl": (50, 0, 0, 0, 0, 0) * 8}),
    ("steps_too_small", {"kl": 1e-7}),
    ("steps_too_small", {"kl": 0.0}),
    ("saturated_actions", {"env": CONTINUOUS, "saturation": 0.8, "log_std": 1.5}),
    ("saturated_actions", {"env": CONTINUOUS, "saturation": 0.99, "returns": FLAT}),
    ("exploration_collapsed", {"entropy": FADING, "returns": FLAT}),
    ("exploration_collapsed", {"entropy": 0.001, "kl": (5, *[0.001] * 47), "returns": FLAT}),
    ("exploration_collapsed", {"noise": 0, "explained_variance": -0.5, **SHORT_OF_GOAL}),
    ("exploration_collapsed", {"entropy": FADING, **SHORT_OF_GOAL}),
    ("exploration_collapsed", {"env": CONTINUOUS, "log_std": -4}),
    ("exploration_collapsed", {"env": CONTINUOUS, "log_std": (-0.5, -4), **SHORT_OF_GOAL}),
    ("critic_explains_nothing", {"explained_variance": 0.3, "returns": FLAT}),
    ("critic_explains_nothing", {"explained_variance": -0.1, **SHORT_OF_GOAL}),
    ("critic_explains_nothing", {"explained_variance": 0.05, "returns": (0, 100, 130, 130), "noise": 170, "rows": 96}),
    ("collapse_after_peak", {"returns": COLLAPSES}),
    ("collapse_after_peak", {"returns": COLLAPSES, "summary": {"solved": True}}),
    ("environment_bound", {"collect_seconds": 2.0}),
    ("needs_more_steps", {"returns": RISING}),
    ("needs_more_steps", {"returns": RISING, "noise": 80, **SHORT_OF_GOAL}),
]
WELL = {
    "plain": {},
    "high KL at first": {"kl": (0.5, *[0.02] * 12)},
    "a late first reward": {"kl": (0, 0, 0, 0, 0.02)},
    "a settled policy": {"kl": (0.02, 0.01, *[1e-7] * 5), "entropy": FADING},
    "steady returns": {"explained_variance": (0.7, 0.7, -1, -1, -1), **SHORT_OF_GOAL},
    "learning with no help from the critic": {"explained_variance": 0.0},
    "a slow rise": {
        "explained_variance": 0.2,
        "returns": RISING,
        "noise": 80,
        "summary": None,
        "settings": {"target": 500},
    },
    "settled near the goal": {"entropy": FADING, "summary": {"threshold": 105}},
    "masks that leave little choice": {"entropy": 0.01, "kl": 0.001, "returns": FLAT},
    "only lengths vary": {"reward_std": 0.0},
    "one reward": NOTHING_PAID | {"reward_std": (0, 0, 0.1)},
    "bang-bang control": {"env": CONTINUOUS, "saturation": 0.99},
    "a sharp policy": {"env": CONTINUOUS, "log_std": (-0.5, -4)},
    "a dip": {"returns": (0, 100, 100, 80)},
    "a collapse that healed": {"returns": (0, 100, 0, 100, 100, 100)},
    "noise": {"returns": FLAT, "noise": 100},
    "solved": {"kl": 0.8, "explained_variance": 0.0, "returns": RISING, "summary": {"solved": True}},
    "at its target": {"kl": 0.8, "settings": {"target": 90}, "eval_return": 95, "summary": None},
    "still going": {"returns": RISING, "summary": None},
    "a waiting actor": {"kl": (0, 0, 0, 0, 0.02, 0.02), "settings": {"critic_warmup": 30_000}},
    "too short to judge": {"kl": 0.8, "rows": 5, "returns": FLAT},
    "a quick environment": {"update_seconds": 1e-4},
    "null metrics": dict.fromkeys([*HEALTHY, "log_std", "saturation"]),
}


@pytest.mark.parametrize(("name", "folder"), SICK)
@pytest.mark.parametrize("units", [{}, {"scale": 1e-6}, {"scale": 1e5, "shift": -1000}])
def test_each_symptom_is_named_alone_in_any_units(name, folder, units):
    assert names(written(**folder, **units)) == [name]


@pytest.mark.parametrize("case", WELL)
def test_what_only_resembles_a_symptom_is_not_named(case):
    assert names(written(**WELL[case])) == []


def test_a_dreadful_start_does_not_make_a_stall_look_near_the_goal():
    folder = written(entropy=FADING, returns=(-5000, -100, -100, -100), summary={"threshold": -10})
    assert names(folder) == ["exploration_collapsed"]


def test_causes_come_first_and_notes_last():
    sick = {"kl": 0.8, "entropy": FADING, "returns": COLLAPSES, "collect_seconds": 2.0, **SHORT_OF_GOAL}
    assert names(written(**sick)) == [
        "steps_too_large", "exploration_collapsed", "collapse_after_peak", "environment_bound",
    ]  # fmt: skip
    slow, unfinished = surefoot.doctor(written(returns=RISING, collect_seconds=2.0, settings={"workers": 0}))
    assert (slow.name, slow.serious, slow.settings) == ("environment_bound", True, {"workers": "auto"})
    assert (unfinished.name, unfinished.serious) == ("needs_more_steps", False)
    assert not surefoot.doctor(written(collect_seconds=2.0))[0].serious


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "ppo", "log_std_min": 0.5, "log_std": 1},
        {"algorithm": "ppo", "objective": "kl_penalty", "log_std_max": -3, "log_std": -4},
        {"algorithm": "a2c", "shared": True, "learning_rate_schedule": "linear"},
        {"algorithm": "reinforce"},
        {"algorithm": "trpo", "critic": False},
    ],
)
def test_train_accepts_all_advice(settings):
    advised = 0
    for _, folder in SICK:
        env = folder.get("env", DISCRETE)
        path = written(**folder | {"settings": folder.get("settings", {}) | settings})
        for finding in surefoot.doctor(path):
            config = resolve(read_config(path / "config.yaml") | finding.settings, facts_of(env))
            refuse_ignored(config, finding.settings, env == CONTINUOUS)
            advised += bool(finding.settings)
    assert advised > len(SICK) / 2


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"learning_rate": 1e-6}, {"learning_rate": 0.002}),
        ({"clip": 0.001}, {"clip": 0.2}),
        ({"target_kl": 1e-6}, {"target_kl": 0.02}),
        ({"algorithm": "trpo", "max_kl": 1e-7}, {"max_kl": 0.01}),
    ],
)
def test_advice_lifts_the_limit_that_holds_the_policy_back(settings, advice):
    assert surefoot.doctor(written(kl=1e-9, settings=settings))[0].settings == advice


def test_the_code_of_a_run_is_not_imported(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("theirs.py").write_text("def objective(ratio, advantage): ...")
    config = (folder := written(kl=0.8)) / "config.yaml"
    text = config.read_text().replace("objective: clipped", "objective: theirs:objective")
    config.write_text(text.replace(DISCRETE, "theirs:make"))
    assert names(folder) == ["steps_too_large"]
    text = cli("doctor", folder).out
    assert "env='theirs:make', objective='theirs:objective'" in text and "surefoot train" not in text
    assert text.splitlines()[-1].startswith("  --learning-rate ")
    assert "theirs" not in sys.modules


def test_a_resumed_clone_goes_on_from_its_own_policy():
    demonstrations = surefoot.record(lambda seen: int(seen[2] > 0), env=DISCRETE, episodes=2)
    settings = {name: value for name, value in (TINY | UNSCORED).items() if name != "rollout_steps"}
    surefoot.imitate(DISCRETE, demonstrations, epochs=1, out="clone", quiet=True, **settings)
    surefoot.resume("clone", iterations=12, rollout_steps=16, critic_warmup=0, learning_rate=1e-8, quiet=True)
    assert cli(*printed_command(cli("doctor", "clone").out), "--out", "advised", "--iterations", 1).code == 0
    assert read_config(Path("advised/config.yaml"))["start_from"] == Path("clone").resolve()


def test_a_run_whose_settings_are_over_the_limits_of_yaml_is_examined_and_reported(monkeypatch):
    monkeypatch.setattr("surefoot.config.files.MAX_VALUES", 500)
    kwargs, wrappers = {"pay": 1.0, "index": [1.5] * 600}, [{"TimeLimit": {"max_episode_steps": 9}}]
    settings = {"iterations": 12, "target": 99, "eval_every": 10_000, "learning_rate": 1e-8}
    run = tiny_run("envs_own:Walk", env_kwargs=kwargs, wrappers=wrappers, **settings)
    for checkpoint in run.path.glob("*.safetensors"):  # a run may be killed before it has one
        checkpoint.unlink()
    text = cli("doctor", run.path).out
    assert "too small" in text and "env_kwargs='<object too large>'" in text and "surefoot train" not in text
    page = surefoot.report(run.path, clip=False, quiet=True).read_text(encoding="utf-8")
    assert "too large" in page and "max_episode_steps" in page


@pytest.mark.parametrize("name", ["env_kwargs", "wrappers"])
def test_settings_that_are_too_long_or_too_deep_are_examined(name):
    for data in ("a line\n" * 40_000, json.loads("[" * 40 + "]" * 40)):
        value = {"data": data} if name == "env_kwargs" else [{"Crop": {"data": data}}]
        assert names(written(kl=0.8, settings={name: value})) == ["steps_too_large"]


def test_commands_and_flags_stay_on_one_line():
    folder = written(returns=RISING).rename("a long  name " * 10 + "for a run")
    assert printed_command(cli("doctor", folder).out) == ["resume", str(folder), "--steps", "140000"]
    for padding in range(80, 100):
        text = str(Finding("", "", "", f"{'x' * padding} add --history 4 or run `surefoot check`."))
        assert "--history 4" in text and "`surefoot check`" in text


@pytest.mark.parametrize("backend", ["envpool", "ale"])
def test_workers_are_not_advised_for_a_backend_that_has_none(backend):
    (slow,) = surefoot.doctor(written(collect_seconds=2.0, settings={"workers": 0, "backend": backend}))
    assert (slow.name, slow.settings, slow.serious) == ("environment_bound", {}, False)


def test_a_killed_run_is_read_and_left_as_it_is():
    folder = written(kl=0.8, summary=None)
    for name, part in (("metrics.jsonl", '{"steps": 49'), ("episodes.csv", "49000,")):
        with (folder / name).open("a") as file:
            file.write(part)
    before = contents(folder)
    assert names(folder) == ["steps_too_large"]
    assert contents(folder) == before


def test_runs_with_little_to_go_on():
    folder = written(rows=1, summary=None, settings={"critic_warmup": 1e4})
    assert "it has had 0" in cli("doctor", folder).out
    (folder / "metrics.jsonl").write_text("")
    assert cli("doctor", folder, "--json").out == "[]\n"
    assert "it has had 6" in cli("doctor", Path(__file__).parent / "data" / "format1").out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "gamma: 7"),
        ("metrics.jsonl", "{\n"),
        ("metrics.jsonl", "[1]\n"),
        ("metrics.jsonl", '{"steps": null}\n'),
        ("episodes.csv", "a,b\n1,2\n"),
        ("summary.json", "3"),
        ("summary.json", "{"),
    ],
)
def test_a_damaged_folder_gets_one_message(name, text):
    ((folder := written()) / name).write_text(text)
    result = cli("doctor", folder)
    assert result.code == 1 and str(folder) in result.err and "Restore" in result.err


def test_a_damaged_summary_is_told_from_a_missing_one():
    run = Run(written(summary=None))
    with pytest.raises(surefoot.SurefootError, match="has no summary"):
        _ = run.steps
    for text in ("{", "[]", "{}"):
        (run.path / "summary.json").write_text(text)
        with pytest.raises(surefoot.SurefootError, match=r"summary\.json is damaged"):
            _ = run.steps


def test_a_path_that_is_no_run_gets_one_message():
    with pytest.raises(surefoot.SurefootError, match="Give the run folder"):
        surefoot.doctor("nowhere")


def test_the_command_prints_text_or_json():
    folder = written(kl=0.8)
    (finding,) = surefoot.doctor(folder)
    assert json.loads(command("doctor", folder, "--json").stdout) == [vars(finding)]
    text = cli("doctor", folder).out
    assert str(finding) in text and "0.8" in text and "Try: --learning-rate" in text
    assert cli("doctor", written()).out == "No problem found in 48,000 steps.\n"


QUICK = TINY | UNSCORED | {"num_envs": 16, "rollout_steps": 32, "steps": 12_000}


def last_returns(run):
    return np.mean([episode["return"] for episode in Run(run).episodes[-30:]])


@pytest.mark.parametrize(
    ("name", "fault"), [("steps_too_small", {"learning_rate": 1e-6}), ("steps_too_large", {"learning_rate": 30})]
)
def test_a_broken_run_is_diagnosed_and_the_printed_command_does_better(name, fault):
    broken = tiny_run(**QUICK | fault | {"steps": 24_000})
    assert names(broken)[0] == name
    assert cli(*printed_command(cli("doctor", broken.path).out), "--out", "advised").code == 0
    assert last_returns("advised") > 2 * last_returns(broken)


def test_a_real_run_with_no_reward():
    assert names(tiny_run("MountainCar-v0", **QUICK, env_kwargs={"max_episode_steps": 50})) == ["no_reward"]


def test_a_healthy_run_raises_no_alarm():
    assert not any(finding.serious for finding in surefoot.doctor(tiny_run(**QUICK)))
