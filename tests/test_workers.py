import contextlib
import functools
import itertools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
from envs_own import Faulty, Gates, Launcher, Spot, Walk, altered
from envs_tools import collect, open_batch, walk
from helpers import tiny_run

import surefoot
from surefoot.envs.cost import StepCost, time_steps
from surefoot.envs.fleet import Fleet, choose_workers
from surefoot.envs.probe import inspect_env
from surefoot.envs.source import Source
from surefoot.envs.workers import WorkerPool
from surefoot.errors import ConfigError, EnvError
from surefoot.machine import queued_seconds, usable_cores

WITH_TESTS = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}


def descendants():
    return set(psutil.Process().children(recursive=True))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = descendants()
    yield
    assert descendants() <= before


@pytest.mark.parametrize(("env", "workers"), [(Walk, 3), (Gates, 2)])
def test_workers_give_the_same_rollouts_as_this_process(env, workers):
    with open_batch(env) as here:
        expected = collect(here, rollouts=2)
    with open_batch(env, workers=workers) as there:
        np.testing.assert_equal(collect(there, rollouts=2), expected)


def test_a_worker_that_is_slow_to_start_still_gets_its_seeds():
    def slow():
        time.sleep(0.1)
        return Walk()

    with open_batch(Walk, 2) as here, open_batch(slow, 2, workers=1) as there:
        np.testing.assert_equal(walk(there), walk(here))


def test_calls_reach_each_copy_in_order_in_workers_that_have_no_jax():
    with open_batch(lambda index: Walk(index=index), 5, workers=2) as batch:
        reports = batch.call("report")
        with pytest.raises(EnvError, match=r"(?s)copy 0 failed in repair\(\).*no attribute 'repair'"):
            batch.call("repair")
    assert [report["index"] for report in reports] == [0, 1, 2, 3, 4]
    assert len({report["pid"] for report in reports} - {os.getpid()}) == 2
    assert not any(report["jax"] for report in reports)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)copy 1 failed in step\(\).*envs_own.py.*RuntimeError: the gearbox broke"),
        ("die", "exit code 7"),
        ("hang", "hung.*step_timeout"),
    ],
)
def test_a_failing_worker_is_an_error_that_says_why(fault, message):
    timeout = 1 if fault == "hang" else None
    with pytest.raises(EnvError, match=message), open_batch(faulty(fault), 2, 1, step_timeout=timeout) as batch:
        walk(batch)


def test_the_very_first_reset_has_the_time_limit_too():
    class Stuck(Walk):
        def reset(self, **_):
            time.sleep(120)

    with pytest.raises(EnvError, match="hung"):
        tiny_run(Stuck, workers=1, step_timeout=0.2)


def test_an_eval_env_that_is_a_vector_steps_itself_beside_workers():
    def vector():
        return gym.vector.SyncVectorEnv([lambda: Walk(pay=7, length=2)] * 4)

    assert tiny_run(Walk, workers=1, eval_env=vector, score_episodes=3).score == 14


def faulty(fault, **options):
    return functools.partial(Faulty, fault, **options)


@pytest.mark.parametrize("fault", ["raise", "die", "hang"])
def test_a_restart_leaves_out_the_broken_episode(fault, tmp_path):
    env, timeout = faulty(fault, after=3, once=tmp_path / "failed"), 1 if fault == "hang" else None
    with (
        pytest.warns(UserWarning, match="Restarting a worker"),
        open_batch(env, workers=2, restarts=1, step_timeout=timeout) as batch,
    ):
        (broken, episodes, _), (later, _, _) = collect(batch, rollouts=2)
    assert broken.reward.max() == 100 and broken.reward[broken.valid].max() == 1
    assert all(episode.total == episode.length for episode in episodes)
    assert broken.valid[0].all() and later.valid.any(axis=0).all()


def test_restarts_are_bounded():
    with (
        pytest.warns(UserWarning, match="Restarting a worker") as restarts,
        pytest.raises(EnvError, match="gearbox"),
        open_batch(faulty("raise"), 2, workers=1, restarts=2) as batch,
    ):
        walk(batch)
    assert len(restarts) == 2


