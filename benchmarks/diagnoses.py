"""Breaks runs on purpose, asks the doctor, and follows its advice. Prints the tables of docs/troubleshooting.md.

python benchmarks/diagnoses.py [FINDING | healthy ...] [--keep FOLDER]

With --keep, runs stay in that folder, and those already there are not trained again.
"""

import argparse
import dataclasses
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym

import surefoot
from surefoot.runs.doctor import LEAST_ITERATIONS, examine
from surefoot.runs.vitals import Vitals

SEEDS = (101, 102)
EPISODES = 50


class Waiting(gym.Wrapper):
    """Each step waits 2 ms, like a simulator in another process."""

    def step(self, action):
        time.sleep(0.002)
        return self.env.step(action)


class Case(NamedTuple):
    """A task, and the fault that should bring about a finding."""

    finding: str
    env: str
    steps: int
    fault: dict
    task: dict = {}  # noqa: RUF012
    sound_steps: int = 0  # trained before the fault, which then comes with resuming


LONG_LAKE = {"env_kwargs": {"desc": ["S" + 34 * "F" + "G"], "is_slippery": False}}
CLIFF = {"env_kwargs": {"max_episode_steps": 100}, "target": -17}
SLOW = {"wrappers": [Waiting], "eval_every": 0, "score_episodes": 0}
BROKEN = [
    Case("no_reward", "FrozenLake-v1", 40_000, {"noise_persistence": 0}, LONG_LAKE),
    Case("steps_too_large", "LunarLander-v3", 50_000, {"learning_rate": 0.1}),
    Case("steps_too_small", "CartPole-v1", 30_000, {"learning_rate": 1e-6}),
    Case("saturated_actions", "Pendulum-v1", 60_000, {"log_std": 2}),
    Case("exploration_collapsed", "Pendulum-v1", 60_000, {"log_std": -4}),
    Case("exploration_collapsed", "CliffWalking-v1", 60_000, {"entropy": 0, "noise_persistence": 0}, CLIFF),
    Case("critic_explains_nothing", "Pendulum-v1", 60_000, {"critic_learning_rate": 1e-7}),
    Case("collapse_after_peak", "CartPole-v1", 60_000, {"learning_rate": 1.0}, sound_steps=30_000),
    Case("environment_bound", "CartPole-v1", 4_096, {"workers": 0}, SLOW),
    Case("needs_more_steps", "LunarLander-v3", 30_000, {}),
]
HEALTHY = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLander-v3", "MountainCarContinuous-v0")


def trained(folder, env, later=None, **settings):
    if not (folder / "summary.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # an interrupted run starts again
        surefoot.train(env, out=folder, quiet=True, **settings)
        if later:
            surefoot.resume(folder, quiet=True, **later)
    return surefoot.Run(folder)


def outcome(run, name):
    """A number that the advice should raise: the score of the last policy, or the steps a second."""
    if name == "environment_bound":
        first, *_, last = run.metrics
        return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    return surefoot.evaluate(run, episodes=EPISODES, checkpoint="latest", workers=0).mean


def listed(findings):
    return ", ".join(f"`{finding.name}`" for finding in findings) or "none"


def shown(settings):
    return " ".join(f"`{name}={value}`" for name, value in settings.items())


def broken(root, cases):
    """Yields whether each run was diagnosed, and did better on the advice."""
    if cases:
        print("| task | fault | seed | findings | advice followed | before | after |\n" + "| --- " * 7 + "|")
    for name, env, steps, fault, task, sound_steps in cases:
        for seed in SEEDS:
            label, faulty = f"{name}-{env}-{seed}", {"steps": steps, **fault}
            first, later = ({"steps": sound_steps}, faulty) if sound_steps else (faulty, None)
            run = trained(root / label, env, later, seed=seed, **task, **first)
            findings = surefoot.doctor(run)
            advice = next((finding.settings for finding in findings if finding.name == name), {})
            before = after = outcome(run, name)
            if advice:
                again = trained(root / f"{label}-advised", env, config=run.path / "config.yaml", **task, **advice)
                after = outcome(again, name)
            cause = shown(fault) + f" from step {sound_steps:,}" * bool(sound_steps) or "a short budget"
            result = f"{shown(advice)} | {before:.4g} | {after:.4g}" if advice else f"missed | {before:.4g} |"
            print(f"| {env}, {steps:,} steps | {cause} | {seed} | {listed(findings)} | {result} |", flush=True)
            yield after > before


def alarms_on_the_way(run):
    """Whether the doctor would have raised an alarm, after each iteration. Being solved silences most rules."""
    whole = Vitals.read(run)
    for count in range(LEAST_ITERATIONS, len(whole.rows) + 1):
        rows = whole.rows[:count]
        episodes = whole.episodes[whole.episodes[:, 0] <= rows[-1]["steps"]]
        yield any(f.serious for f in examine(dataclasses.replace(whole, rows=rows, episodes=episodes, summary={})))


def healthy(root):
    """Yields whether each run raised no alarm."""
    print("\n| task | seed | findings | iterations with an alarm |\n" + "| --- " * 4 + "|")
    for env in HEALTHY:
        for seed in SEEDS:
            run = trained(root / f"healthy-{env}-{seed}", env, seed=seed)
            findings, alarms = surefoot.doctor(run), list(alarms_on_the_way(run))
            print(f"| {env} | {seed} | {listed(findings)} | {sum(alarms)} of {len(alarms)} |", flush=True)
            yield not any(finding.serious for finding in findings)


if __name__ == "__main__":
    known = [*dict.fromkeys(case.finding for case in BROKEN), "healthy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=known)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    if not set(arguments.names) <= set(known):
        parser.error(f"choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.keep or Path(temporary)
        passed = list(broken(root, [case for case in BROKEN if case.finding in arguments.names]))
        passed += healthy(root) if "healthy" in arguments.names else []
    print(f"\n{sum(passed)} of {len(passed)} passed.")
    sys.exit(not all(passed))
