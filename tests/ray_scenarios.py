"""What test_ray.py runs in a sandbox. Ray is slow to start, so each scenario checks much."""

import ipaddress
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from envs_own import Walk
from helpers import TINY, tiny_run

import surefoot
from surefoot.cluster import copies
from surefoot.cluster.connection import connected
from surefoot.cluster.parcel import Parcel
from surefoot.errors import EnvError
from surefoot.studies.pool import run_tasks
from surefoot.studies.trials import resumed_after

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

PROJECT = {
    "task.py": "from gears.box import Gearbox\n\ndef make(index, **keywords):\n    return Gearbox(index, **keywords)",
    "gears/__init__.py": "",
    "gears/pay.txt": "3",
    "gears/box.py": """
import os, pathlib, signal, sys, time
from envs_own import Walk

class Gearbox(Walk):
    def __init__(self, index, marks=None):
        super().__init__(float(pathlib.Path(__file__).with_name("pay.txt").read_text()), index=index)
        self.marks = marks and pathlib.Path(marks)

    def step(self, action):
        if self.marks and self.steps == 40 and not (self.marks / "lost").exists():  # a trial's actor is its parent
            while not list(self.marks.glob("study/*/*/latest.safetensors")):
                time.sleep(0.05)
            (self.marks / "lost").touch()
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)
        return super().step(action)

    def where(self):
        return self.index, sys.modules["ray"].get_runtime_context().get_node_id()

    def jam(self):
        raise RuntimeError("the gearbox broke")
""",
}


class Task(NamedTuple):
    lasts: bool
    folder: Path


def note_interruption(task):
    task.folder.mkdir()
    try:
        while task.lasts:
            Path(os.environ["TMPDIR"], "begun").touch()
            time.sleep(0.05)
        while not Path(os.environ["TMPDIR"], "begun").exists():
            time.sleep(0.05)
        return os.getpid()
    finally:
        (task.folder / "saved").write_text(str(task.folder))


def a_private_ray():
    """It stays on loopback. Ctrl-C saves a run and the trials under way, and nothing is left running."""

    def inspect_and_interrupt(iteration):
        listening = [each.laddr.ip for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
        assert len(listening) > 3 and all(ipaddress.ip_address(ip.split(":ffff:")[-1]).is_loopback for ip in listening)
        commands = [" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])]
        assert any("gcs_server" in line for line in commands) and not any("UsageStats" in line for line in commands)
        os.killpg(0, signal.SIGINT)

    os.setpgid(0, 0)
    with connected("local"):
        with pytest.raises(KeyboardInterrupt):
            tiny_run(lambda: Walk(), ray="local", ray_actors=1, callback=inspect_and_interrupt, out="run")
        assert Path("run/latest.safetensors").exists()

        tasks = [Task(lasts, Path(f"trial-{number}").absolute()) for number, lasts in enumerate([False, True, False])]
        results = run_tasks(note_interruption, tasks, jobs=2, ray="local")
        (_, process), (third, its_process) = next(results), next(results)
        assert (third, its_process) == (tasks[2], process) and psutil.pid_exists(process)
        results.close()
        assert all((task.folder / "saved").read_text() != str(task.folder) for task in tasks)
    assert not psutil.wait_procs(others(), timeout=20)[1]


def others():
    """The living processes of the sandbox, apart from this one and its shell."""
    living = [each for each in psutil.process_iter(["status"]) if each.info["status"] != psutil.STATUS_ZOMBIE]
    return [each for each in living if each.pid not in (1, os.getpid())]


def a_cluster_that_loses_a_node():
    """The nodes never see the project's files. Runs and trials outlive their actors, and not their own errors."""
    import sandbox

    pack = Parcel.pack

    def pack_and_remove(sources):
        packed = pack(sources)
        shutil.rmtree("project")
        return packed

    def write_project():
        for name, text in PROJECT.items():
            Path("project", name).parent.mkdir(parents=True, exist_ok=True)
            Path("project", name).write_text(text)

    places, alerts = [], []
    Parcel.pack, copies.alert = pack_and_remove, alerts.append
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200, "health_check_failure_threshold": 3}
    with sandbox.two_nodes(**quick) as (address, kill):

        def follow(iteration):
            places.append(iteration.call("where"))
            if len(places) == 1:
                kill()
            if iteration.metrics["steps"] == 150:
                with pytest.raises(EnvError, match=r"(?s)copy \d failed in jam.*the gearbox broke"):
                    iteration.call("jam")

        write_project()
        run = tiny_run("project/task.py:make", ray=address, steps=150, score_episodes=4, callback=follow)
        assert [[index for index, _ in each] for each in places] == [[0, 1, 2, 3]] * len(places)
        assert [len({node for _, node in each}) for each in (places[0], places[-1])] == [2, 1]
        assert run.steps == 150 and run.score >= 9 and len(alerts) == 1

        write_project()
        settings = TINY | {"steps": 200, "eval_episodes": 1, "score_episodes": 1, "checkpoint_seconds": 0}
        settings |= {"env_kwargs": {"marks": str(Path.cwd())}, "ray": address, "jobs": 1, "out": "study"}
        study = surefoot.compare("project/task.py:make", vary={"clip": [0.1, 0.3]}, seeds=1, quiet=True, **settings)
        first, second = (trials[0].run for trials in study.trials.values())
        assert (
            (first.steps, second.steps) == (200, 200) and resumed_after(first.path) and not resumed_after(second.path)
        )
        assert str(Path("project/task.py").absolute()) in (second.path / "config.yaml").read_text()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
