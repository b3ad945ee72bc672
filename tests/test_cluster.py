"""Rollouts in shares, and what guards and carries them. No Ray is started here; test_ray.py does that."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import cloudpickle
import jax
import numpy as np
import pytest
from envs_own import Gates, Walk
from helpers import TINY, tiny_run
from shell import cli, column, tensors

import surefoot
from surefoot import references
from surefoot.config.layers import Request
from surefoot.envs.source import Source
from surefoot.errors import ConfigError, EnvError, UntrustedError
from surefoot.policy.network import Network
from surefoot.policy.player import Policy
from surefoot.studies import mirror
from surefoot.training.collect import Collector
from surefoot.training.setup import prepare
from surefoot.training.view import View

pytest.importorskip("ray")

from surefoot.cluster import copies, parcel
from surefoot.cluster.actors import LostError
from surefoot.cluster.collect import RemoteCollector
from surefoot.studies import ray_pool

ADDRESS = "127.0.0.1:6379"


class ActorHere:
    """Keeps its object in this process."""

    node = "here"

    def __init__(self, held):
        self.held, self.asked = held, []

    def tell(self, method, *arguments):
        self.result = getattr(self.held, method)(*arguments)

    def ask(self, method, *arguments):
        self.asked.append(method)
        self.tell(method, *arguments)

    def answer(self):
        return vars(self).pop("result")


class CrewHere:
    def __init__(self):
        self.actors, self.contacted = {}, []

    def hire(self, number, maker):
        self.actors[number] = ActorHere(maker())
        return self.actors[number]

    def ready(self):
        return [number for number, actor in self.actors.items() if hasattr(actor, "result")]

    busy = property(ready)

    def close(self):
        for actor in self.actors.values():
            actor.held.close()


@pytest.fixture(autouse=True)
def crew(monkeypatch):
    """Stands in for Ray, and notes the addresses that would have been contacted."""
    crew = CrewHere()
    monkeypatch.setattr(copies, "connected", lambda address: contextlib.nullcontext(crew.contacted.append(address)))
    monkeypatch.setattr(copies, "Crew", lambda sources: crew)
    monkeypatch.setattr(copies, "total_cores", lambda: 2)
    return crew


def test_a_run_in_shares_equals_a_local_one_and_asks_each_actor_once_an_iteration(crew):
    shared, whole = tiny_run(Walk, ray="local"), tiny_run(Walk)
    assert [actor.asked for actor in crew.actors.values()] == [["collect"] * 2] * 2
    assert shared.episodes == whole.episodes and len(whole.episodes) >= 8
    for name, tensor in tensors(whole).items():
        np.testing.assert_allclose(tensors(shared)[name], tensor, atol=1e-4, err_msg=name)


def test_shares_that_hold_actions_count_real_steps():
    shared, whole = (tiny_run(Walk, action_repeat=3, ray=ray) for ray in ("local", None))
    assert column(shared, "steps") == column(whole, "steps") and whole.summary["steps"] > 2 * 4 * 16
    assert sorted(e["length"] for e in shared.episodes) == sorted(e["length"] for e in whole.episodes)


@pytest.mark.parametrize("whole_episodes", [False, True])
def test_shares_join_into_the_rollout_of_one_collector_with_masks_and_memory(whole_episodes):
    settings = TINY | {"env": Gates, "memory": "gru", "memory_size": 4, "whole_episodes": whole_episodes}
    results = []
    for ray, kind in ((None, Collector), ("local", RemoteCollector)):
        with prepare(Request(settings | {"ray": ray}, []), View(), None, 0.0) as setup:
            network = Network.create(setup.config, setup.facts)
            policy = Policy(network.initialize(np.random.default_rng(0), 0.0), None, None)
            collector = kind(setup.training, network, setup.config)
            steps = collector.collect(policy, 0, 0, np.inf)[2]
            rollout, *rest = collector.collect(policy, 1, steps, np.inf)
            rows = jax.tree.leaves(rollout._replace(memory=None))
            learned = [*(array[:16][rollout.valid] for array in rows), *rollout.memory.values()]
            results.append((learned, rest, collector.saturation(rollout)))
    assert results[0][1:] == results[1][1:]
    for local, joined in zip(results[0][0], results[1][0], strict=True):
        np.testing.assert_allclose(joined, local, atol=1e-5)


@pytest.mark.parametrize(("lost", "hired"), [({1, 2, 4, 5}, 5), ({1, 2, 3}, 3)])
def test_an_actor_is_replaced_until_it_dies_three_times_in_a_row(crew, monkeypatch, lost, hired):
    answer, answering = ActorHere.answer, []

    def unreliable(actor):
        answering.append(actor)
        result = answer(actor)
        if len(answering) in lost:
            raise LostError("the node went away")
        return result

    monkeypatch.setattr(ActorHere, "answer", unreliable)
    with pytest.raises(EnvError, match=r"(?s)3 times.*went away") if 3 in lost else contextlib.nullcontext():
        assert tiny_run(Walk, ray="local", ray_actors=1, steps=100).steps == 100
    assert len(set(answering)) == hired


@pytest.mark.parametrize("steps", [1, 63, 101])
def test_the_budget_is_exact_over_unequal_shares(steps):
    made = []
    run = tiny_run(lambda: made.append(Walk()) or made[-1], ray="local", ray_actors=3, steps=steps)
    assert run.steps == sum(env.steps for env in made) == steps


def test_borrowed_copies_score_as_local_ones_do_and_are_all_seeded_anew(crew):
    seeds = []

    class Noting(Walk):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else [seed])
            return super().reset(seed=seed)

    settings = {"eval_every": 1, "eval_episodes": 5, "score_episodes": 7, "iterations": 3}
    shared = tiny_run(Noting, ray="local", **settings)
    assert len(set(seeds[-34:])) == 3 * 4 + 3 * 5 + 7 and "play" in crew.actors[1].asked
    whole = tiny_run(Noting, **settings)
    assert (shared.score, column(shared, "eval_return")) == (whole.score, column(whole, "eval_return"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray": "ray://head:10001"}, "host:port"),
        ({"ray": "head:99999"}, "host:port"),
        ({"ray_actors": 2}, "it needs ray"),
        ({"ray": "local", "ray_actors": 5}, "more than num_envs=4"),
        ({"ray": "local", "backend": "envpool"}, "Leave out backend=envpool"),
        ({"ray": "local", "env": Walk(), "num_envs": 1}, "Pass a function"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_starts(crew, settings, message):
    with pytest.raises(ConfigError, match=message):
        tiny_run(**settings)
    assert not crew.contacted


def test_a_study_refuses_what_contradicts_ray():
    study = functools.partial(surefoot.compare, "CartPole-v1", ray="local", steps=64, quiet=True, **TINY)
    with pytest.raises(ConfigError, match="Leave out one"):
        study(jobs=0)
    with pytest.raises(ConfigError, match="takes jobs"):
        study(ray_actors=2)


def test_a_node_that_cannot_take_trials_stops_the_study_and_fails_no_trial(crew, monkeypatch):
    monkeypatch.setattr(ray_pool, "Crew", lambda sources: crew)
    monkeypatch.setattr(ray_pool, "Job", mock.Mock())
    monkeypatch.setattr(ActorHere, "answer", mock.Mock(side_effect=ConfigError("A node has Surefoot 0.0.")))
    actors = ray_pool.Actors(abs, [])
    actors.start(0, -1)
    with pytest.raises(ConfigError, match="A node has Surefoot"):
        actors.finished()


def test_a_runs_cluster_is_contacted_only_when_it_is_named_again(crew):
    run = tiny_run(ray=ADDRESS, out="run")
    crew.contacted.clear()
    with pytest.raises(UntrustedError, match=ADDRESS):
        surefoot.resume(run, iterations=3)
    Path("copy.yaml").write_text(Path("run/config.yaml").read_text())
    Path("run/config.yaml").write_text(f"env: CartPole-v1\nray: {ADDRESS}")
    for file in ("copy.yaml", "run/config.yaml"):
        for command in ("train", "compare"):
            assert f"--ray {ADDRESS}" in cli(command, "--config", file).err
    surefoot.evaluate(run, episodes=1)
    tiny_run(start_from=run.path)
    assert not crew.contacted
    assert surefoot.resume(run, iterations=3, ray=ADDRESS, quiet=True).summary["iterations"] == 3
    assert cli("resume", run.path, "--iterations", 4, "--ray", "none").code == 0
    assert crew.contacted == [ADDRESS]


def test_a_users_own_file_may_name_a_cluster(crew):
    Path("mine.yaml").write_text(f"ray: {ADDRESS}")
    tiny_run(config="mine.yaml")
    assert crew.contacted == [ADDRESS]


def test_a_parcel_replaces_a_nodes_stale_files_and_leaves_large_packages_behind(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(references, "named_files", {})
    monkeypatch.setattr(parcel, "MAX_PACKAGE_BYTES", 2**19)
    Path("parcel_large").mkdir()
    Path("parcel_large/__init__.py").write_text("#" * 2**20)
    Path("parcel_neighbor.py").write_text("VALUE = 'new'")
    Path("task.py").write_text("import parcel_large\nfrom parcel_neighbor import VALUE")
    with pytest.warns(UserWarning, match="parcel_large is over"):
        packed = parcel.Parcel.pack([Source("task.py:make")])
    del sys.modules["parcel_large"], sys.modules["parcel_neighbor"]
    assert set(packed.folders[str(Path.cwd())]) == {"task.py", "parcel_neighbor.py"}
    assert not any("site-packages" in folder for folder in packed.folders)

    Path("parcel_neighbor.py").write_text("VALUE = 'old'")
    program = """
import pathlib, pickle, sys
from surefoot import references
pickle.load(sys.stdin.buffer).unpack(pathlib.Path("scratch").absolute())
print(references.import_home("task.py").VALUE, references.anchor("task.py:make"))
"""
    node = subprocess.run([sys.executable, "-c", program], input=cloudpickle.dumps(packed), stdout=subprocess.PIPE)
    assert node.stdout.decode().strip() == f"new {Path.cwd()}{os.sep}task.py:make"


def test_a_folder_that_is_half_copied_back_does_not_pass_for_finished(monkeypatch):
    run, written = tiny_run(), []
    files = mirror.read_folder(run.path)
    mirror.write_folder(Path("back"), files | {"stale.safetensors": b""})
    Path("back/notes.txt").write_text("mine")

    def note(path, content):
        written.append((path.name, Path("back/summary.json").exists()))

    monkeypatch.setattr(mirror, "write_atomically", note)
    mirror.write_folder(Path("back"), files)
    names, finished = zip(*written, strict=True)
    assert not any(finished) and not Path("back/stale.safetensors").exists() and Path("back/notes.txt").exists()
    assert names.index("metrics.jsonl") < names.index("latest.safetensors") < names.index("summary.json")
