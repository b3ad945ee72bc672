"""Running and timing Surefoot and its peers, each as a process of its own."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import tasks

import surefoot
from surefoot.config.files import to_yaml
from surefoot.errors import BOX2D
from surefoot.machine import usable_cores

HERE = Path(__file__).parent
PEERS = ["stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "sbx-rl==0.28.0", "ale-py", "opencv-python-headless"]


def install(folder, *requirements):
    """The interpreter of a virtual environment with these requirements, which is made if it is not there."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements], check=True
    )
    return python


def with_box2d(python):
    """`python`, once Box2D is built in its virtual environment."""
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(BOX2D, shell=True, env=os.environ | {"PATH": path, "PIP_QUIET": "1"}, check=True)
    return python


def row(*cells):
    """Print a row of a table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def note(text):
    """Say how one run went, as it ends."""
    print(text, file=sys.stderr, flush=True)


def family_bytes(pid):
    """The resident memory of a process and of all that it started; 0 if one of them has just ended."""
    with contextlib.suppress(psutil.Error):
        family = [parent := psutil.Process(pid), *parent.children(recursive=True)]
        return sum(member.memory_info().rss for member in family)
    return 0


@dataclass
class Trained:
    """One `surefoot train`, timed from outside."""

    run: surefoot.Run
    seconds: float
    peak_bytes: int

    @property
    def rate(self):
        """Steps a second, after the first iteration."""
        first, *_, last = self.run.metrics
        return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])

    @property
    def training_rate(self):
        """The same without the time of evaluations."""
        first, *rows = self.run.metrics
        steps = rows[-1]["steps"] - first["steps"]
        return steps / (steps / self.rate - sum(row["eval_seconds"] for row in rows))


@dataclass
class Bench:
    """A scratch folder with a compile cache of its own, and the peers' interpreter."""

    peers: Path | None = None
    folder: Path = field(default_factory=lambda: Path(tempfile.mkdtemp(prefix="surefoot-benchmark-")))
    _numbers: itertools.count = field(default_factory=itertools.count)

    def train(self, env, *, python=sys.executable, cold=False, watch_memory=False, preset=None, **settings):
        """Run `surefoot train` with these settings. `env` is an id, or a name in tasks.py."""
        out = self.folder / f"run-{next(self._numbers)}"
        reference = f"{HERE / 'tasks.py'}:{env}" if hasattr(tasks, env or "") else env
        command = [python, "-m", "surefoot", "train", *filter(None, [reference]), "--quiet", "--out", out]
        if preset:
            command += ["--preset", preset]
        if settings:
            out.with_suffix(".yaml").write_text(to_yaml(settings))
            command += ["--config", out.with_suffix(".yaml")]
        cache = self.folder / (f"cache-{out.name}" if cold else "cache")
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, env=os.environ | {"SUREFOOT_CACHE": str(cache)})
        while watch_memory and process.poll() is None:
            peak = max(peak, family_bytes(process.pid))
            time.sleep(0.2)
        if process.wait():
            raise RuntimeError(f"{command} failed")
        return Trained(surefoot.Run(out), time.perf_counter() - started, peak)

    def peer(self, library, algorithm, env, copies, steps, settings, seed=1, threads=1, **more):
        """Run a job of peer.py."""
        self.peers = self.peers or with_box2d(install(HERE / ".venv-peers", *PEERS))
        job = {"library": library, "algorithm": algorithm, "env": env, "copies": copies, "steps": steps}
        job |= {"settings": settings, "seed": seed, "threads": threads, **more}
        done = subprocess.run([self.peers, HERE / "peer.py", json.dumps(job)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        result = json.loads(done.stdout.splitlines()[-1])
        note(f"{library} {algorithm} on {env}, seed {seed}, {threads} threads: {result}")
        return result

    def fastest_peer(self, *arguments, **more):
        """A peer's best steps/s, and the number of threads that gave it."""
        counts = sorted({1, usable_cores()})
        return max((self.peer(*arguments, threads=threads, **more)["rate"], threads) for threads in counts)


def fresh_score(agent, env, episodes=100):
    """The mean return of greedy episodes on plain Gymnasium environments, through `Agent.act` alone."""
    envs = [tasks.make(env) for _ in range(episodes)]
    starts = [each.reset(seed=10**6 + index) for index, each in enumerate(envs)]
    observations, infos = np.stack([start[0] for start in starts]), [start[1] for start in starts]
    live, total = set(range(episodes)), 0.0
    agent.reset()
    while live:
        masks = np.stack([info["action_mask"] for info in infos]) if "action_mask" in infos[0] else None
        actions = agent.act(observations, mask=masks)
        for index in list(live):
            observations[index], reward, terminated, truncated, infos[index] = envs[index].step(actions[index])
            total += reward
            if terminated or truncated:
                live.remove(index)
    return total / episodes
