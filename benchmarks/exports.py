"""Check that onnxruntime gives `Agent.act`'s actions on 1,000 real observations, for each kind of policy.

    python benchmarks/exports.py [--runtime PYTHON] [KIND ...]

Each policy is trained briefly and exported, and its agent plays 1,000 steps, over as many episodes as that takes.
exports_replay.py then gives the same observations to the file, one at a time. It runs in PYTHON, which must have
onnxruntime and no JAX; by default, that is a new virtual environment. Whole numbers must be equal, and the rest
within 1e-4.
"""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import equinox as eqx
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from harness import HERE, install

import surefoot
from surefoot.envs.probe import read_mask
from surefoot.envs.spaces import pick

OBSERVATIONS, TOLERANCE = 1000, 1e-4
BRIEFLY = {"iterations": 8, "num_envs": 8, "workers": 0, "backend": "gymnasium", "eval_every": 0, "score_episodes": 0}
PIXELS = {"iterations": 2, "num_envs": 2}


def odd_lander():
    """LunarLander, seen in float64 on an offset of 1e9, and flown by whole numbers and an unbounded one."""
    env = gym.make("LunarLander-v3", continuous=True)
    seen = spaces.Box(-np.inf, np.inf, (8,), np.float64)
    env = gym.wrappers.TransformObservation(env, lambda observation: observation.astype(np.float64) + 1e9, seen)
    controls = spaces.Dict(
        main=spaces.Box(-50, 50, (), np.int32),
        side=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, -1])]),
        trim=spaces.Box(-np.inf, np.inf, ()),
    )

    def engines(action):
        direction, (strength, lean) = action["side"]
        return np.float32([action["main"] / 50, direction * strength / 2 + lean / 10 + action["trim"]])

    return gym.wrappers.TransformAction(env, engines, controls)


def own_encoder(shape, key):
    return eqx.nn.Sequential([eqx.nn.MLP(shape[0], 32, 32, 1, key=key), eqx.nn.LayerNorm(32)])


KINDS = {
    "discrete": ("LunarLander-v3", {}),
    "continuous": ("BipedalWalker-v3", {}),
    "cascade, squashed": ("BipedalWalker-v3", {"trunk": "cascade", "distribution": "squashed"}),
    "CNN": ("CarRacing-v3", PIXELS),
    "CNN, stacked frames": ("ALE/Pong-v5", PIXELS),
    "Tuple": ("Blackjack-v1", {"iterations": 100}),
    "Dict, masked": (f"{HERE.parent / 'examples' / 'stock.py'}:Shop", {}),
    "float64, integers, unbounded": (odd_lander, {}),
    "history": ("LunarLander-v3", {"history": 4}),
    "recurrent": ("Pendulum-v1", {"memory": "gru"}),
    "own encoder": ("Pendulum-v1", {"encoder": own_encoder}),
}


def record(agent, interface):
    """What the agent saw and did, as a column for each input and action of its file, and where episodes began."""
    env, source, columns = agent.make_env(), agent.facts.mask_source, collections.defaultdict(list)
    over = True
    for step in range(OBSERVATIONS):
        if over:
            observation, info = env.reset(seed=10**6 + step)
            agent.reset()
        mask = source and read_mask(source, env, observation, info)
        action = agent.act(observation, mask=mask)
        columns["first"].append(over)
        values = {
            "observation": observation,
            "action": action,
            "mask": source and agent.facts.actions.flatten_mask(mask)[0],
        }
        for port in interface.inputs + interface.outputs:
            if port.role in values:
                columns[port.name].append(np.array(pick(values[port.role], port.address), port.dtype))
        observation, _, terminated, truncated, info = env.step(action)
        over = terminated or truncated
    env.close()
    return columns


def main(kinds, runtime, folder):
    runtime, failed = runtime or install(folder / "runtime", "onnxruntime"), False
    print("| policy | task | distinct actions | whole numbers that differ | largest other difference |")
    print("| --- | --- | --- | --- | --- |")
    for number, kind in enumerate(kinds):
        env, settings = KINDS[kind]
        run = surefoot.train(env, out=folder / str(number), quiet=True, **BRIEFLY | settings)
        exported = surefoot.export(run, run.path / "policy.onnx", quiet=True)
        np.savez(steps := run.path / "steps.npz", **record(run.agent, exported.interface))
        result = json.loads(subprocess.check_output([runtime, HERE / "exports_replay.py", exported.path, steps]))
        unequal, gap = result["unequal"], result["gap"]
        failed |= bool(unequal) or not (gap or 0) <= TOLERANCE
        task = env.rpartition(":")[2] if isinstance(env, str) else env.__name__
        cells = [
            kind,
            task,
            result["distinct"],
            "" if unequal is None else unequal,
            "" if gap is None else f"{gap:.0e}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"Any of: {'; '.join(KINDS)}. [all]")
    parser.add_argument("--runtime", metavar="PYTHON", help="An interpreter with onnxruntime and no JAX.")
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(KINDS):
        parser.error(f"unknown kind {min(unknown)!r}")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(arguments.kinds or KINDS, arguments.runtime, Path(scratch)))
