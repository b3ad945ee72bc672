"""Time `Agent.act` on one observation beside Stable-Baselines3's `predict`. It must take at most half as long.

    python benchmarks/acting.py --peers PYTHON

PYTHON has Stable-Baselines3, and needs no Surefoot: it runs this file too, with one Torch thread. Both libraries act
greedily, with two hidden layers of 64, on the same observations. Ours also normalizes them, and theirs does not. The
two take turns, and each figure is the median over the rounds of the mean time of a call.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium as gym

TASKS = {"discrete": "LunarLander-v3", "continuous": "BipedalWalker-v3"}
ROUNDS, CALLS = 15, 300


def observations(name):
    env = gym.make(name)
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    while len(seen) < CALLS:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated or truncated else observation)
    return seen


def microseconds(act, seen):
    act(seen[0])
    started = time.perf_counter()
    for observation in seen:
        act(observation)
    return 1e6 * (time.perf_counter() - started) / len(seen)


def serve():
    """In the peers' interpreter: time a round on each task that standard input names."""
    import functools

    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    models = {name: (PPO("MlpPolicy", gym.make(name), device="cpu"), observations(name)) for name in TASKS.values()}
    for line in sys.stdin:
        model, seen = models[line.strip()]
        print(microseconds(functools.partial(model.predict, deterministic=True), seen), flush=True)


def trained(name):
    import surefoot

    with tempfile.TemporaryDirectory() as folder:
        small = {"num_envs": 4, "workers": 0, "backend": "gymnasium", "eval_every": 0, "score_episodes": 0}
        surefoot.train(name, out=folder, quiet=True, iterations=1, hidden=(64, 64), **small)
        return surefoot.load(folder)


def main(peers):
    ratios = []
    with subprocess.Popen(
        [peers, __file__, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def peer_round(name):
            print(name, file=peer.stdin, flush=True)
            return float(peer.stdout.readline() or sys.exit(f"{peers} could not run Stable-Baselines3."))

        agents = {name: trained(name) for name in TASKS.values()}
        print("| actions | task | `Agent.act` | `predict` | ratio |\n| --- | --- | --- | --- | --- |")
        for kind, name in TASKS.items():
            seen = observations(name)
            rounds = [(peer_round(name), microseconds(agents[name].act, seen)) for _ in range(ROUNDS)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            ratios.append(ours / theirs)
            print(f"| {kind} | {name} | {ours:.0f} µs | {theirs:.0f} µs | {ratios[-1]:.2f} |", flush=True)
    return max(ratios) > 0.5


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        sys.exit(serve())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", required=True, metavar="PYTHON", help="An interpreter with Stable-Baselines3.")
    sys.exit(main(parser.parse_args().peers))
