"""Every feature on very small and very large inputs: its time and peak memory, beside a limit to compare with.

    python benchmarks/extremes.py                      # the table of docs/extremes.md
    python benchmarks/extremes.py copies-4096 rgb      # some cases
    python benchmarks/extremes.py rgb --only train eval --folder kept

Each row is a process of its own. A `surefoot …` row is the whole command; the others are the Python call, in a fork
that has imported the package. Programs are compiled when a case first needs them, unless `--folder` has them already.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tasks
from harness import HERE, family_bytes, row

import surefoot
from surefoot.machine import usable_cores

ENV = f"{HERE / 'tasks.py'}:Sized"
ON_A_POLICY = ("train", "check", "eval", "record", "imitate", "export", "act")
COMMANDS = ("check", "train", "resume", "eval", "record", "imitate", "export", "doctor", "report")


@dataclass
class Case:
    """A size of `tasks.Sized`, the features that it strains, and how much each is asked to do."""

    features: tuple[str, ...]
    env_kwargs: dict = field(default_factory=dict)
    steps: int = 20_000
    settings: dict = field(default_factory=dict)
    episodes: int = 100  # to evaluate
    recorded: int = 20
    runs: int = 1  # in a report


CASES = {
    "small": Case((*(f"surefoot {name}" for name in COMMANDS), "act")),
    "copies-1": Case(("train", "eval"), settings={"num_envs": 1}),
    "copies-4096": Case(("train", "resume", "eval"), {"length": 1000}, 200_000, {"num_envs": 4096}),
    "numbers-10000": Case(ON_A_POLICY, {"shape": [10_000]}, 4000, recorded=10),
    "options-1000": Case(("train", "eval", "export", "act"), {"actions": 1000}, 10_000),
    "continuous-2": Case(("train", "act"), {"kind": "continuous"}),
    "continuous-1000": Case(
        ("train", "check", "eval", "record", "export", "act"), {"kind": "continuous", "actions": 1000}, 10_000
    ),
    "switches-1000": Case(("train", "check", "act"), {"kind": "switches", "actions": 1000}, 10_000),
    "rgb": Case(ON_A_POLICY, {"shape": [64, 64, 3]}, 4000, recorded=10),
    "length-1": Case(("train", "eval", "record", "doctor"), {"length": 1}, 100_000, episodes=10_000, recorded=10_000),
    "length-10000": Case(("train", "eval", "record"), {"length": 10_000}, recorded=10),
    "computes-10ms": Case(("train",), {"seconds": 0.01, "length": 10}, 1500),
    "waits-10ms": Case(("train", "record"), {"seconds": 0.01, "waits": True, "length": 20}, 4000),
    "computes-unevenly": Case(("train",), {"seconds": 1e-4, "slow_every": 20, "length": 20}, 10_000),
    "waits-unevenly": Case(("train",), {"seconds": 2e-4, "slow_every": 20, "waits": True, "length": 20}, 10_000),
    "resets-slowly": Case(("train",), {"reset_seconds": 0.01, "length": 20}, 10_000),
    "runs-100": Case(("report",), runs=100),
    "episodes-1000000": Case(("doctor", "report")),
    "demonstrations-1000000": Case(("imitate",), {"length": 1000}),
}
_LOGGED = {"runs-100": (1000, 10), "episodes-1000000": (1000, 1000)}  # iterations, and episodes in each


class Features:
    """Each method uses one feature, and returns what the job was and a function that measures its limit."""

    def __init__(self, name, folder, by_command):
        self.case, self.folder, self.by_command = CASES[name], folder, by_command
        self.run, self.demonstrations = folder / "run", folder / "demonstrations.npz"

    def _use(self, command, *arguments, **settings):
        if not self.by_command:
            return getattr(surefoot, "evaluate" if command == "eval" else command)(*arguments, **settings)
        line = [sys.executable, "-m", "surefoot", command, *arguments]
        for name, value in settings.items():
            text = value if isinstance(value, str | Path) else json.dumps(value)
            line += [f"--{name.replace('_', '-')}", *[text] * (value is not True)]
        return subprocess.run(line, check=True)

    def _stepping(self, steps, copies=32):
        """The bare environment's time for these steps, if no core, or for one that waits no copy, were ever idle."""
        kwargs = self.case.env_kwargs
        env, count, started = tasks.Sized(**kwargs), 0, time.perf_counter()
        action = env.action_space.sample()
        while time.perf_counter() < started + 0.02 and not env.seconds and not env.reset_seconds:
            count += 1
            if count == 1 or env.step(action)[2]:
                env.reset()
        spent = env.seconds * (1 + 99 / env.slow_every if env.slow_every else 1) + env.reset_seconds / env.length
        each = spent or (time.perf_counter() - started) / count
        return steps * each / (copies if kwargs.get("waits") else min(copies, usable_cores()))

    def _reading(self):
        """The time that `json` and `numpy.loadtxt` take to read the logs."""
        started = time.perf_counter()
        for log in self.folder.glob("run*/metrics.jsonl"):
            json.loads(f"[{','.join(log.read_text().splitlines())}]")
            np.loadtxt(log.with_name("episodes.csv"), delimiter=",", skiprows=1)
        return time.perf_counter() - started

    def check(self):
        self._use("check", ENV, env_kwargs=self.case.env_kwargs)
        return "5,000 steps", lambda: self._stepping(5000, 1)

    def train(self):
        case = self.case
        self._use("train", ENV, env_kwargs=case.env_kwargs, steps=case.steps, out=self.run, **case.settings)
        return self._trained(case.steps, 0)

    def resume(self):
        first = len(surefoot.Run(self.run).metrics)
        self._use("resume", self.run, steps=surefoot.Run(self.run).steps + self.case.steps, trust=True)
        return self._trained(self.case.steps, first)

    def _trained(self, steps, first):
        run = surefoot.Run(self.run)
        rows = run.metrics[first:]
        judging = sum(row["eval_seconds"] for row in rows) + run.seconds - rows[-1]["seconds"]
        pace = (rows[-1]["steps"] - rows[0]["steps"]) / sum(
            r["collect_seconds"] + r["update_seconds"] for r in rows[1:]
        )
        job = f"{steps:,} steps at {pace:,.0f} a second; {judging:.1f} s to evaluate and score"
        return job, lambda: self._stepping(steps, self.case.settings.get("num_envs", 32))

    def _steps_of(self, episodes):
        return episodes * self.case.env_kwargs.get("length", 100)

    def eval(self):
        self._use("eval", self.run, episodes=self.case.episodes, trust=True)
        steps = self._steps_of(self.case.episodes)
        return f"{steps:,} steps", lambda: self._stepping(steps, self.case.settings.get("num_envs", 32))

    def record(self):
        self._use("record", self.run, out=self.demonstrations, episodes=self.case.recorded, trust=True)
        steps = self._steps_of(self.case.recorded)
        return f"{steps:,} steps", lambda: self._stepping(steps, self.case.recorded)

    def imitate(self):
        epochs = {"epochs": 5} if self.run.exists() else {}  # or a few steps would be passed over hundreds of times
        clone = self.folder / "clone"
        self._use("imitate", ENV, self.demonstrations, env_kwargs=self.case.env_kwargs, out=clone, **epochs)
        return f"{surefoot.Run(clone).imitation['steps']:,} steps{', 5 epochs' * bool(epochs)}", None

    def export(self):
        self._use("export", self.run, self.folder / "policy.onnx")
        return f"{(self.folder / 'policy.onnx').stat().st_size / 1000:,.0f} kB", None

    def act(self):
        agent, observation = surefoot.load(self.run), tasks.Sized(**self.case.env_kwargs).reset()[0]
        agent.act(observation)
        started = time.perf_counter()
        for _ in range(1000):
            agent.act(observation)
        return f"1,000 calls of {(time.perf_counter() - started) * 1000:.0f} µs", None

    def doctor(self):
        self._use("doctor", self.run)
        return self._logs(), self._reading

    def report(self):
        self._use("report", *sorted(self.folder.glob("run*")), out=self.folder / "report.html", trust=True)
        return self._logs(), self._reading

    def _logs(self):
        lines = sum(log.read_bytes().count(b"\n") - 1 for log in self.folder.glob("run*/episodes.csv"))
        return f"{lines:,} episodes"


