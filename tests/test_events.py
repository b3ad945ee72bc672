"""TensorBoard events, as TensorBoard's own readers see them."""

import shutil
import sys
from pathlib import Path

import pytest
from envs_own import Faulty, Walk
from helpers import tiny_run
from shell import QUICK_FLAGS, cli, column, contents
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import surefoot
from surefoot.errors import ConfigError, EnvError


def scalars(run):
    """Every event as it is on disk: the reader is not allowed to drop any."""
    reader = event_accumulator.EventAccumulator(str(run.path), purge_orphaned_data=False).Reload()
    return {tag: reader.Scalars(tag) for tag in reader.Tags()["scalars"]}


def test_every_metric_is_there_against_steps():
    run = tiny_run(Walk, tensorboard=True, iterations=3, eval_every=100)
    found = scalars(run)
    assert {tag.partition("/")[2] for tag in found} == {
        name.removeprefix("info/") for row in run.metrics for name in row.keys() - {"steps", "iteration"}
    }
    for tag, name in [("update/kl", "kl"), ("evaluation/eval_return", "eval_return"), ("info/distance",) * 2]:
        rows = [row for row in run.metrics if name in row]
        assert [event.step for event in found[tag]] == [row["steps"] for row in rows]
        assert [event.value for event in found[tag]] == pytest.approx([row[name] for row in rows], rel=1e-5)


def test_a_resume_doubles_no_step_on_disk_or_in_an_open_tensorboard():
    run = tiny_run(out="run", tensorboard=True)
    shutil.copy("run/latest.safetensors", "early")
    live = plugin_event_accumulator.EventAccumulator("run", tensor_size_guidance={"scalars": 100})
    surefoot.resume(run, iterations=5, quiet=True)
    assert len(live.Reload().Tensors("update/kl")) == 5
    shutil.copy("early", "run/latest.safetensors")  # as if killed, three iterations after the checkpoint
    surefoot.resume(run, iterations=4, quiet=True)
    assert [event.step for event in scalars(run)["update/kl"]] == column(run, "steps")
    assert [event.step for event in live.Reload().Tensors("update/kl")] == column(run, "steps")


def test_turned_on_at_a_resume_it_has_the_whole_run():
    run = tiny_run()
    assert not list(run.path.glob("*tfevents*"))
    surefoot.resume(run, iterations=3, tensorboard=True, quiet=True)
    assert [event.step for event in scalars(run)["update/kl"]] == column(run, "steps")


def test_a_missing_extra_is_refused_and_nothing_is_written(monkeypatch):
    run = tiny_run(out="old")
    before = contents(run)
    monkeypatch.setitem(sys.modules, "tensorboardX.proto.event_pb2", None)
    result = cli("train", "CartPole-v1", "--tensorboard", "--iterations", 1, "--out", "new", *QUICK_FLAGS)
    assert result.code == 2 and 'pip install "tensorboardx>=' in result.err.lower()
    with pytest.raises(ConfigError, match="tensorboard"):
        surefoot.resume(run, iterations=3, tensorboard=True, quiet=True)
    assert not Path("new").exists() and contents(run) == before


def test_a_run_that_fails_at_once_leaves_no_events():
    with pytest.raises(EnvError, match="gearbox"):
        tiny_run(Faulty, env_kwargs={"fault": "raise"}, out="run", tensorboard=True)
    assert not Path("run").exists()
