"""Surefoot beside Rejax on gymnax's CartPole: on the CPU, and on a GPU where there is one.

    python benchmarks/devices.py [--peers PYTHON] [--seeds 101 102 103] [--parts rate target scale pong] [--gpu-only]

Both run in one virtual environment, which holds gymnax, Rejax and Surefoot, and is made unless you name it.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from harness import HERE, Bench, install, row

CARTPOLE, TARGET = "gymnax:CartPole-v1", 475
PEERS = ["gymnax==0.0.9", "rejax==0.1.3"]  # this Rejax reads the five values of gymnax's older step()

# Rejax's own settings for CartPole, from configs/gymnax/cartpole.yaml in its repository.
REJAX = {"agent_kwargs": {"activation": "tanh"}, "learning_rate": 7.5e-4, "max_grad_norm": 0.5, "gamma": 0.99}
REJAX |= {"gae_lambda": 0.95, "clip_eps": 0.2, "ent_coef": 0.01, "vf_coef": 0.5}
REJAX |= {"num_envs": 5, "num_steps": 100, "num_epochs": 5, "num_minibatches": 5}
REJAX_RUN = {"total_timesteps": 100_000, "eval_freq": 1000}
# The same in Surefoot's words, with everything that Rejax lacks turned off.
SAME = {"optimizer": "adam", "learning_rate": 7.5e-4, "gamma": 0.99, "gae_lambda": 0.95, "entropy": 0.01}
SAME |= {"activation": "tanh", "layer_norm": "none", "standardize": "minibatch", "value_loss": "clipped"}
SAME |= {"normalize_observations": False, "normalize_values": False, "average_weights": 0, "critic_replay": 0}
SAME |= {"learning_rate_schedule": "constant", "weight_decay": 0}
SAME |= {"noise_persistence": 0, "reward_floor": None, "eval_every": 0, "score_episodes": 0}
# Copies, steps of each, minibatches, epochs, and iterations to time.
SHAPES = {"cpu": [(64, 64, 8, 4, 100), (5, 100, 5, 5, 200)], "gpu": [(64, 64, 8, 4, 500), (4096, 64, 8, 4, 100)]}
SCALE = {"num_envs": 16_384, "rollout_steps": 64, "minibatch_size": 131_072, "epochs": 2, "critic_replay": 0}
SCALE |= {"steps": 100 * 2**20}


def rejax(bench, device, **job):
    """Run a job of devices_rejax.py, with no compile cache. `seconds` are from the start of its process."""
    variables = os.environ | {"JAX_PLATFORMS": "cpu" if device == "cpu" else "cuda,cpu"}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    started = time.time()
    command = [bench.peers, HERE / "devices_rejax.py", json.dumps(job)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    result = json.loads(done.stdout.splitlines()[-1])
    return result | {"seconds": result.get("ended", started) - started}


def listed(values, form):
    return ", ".join(map(form.format, values))


def rate(bench, device, seeds):
    """Steps a second once compiled, with the same network and settings."""
    for copies, length, minibatches, epochs, iterations in SHAPES[device]:
        ours = {"num_envs": copies, "rollout_steps": length, "minibatch_size": copies * length // minibatches}
        ours |= SAME | {"epochs": epochs, "iterations": iterations, "device": device}
        theirs = REJAX | {"num_envs": copies, "num_steps": length, "num_minibatches": minibatches, "num_epochs": epochs}
        own, peer = [], []
        for seed in seeds:
            own.append(bench.train(CARTPOLE, python=bench.peers, seed=seed, **ours).rate)
            peer.append(rejax(bench, device, seed=seed, steps=iterations * copies * length, settings=theirs)["rate"])
        work = f"steps/s, {copies} × {length} steps, {epochs} epochs of {minibatches} minibatches"
        ratio = statistics.median(own) / statistics.median(peer)
        row(work, listed(own, "{:,.0f}"), listed(peer, "{:,.0f}"), f"{ratio:.2f}×", "1.2×")


def target(bench, device, seeds):
    """The whole process, with nothing compiled: Surefoot on its defaults, and Rejax on its settings for the task."""
    own, peer = [], []
    for seed in seeds:
        own.append(bench.train(CARTPOLE, python=bench.peers, cold=True, seed=seed, target=TARGET, device=device))
        peer.append(rejax(bench, device, seed=seed, target=TARGET, settings=REJAX | REJAX_RUN))
    ours = [(each.seconds, each.run.steps, each.run.solved) for each in own]
    theirs = [(each["seconds"], each["steps"], each["solved"]) for each in peer]
    ratio = statistics.median(each[0] for each in theirs) / statistics.median(each[0] for each in ours)
    row(f"seconds to {TARGET}, from cold", times(ours), times(theirs), f"{ratio:.2f}×", "2×")


def scale(bench, device, seeds):
    """Many copies, in a run that must still solve the task."""
    runs = [bench.train(CARTPOLE, python=bench.peers, seed=seed, device=device, **SCALE) for seed in seeds]
    results = ", ".join(f"{each.rate:,.0f} (score {each.run.score:.0f})" for each in runs)
    row(f"steps/s with {SCALE['num_envs']:,} copies", results, "", "", f"20,000,000, and a score of {TARGET}")


def pong(bench, device, seeds):
    """The game steps on the CPU, and the update runs on the device."""
    runs = [
        bench.train("PongNoFrameskip-v4", python=bench.peers, seed=seed, target=18, device=device) for seed in seeds
    ]
    row("seconds to +18 on Pong", times((each.seconds, each.run.steps, each.run.solved) for each in runs), "", "", "")


def times(runs):
    return ", ".join(
        f"{seconds:.1f} ({steps / 1000:,.0f}k steps{'' if solved else ', not reached'})"
        for seconds, steps, solved in runs
    )


PARTS = {"cpu": [rate, target], "gpu": [rate, target, scale, pong]}


def main():
    names = [part.__name__ for part in PARTS["gpu"]]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, help="The interpreter of that virtual environment.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--gpu-only", action="store_true", help="Leave out the table of the CPU.")
    arguments = parser.parse_args()
    extras = "[atari,cuda]" if shutil.which("nvidia-smi") else ""
    bench = Bench(arguments.peers or install(HERE / ".venv-jax", *PEERS, "--editable", f"{HERE.parent}{extras}"))
    # This also writes Python's bytecode, which neither side should be timed for.
    probe = "import jax, rejax, surefoot.cli.main, surefoot.training.session, surefoot.training.compiled.trainer"
    probe += "; print(jax.default_backend())"
    backend = subprocess.run([bench.peers, "-c", probe], capture_output=True, text=True, check=True).stdout.strip()
    for device in ["cpu"] * (not arguments.gpu_only) + ["gpu"] * (backend == "gpu"):
        print(f"\nOn the {device.upper()}, seeds {listed(arguments.seeds, '{}')}. Ratios are of medians.\n")
        row("work", "Surefoot", "Rejax", "ratio", "target")
        row(*["---"] * 5)
        for part in PARTS[device]:
            if part.__name__ in arguments.parts:
                part(bench, device, arguments.seeds)
    if backend != "gpu":
        print("\nJAX finds no GPU, so there is no table for one.")
    shutil.rmtree(bench.folder)


if __name__ == "__main__":
    main()