def make_inputs(name, folder):
    """What no feature of this case makes: long logs, from the rows of a short run, or demonstrations."""
    if name in _LOGGED and not (folder / "run").exists():
        (iterations, ended), rng = _LOGGED[name], np.random.default_rng(0)
        run = surefoot.train(ENV, steps=20_000, out=folder / "run", quiet=True)
        rows = [row for row in run.metrics if row["episodes"]]
        marks = [{"iteration": n, "steps": 1024 * n, "seconds": n / 50} for n in range(1, iterations + 1)]
        lines = (json.dumps(rows[n % len(rows)] | mark | {"episodes": ended}) + "\n" for n, mark in enumerate(marks))
        (run.path / "metrics.jsonl").write_text("".join(lines))
        steps = np.repeat([mark["steps"] for mark in marks], ended).tolist()
        lines = (f"{at},0,{total:.9g},100\n" for at, total in zip(steps, rng.normal(size=len(steps)), strict=True))
        (run.path / "episodes.csv").write_text("steps,copy,return,length\n" + "".join(lines))
        for seed in range(1, CASES[name].runs):
            settings = Path(shutil.copytree(run, folder / f"run-{seed}")) / "config.yaml"
            settings.write_text(settings.read_text().replace("\nseed: 0", f"\nseed: {seed}"))
    if name.startswith("demonstrations"):
        numbers = np.random.default_rng(0).uniform(-1, 1, (10**6, 2)).astype(np.float32)
        ends = np.arange(1, 10**6 + 1) % 1000 == 0
        arrays = {"observations": numbers, "actions": numbers[:, 0] > 0, "rewards": np.ones(10**6), "terminated": ends}
        np.savez(folder / "demonstrations.npz", **arrays)