@pytest.mark.parametrize(
    ("fault", "workers", "problem"), [("observation", 0, "observation holds nan"), ("reward", 1, "reward is -inf")]
)
def test_nan_stops_the_run_and_the_last_good_checkpoint_stays(fault, workers, problem):
    with pytest.raises(EnvError, match=f"copy 1, step 2 of its episode: .*{problem}"):
        tiny_run(faulty(fault, after=30), iterations=9, workers=workers, out="run")
    weights = surefoot.load("run", checkpoint="latest").policy.weights
    assert all(np.isfinite(array).all() for array in weights.values())


def test_this_process_can_take_a_share_and_the_rollout_stays_the_same():
    source, seen = Source("CartPole-v1"), []
    facts, before = inspect_env(source.make()), descendants()  # multiprocessing keeps a tracker once a test has used it
    for own_share in (False, True):
        with contextlib.closing(WorkerPool(2, own_share=own_share)) as pool:
            assert len(descendants() - before) == 2 - own_share
            batch = pool.open(source, facts, range(5))
            steps = itertools.islice(batch.random_walk(seed=0), 60)
            seen.append([batch.buffers.observation["numbers"].copy() for _ in steps])
            assert len(batch.call("__repr__")) == 5
    np.testing.assert_array_equal(*seen)


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_nothing_outlives_a_killed_parent(tmp_path):
    """One worker hangs in a step, the other waits for its next, and each has started a program."""
    script = """
from envs_own import Launcher
from surefoot.envs.fleet import Fleet
from surefoot.envs.source import Source
with Fleet(Source(Launcher, {"fault": "hang", "once": "hanging"}), 2, 2) as fleet:
    for _ in fleet.open(range(2)).random_walk(0):
        pass
"""
    with subprocess.Popen([sys.executable, "-c", script], env=WITH_TESTS) as parent:
        try:
            assert eventually((tmp_path / "hanging").exists)
            family = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert len(family) >= 4
    assert eventually(lambda: not any(map(is_alive, family)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_programs_that_a_dead_worker_started_end_with_it():
    before = descendants()
    with pytest.raises(EnvError, match="exit code"), open_batch(functools.partial(Launcher, "die"), 2, 1) as batch:
        batch.call("report")
        family = descendants() - before
        walk(batch)
    assert len(family) >= 3
    assert eventually(lambda: not any(map(is_alive, family)))


def test_a_script_with_no_guard_sends_its_own_classes_and_ids_to_workers(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
import gymnasium as gym
import envs_own
from helpers import tiny_run

print("started")
os.register_at_fork(before=lambda: print("forked")) if hasattr(os, "fork") else None

class Mine(envs_own.Walk):
    pass

gym.register("Mine-v0", "__main__:Mine", kwargs={"pay": 3})
for env in (lambda: Mine(pay=2), "Mine"):
    episode = tiny_run(env, workers=1).episodes[0]
    print(episode["return"] / episode["length"])
""")
    result = subprocess.run([sys.executable, "script.py"], env=WITH_TESTS, capture_output=True, text=True, timeout=240)
    assert result.stdout.split() == ["started", "2.0", "3.0"], result.stderr


def test_a_factory_that_cannot_be_sent_stays_in_this_process_unless_workers_are_needed():
    lock = threading.Lock()

    def make():
        with lock:
            return Walk()

    with open_batch(make, workers="auto") as batch:
        assert batch.call("report")[0]["pid"] == os.getpid()
    for settings in ({"workers": 2}, {"workers": "auto", "restarts": 1}):
        with pytest.raises(ConfigError, match="cannot be sent to a worker"):
            tiny_run(make, **settings)
    with pytest.raises(ConfigError, match="need worker processes"):
        tiny_run(Walk, workers=0, step_timeout=1)


def test_a_simulator_that_waits_gets_a_worker_for_each_copy_and_a_cheap_one_gets_none(monkeypatch):
    monkeypatch.setattr("surefoot.envs.fleet.usable_cores", lambda: 1)
    for env, place in [(Walk, "this process"), (altered(lambda *result: time.sleep(0.02) or result), "3 worker")]:
        with Fleet(Source(env), 3) as fleet:
            fleet.start_workers(3)
            assert place in fleet.describe()


def test_a_short_job_starts_no_workers():
    with Fleet(Source("CartPole-v1"), 32) as fleet:
        fleet.cost = StepCost(1e-4, 0)
        fleet.start_workers(32, episodes=10)
        assert "worker" not in fleet.describe()


def test_waiting_for_a_core_on_a_busy_machine_is_not_taken_for_a_simulator_that_waits(monkeypatch):
    spent, statistics = {"running": 0, "queued": 0}, Path("schedstat")

    def crowded(*result):
        spent.update(running=spent["running"] + 10**7, queued=spent["queued"] + 3 * 10**7)
        statistics.write_text("{running} {queued} 1\n".format(**spent))
        return result

    clocks = SimpleNamespace(
        process_time=lambda: spent["running"] / 1e9, perf_counter=lambda: sum(spent.values()) / 1e9
    )
    monkeypatch.setattr("surefoot.envs.cost.time", clocks)
    monkeypatch.setattr("surefoot.envs.cost.queued_seconds", lambda: queued_seconds(statistics))
    env = altered(crowded)()
    assert time_steps(env, inspect_env(env)) == pytest.approx((0.01, 0.01))


@pytest.mark.parametrize(
    ("steps", "reset", "mean"),
    [([0] * 9 + [0.002], 0, 0.0002), ([0], 0.01, 0.001), ([9] + [0] * 999, 0, 0)],
    ids=["rare slow steps", "slow resets", "one pause"],
)
def test_the_cost_of_a_step_is_a_mean_that_counts_resets(steps, reset, mean, monkeypatch):
    waits, clock = itertools.cycle(steps), SimpleNamespace(now=0, process_time=lambda: 0)
    clock.perf_counter = lambda: clock.now

    class Uneven(Walk):
        def observe(self, action):
            clock.now += next(waits) if self.t else reset
            return super().observe(action)

    monkeypatch.setattr("surefoot.envs.cost.time", clock)
    monkeypatch.setattr("surefoot.envs.cost.queued_seconds", lambda: 0)
    env = Uneven(length=10)
    assert time_steps(env, inspect_env(env)) == pytest.approx((mean, 0), rel=0.15, abs=1e-8)


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "copies", "cores", "workers"),
    [
        (1e-6, 1e-6, 32, 8, 0),  # too little work to hand over
        (1e-3, 1e-3, 32, 8, 8),
        (1e-3, 1e-3, 32, 1, 0),
        (1e-3, 1e-3, 1, 8, 0),
        (1e-3, 1e-3, 4, 3, 2),  # with three, one would still step two copies
        (5e-3, 5e-5, 4, 1, 4),  # a simulator that waits needs no core
        (5e-3, 0, 4096, 2, 64),
    ],
)
def test_choose_workers(seconds, cpu_seconds, copies, cores, workers):
    assert choose_workers(StepCost(seconds, cpu_seconds), copies, cores) == workers


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "900000 100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_usable_cores_follow_affinity_and_the_container(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(("env", "settings"), [(Gates, {"memory": "gru", "history": 2}), (Spot, {})])
def test_a_worker_does_not_wait_for_a_slow_one_and_the_rollouts_stay_the_same(env, settings, tmp_path):
    class Relay(env):
        """Copy 0 cannot finish its first step until copy 1 has begun its third."""

        def __init__(self, index):
            super().__init__()
            self.number, self.taken = index, 0

        def step(self, action):
            self.taken += 1
            (tmp_path / f"{self.number}-{self.taken}").touch()
            assert self.number or eventually((tmp_path / "1-3").exists)
            return super().step(action)

    with open_batch(env) as here, open_batch(Relay, workers=2) as there:
        np.testing.assert_equal(collect(there, 2, limit=90, **settings), collect(here, 2, limit=90, **settings))
