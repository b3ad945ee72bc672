"""The run folder: what it holds, and that nothing in it is overwritten, mixed up or lost."""

import errno
import os
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import TINY, command, tiny_run
from shell import QUICK_FLAGS, assert_same_tensors, cli, column, contents, printed_command, tensors

import surefoot
from surefoot.errors import DivergedError, EnvError, RunError
from surefoot.runs import checkpoints
from surefoot.runs.folder import Run, RunWriter


def test_a_finished_run_holds_what_is_documented():
    run = tiny_run(eval_every=64, score_episodes=5)
    names = {"config.yaml", "metrics.jsonl", "episodes.csv", "summary.json", "best.safetensors", "latest.safetensors"}
    assert contents(run).keys() == names
    assert run.steps == run.metrics[-1]["steps"] == tensors(run)["steps"]
    assert (run.summary["score_episodes"], run.solved) == (5, False)
    assert len(run.episodes) == sum(column(run, "episodes")) > 0
    assert all(episode["return"] == episode["length"] for episode in run.episodes)
    best = checkpoints.read_for_agent(run.path, "best")
    assert best.notes["merit"] == max(filter(None, column(run, "eval_return")))


@pytest.mark.parametrize("steps", [1, 63, 64, 65, 203])
def test_the_budget_is_spent_exactly(steps):
    taken = []

    def make():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: taken.append(reward) or reward)

    assert tiny_run(make, steps=steps).steps == len(taken) == steps


def test_the_other_budgets_end_a_run():
    assert column(tiny_run(iterations=3), "iteration") == [1, 2, 3]
    assert tiny_run(minutes=1e-9).summary["iterations"] == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole-v1", **TINY},
        {"env": "CartPole-v1", **TINY, "algorithm": "a2c"},
        {"env": "CartPole-v1", **TINY, "algorithm": "reinforce"},
        {"env": "CartPole-v1", **TINY, "algorithm": "trpo"},
        {"env": "CartPole-v1", **TINY, "memory": "gru"},
        {
            "env": "CartPole-v1",
            **TINY,
            "wrappers": [{"TimeLimit": {"max_episode_steps": 5}}],
            "clip_schedule": "linear",
        },
        {"preset": "corridor-ppo", "workers": 0},
    ],
    ids=["ppo", "a2c", "reinforce", "trpo", "memory", "wrappers and schedule", "preset"],
)
def test_config_yaml_repeats_the_run_which_then_resumes(settings):
    first = surefoot.train(**settings, iterations=2, seed=5, score_episodes=2, quiet=True)
    assert cli("train", "--config", first.path / "config.yaml", "--out", "again").code == 0
    assert_same_tensors(tensors(first), tensors("again"))
    assert contents(first)["config.yaml"] == contents("again")["config.yaml"]
    assert first.score == Run("again").score
    assert column(surefoot.resume("again", iterations=3, quiet=True), "iteration") == [1, 2, 3]


def test_the_config_of_an_agent_repeats_the_run():
    first = tiny_run(out="first")
    assert_same_tensors(tensors(first), tensors(surefoot.train(config=first.agent.config, quiet=True)))


def test_nothing_is_overwritten():
    before = contents(tiny_run(out="run"))
    with pytest.raises(RunError, match="surefoot resume run"):
        tiny_run(out="run", seed=1)
    assert contents("run") == before
    for taken in (".", "run/config.yaml"):
        with pytest.raises(RunError, match="never overwrites"):
            tiny_run(out=taken)
    assert tiny_run().path != tiny_run().path


def test_a_run_that_fails_at_once_leaves_its_name_free():
    with pytest.raises(EnvError):
        tiny_run(lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: np.nan), out="run")
    assert not Path("run").exists()


def test_two_processes_cannot_write_one_run():
    before = contents(tiny_run(out="run"))
    with RunWriter(Path("run")):
        other = command("resume", "run", "--iterations", 3)
        assert cli("resume", "run", "--iterations", 3).code == 1
    assert (other.returncode, other.stderr) == (1, "error: Another process is writing run. Wait for it, or stop it.\n")
    assert contents("run") == before


def test_a_running_run_can_be_read():
    def look(iteration):
        seen.append((len(Run("run").metrics), surefoot.load("run").act(np.zeros(4)) in (0, 1)))

    seen = []
    tiny_run(out="run", checkpoint_seconds=0, callback=look)
    assert seen == [(1, True), (2, True)]


def test_nan_in_the_update_keeps_the_last_good_checkpoint():
    good = tensors(tiny_run(out="run"))
    with pytest.raises(DivergedError, match=f"after step {good['steps']}"):
        surefoot.resume("run", iterations=4, learning_rate=1e38, quiet=True)
    assert_same_tensors(tensors("run"), good)
    surefoot.resume("run", learning_rate=1e-3, quiet=True)
    assert column("run", "iteration") == [1, 2, 3, 4]


def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_goes_on_later(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill(iteration):
        if iteration.metrics["iteration"] == 2:
            disk.setattr(os, "fsync", full)

    with monkeypatch.context() as disk, pytest.raises(RunError, match="No space left"):
        tiny_run(out="run", iterations=4, checkpoint_seconds=0, callback=fill)
    assert tensors("run")["iterations"] == 2
    assert column(surefoot.resume("run", quiet=True), "iteration") == [1, 2, 3, 4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_checkpoint_that_does_not_fit_leaves_the_old_one_whole():
    import resource

    before = contents(tiny_run(out="run"))["latest.safetensors"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        result = cli("resume", "run", "--iterations", 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.code == 1
    assert "is intact. To go on" in result.err and "error: Cannot write" in result.err
    assert contents("run")["latest.safetensors"] == before
    assert not list(Path("run").glob("*.partial"))
    assert cli(*printed_command(result.err)).code == 0
    assert column("run", "iteration") == [1, 2, 3]


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:100],
    "cut in the tensors": lambda content: content[:-4],
    "a flipped bit": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    "an altered setting": lambda content: content.replace(b'seed\\": 0', b'seed\\": 1'),
    "zeros": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_refused_and_the_one_before_it_resumes(damage):
    latest = tiny_run(out="run", iterations=3, checkpoint_seconds=0).path / "latest.safetensors"
    latest.write_bytes(DAMAGE[damage](latest.read_bytes()))
    before = contents("run")
    for arguments in (["resume", "run"], ["eval", "run", "--checkpoint", "latest"]):
        result = cli(*arguments)
        assert result.code == 1
        assert "is damaged" in result.err and "previous.safetensors" in result.err
    assert contents("run") == before
    latest.rename("damaged")
    assert cli("resume", "run").code == 0
    assert column("run", "iteration") == [1, 2, 3]


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        run = tiny_run()
    with pytest.raises(RunError, match="Upgrade"):
        surefoot.load(run.path)


def test_damaged_logs_are_named_and_do_not_stop_a_resume():
    run = tiny_run()
    (run.path / "metrics.jsonl").write_text("{\n")
    (run.path / "episodes.csv").unlink()
    for name in ("metrics", "episodes"):
        with pytest.raises(RunError, match=f"{name}.* is missing or damaged"):
            getattr(run, name)
    assert cli("resume", run.path, "--iterations", 5).code == 0
    assert run.episodes


def test_a_folder_in_chinese_works_throughout():
    assert cli("train", "CartPole-v1", "--iterations", 1, "--out", "运行/第 一次", *QUICK_FLAGS).code == 0
    assert cli("resume", "运行/第 一次", "--iterations", 2).code == 0
    assert cli("eval", "运行/第 一次", "--episodes", 1).code == 0