def _measure(name, folder, feature, answer):
    features = Features(name, folder, by_command=" " in feature)
    outputs = {"train": "run", "imitate": "clone", "record": "demonstrations.npz"}
    if output := outputs.get(method := feature.split()[-1]):
        shutil.rmtree(folder / output) if (folder / output).is_dir() else (folder / output).unlink(missing_ok=True)
    with (folder / "output.txt").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    before, started = os.times(), time.perf_counter()
    job, limit = getattr(features, method)()
    seconds, cpu = time.perf_counter() - started, sum(os.times()[:4]) - sum(before[:4])
    answer.send((job, seconds, cpu, limit and limit()))


def in_fork(function, name, folder, *more, own_memory=True):
    """Call `function` in a new process. Returns the peak memory of that, or of only what it starts."""
    process, peak = multiprocessing.get_context("fork").Process(target=function, args=(name, folder, *more)), 0
    (folder / "output.txt").touch()
    process.start()
    idle = 0 if own_memory else family_bytes(process.pid)
    while process.exitcode is None:
        peak = max(peak, family_bytes(process.pid) - idle)
        process.join(0.1)
    if process.exitcode:
        raise RuntimeError(f"{name} failed:\n{(folder / 'output.txt').read_text()[-2000:]}")
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--only", nargs="+", metavar="FEATURE", help="Most need the run that `train` leaves.")
    parser.add_argument("--folder", type=Path, help="Keep the runs and the compiled programs here.")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    for module in ("training.session", "imitation.clone", "imitation.recording", "envs.check"):
        importlib.import_module(f"surefoot.{module}")
    row("case", "feature", "job", "seconds", "CPU seconds", "peak MB", "limit, seconds")
    row(*["---"] * 7)
    with tempfile.TemporaryDirectory(prefix="surefoot-extremes-") as scratch:
        home = (arguments.folder or Path(scratch)).absolute()
        os.environ["SUREFOOT_CACHE"] = str(home / "cache")
        for name in arguments.cases or CASES:
            (folder := home / name).mkdir(parents=True, exist_ok=True)
            in_fork(make_inputs, name, folder)
            for feature in CASES[name].features:
                if arguments.only is None or feature.split()[-1] in arguments.only:
                    ours, theirs = multiprocessing.Pipe()
                    peak = in_fork(_measure, name, folder, feature, theirs, own_memory=" " not in feature)
                    job, seconds, cpu, limit = ours.recv()
                    figures = f"{seconds:.2f}", f"{cpu:.1f}", f"{peak / 1e6:,.0f}", f"{limit:.2g}" if limit else "–"
                    row(name, f"`{feature}`", job, *figures)


if __name__ == "__main__":
    main()
